"""The promotion policy: a pure function from the deployed models and this run's evidence to a plan.

| Condition                                                      | Action             |
|----------------------------------------------------------------|--------------------|
| There is no champion, or the study no longer has its settings  | INITIALIZE         |
| The champion's model, or its ranker, failed to train           | KEEP_CURRENT       |
| The challenger has won its shadow test                         | PROMOTE_CHALLENGER |
| Otherwise                                                      | REFIT              |

A training failure is neither evidence nor a change of settings, so a model that failed keeps its alias.
"""

from dataclasses import dataclass
from enum import Enum, auto

from morrow.components.domain.messages import Message
from morrow.components.evaluation.significance import ShadowTestOutcome
from morrow.components.tracking.reasons import ReasonCode, format_reason
from morrow.components.tracking.registry_state import DeployedModel


@dataclass(frozen=True)
class DeployedModels:
    """The models that currently have the two aliases."""

    champion: DeployedModel | None = None
    challenger: DeployedModel | None = None


@dataclass(frozen=True)
class PromotionEvidence:
    """The results of training, validation and the shadow test. Models are identified by their names in this run."""

    target: str
    requested_recipes: frozenset[str]  # all recipes of the study, including those that failed
    trained_recipes: dict[str, str]  # by model name
    failed_models: frozenset[str]
    models_by_loss: list[str]  # servable models, lowest validation loss first
    selected_model: str  # the champion that validation alone would select
    selection_reason: str
    selected_ranker: str | None
    shadow_test_outcome: ShadowTestOutcome = ShadowTestOutcome.RUNNING
    shadow_test_days: int = 0
    pending_challenger: str | None = None  # the best trial of `morrow tune`, which is the next challenger
    peer_group: str | None = None


class PromotionAction(Enum):
    """What happens to the champion. The module's docstring gives the condition for each action."""

    INITIALIZE = auto()
    REFIT = auto()
    PROMOTE_CHALLENGER = auto()
    KEEP_CURRENT = auto()


@dataclass(frozen=True)
class ChallengerPlan:
    """The model to refit as the challenger, and the shadow test that it continues."""

    model: str | None  # None keeps the challenger's current version
    shadow_test: str | None = None  # None starts a new shadow test


@dataclass(frozen=True)
class PromotionPlan:
    """The models that get the aliases. `ranker` computes the ranking score for both."""

    action: PromotionAction
    champion: str
    reason: str
    ranker: str | None
    challenger: ChallengerPlan | None  # None deletes the challenger alias


def _filter_requested(deployed: DeployedModel | None, evidence: PromotionEvidence) -> DeployedModel | None:
    """Return `deployed` if the study still has its target, peer group and recipes, and otherwise None."""
    if deployed is None or deployed.target != evidence.target or deployed.peer_group != evidence.peer_group:
        return None
    return deployed if evidence.requested_recipes.issuperset(deployed.recipe.split("+")) else None


def _find_candidate_name(deployed: DeployedModel, evidence: PromotionEvidence) -> str | None:
    """Return the name under which this run trained `deployed`, or None.

    The recipe is matched first, because a model may be renamed. The name is the fallback, because an ensemble's recipe
    changes when a model is added to it.
    """
    matching_names = [name for name, recipe in evidence.trained_recipes.items() if recipe == deployed.recipe]
    if deployed.name in matching_names:
        return deployed.name
    if matching_names:
        return matching_names[0]
    return deployed.name if deployed.name in evidence.trained_recipes else None


def _select_new_challenger(evidence: PromotionEvidence, *excluded_names: str | None) -> ChallengerPlan | None:
    """Select the pending challenger, or else the model with the lowest validation loss."""
    for name in (evidence.pending_challenger, *evidence.models_by_loss):
        if name in evidence.models_by_loss and name not in excluded_names:
            return ChallengerPlan(name)
    return None


def _plan_challenger(
    challenger: DeployedModel | None, champion_name: str, evidence: PromotionEvidence
) -> ChallengerPlan | None:
    """Keep or replace the challenger of a champion whose recipe does not change."""
    if challenger is None:
        return _select_new_challenger(evidence, champion_name)
    challenger_name = _find_candidate_name(challenger, evidence)
    if evidence.shadow_test_outcome in (ShadowTestOutcome.LOST, ShadowTestOutcome.DRAWN):
        return _select_new_challenger(evidence, champion_name, challenger_name)
    if challenger.name in evidence.failed_models:
        return ChallengerPlan(None, challenger.shadow_test)
    pending_name = evidence.pending_challenger
    has_pending_challenger = pending_name in evidence.models_by_loss and pending_name != champion_name
    is_preempted = has_pending_challenger and evidence.shadow_test_days == 0
    if challenger_name in (None, champion_name) or is_preempted:
        return _select_new_challenger(evidence, champion_name)
    return ChallengerPlan(challenger_name, challenger.shadow_test)


def _plan_new_champion(action: PromotionAction, name: str, reason: str, evidence: PromotionEvidence) -> PromotionPlan:
    return PromotionPlan(action, name, reason, evidence.selected_ranker, _select_new_challenger(evidence, name))


def plan_promotion(deployed: DeployedModels, evidence: PromotionEvidence) -> PromotionPlan:
    """Choose the champion, its ranker and the challenger."""
    champion = _filter_requested(deployed.champion, evidence)
    challenger = _filter_requested(deployed.challenger, evidence)
    if champion:
        failed_names = [name for name in sorted(evidence.failed_models) if name in (champion.name, champion.ranker)]
        if failed_names:
            failure = Message("{names} could not be trained", names=", ".join(failed_names))
            return PromotionPlan(
                PromotionAction.KEEP_CURRENT, champion.name, failure, champion.ranker, ChallengerPlan(None)
            )

    champion_name = _find_candidate_name(champion, evidence) if champion else None
    if champion is None or champion_name is None:
        reason = evidence.selection_reason
        if deployed.champion:
            reason = format_reason(ReasonCode.SETTINGS_CHANGED, reason=reason)
        return _plan_new_champion(PromotionAction.INITIALIZE, evidence.selected_model, reason, evidence)

    challenger_name = _find_candidate_name(challenger, evidence) if challenger else None
    if challenger_name and evidence.shadow_test_outcome is ShadowTestOutcome.WON:
        reason = format_reason(ReasonCode.SHADOW_TEST_WON, days=evidence.shadow_test_days)
        return _plan_new_champion(PromotionAction.PROMOTE_CHALLENGER, challenger_name, reason, evidence)

    ranker = champion.ranker if champion.ranker in evidence.trained_recipes else evidence.selected_ranker
    challenger_plan = _plan_challenger(challenger, champion_name, evidence)
    return PromotionPlan(
        PromotionAction.REFIT, champion_name, format_reason(ReasonCode.REFITTED), ranker, challenger_plan
    )
