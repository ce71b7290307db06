"""The stage that applies the promotion policy to the evaluated candidates."""

from dataclasses import dataclass

from morrow.components.domain.errors import MorrowError
from morrow.components.domain.messages import join_messages
from morrow.components.evaluation.model_selection import combine_models
from morrow.components.models.model import Model
from morrow.components.publishing.ledger_writes import compute_shadow_gains
from morrow.components.storage.ledger import Ledger
from morrow.components.tracking.registry_state import load_registry_state
from morrow.components.training.candidate_evaluation import CandidateEvaluation
from morrow.components.training.promotion_evidence import collect_promotion_evidence
from morrow.components.training.promotion_policy import DeployedModels, PromotionAction, PromotionPlan, plan_promotion
from morrow.components.training.run_plan import RunPlan
from morrow.components.training.session import TrainingSession


@dataclass(frozen=True)
class PromotionDecision:
    """The policy's plan and the models to refit for it.

    If the champion `is_pinned`, the refit is registered, no alias changes and `challenger` is None.
    """

    plan: PromotionPlan
    is_pinned: bool
    champion: Model
    challenger: Model | None

    @property
    def models(self) -> list[Model]:
        """The champion, and the challenger if there is one to refit."""
        return [self.champion, self.challenger] if self.challenger else [self.champion]


def decide_promotion(session: TrainingSession, run_plan: RunPlan, evaluation: CandidateEvaluation) -> PromotionDecision:
    """Choose the champion and the challenger. Raise an error if the current champion's recipe failed to train."""
    workspace = session.context.workspace
    data = session.data
    failures = evaluation.candidates.failures
    registry_state = load_registry_state(workspace, data.name)
    champion = registry_state.champion
    challenger = registry_state.challenger
    shadow_gains = compute_shadow_gains(Ledger(workspace, data.name), challenger, data.panel)
    evidence = collect_promotion_evidence(
        evaluation.selector, session.training_data.recipes, set(failures), shadow_gains, data.state.pending_challenger
    )
    plan = plan_promotion(
        DeployedModels(champion and champion.deployed_model, challenger and challenger.deployed_model), evidence
    )
    if plan.action is PromotionAction.KEEP_CURRENT:
        reasons = join_messages(dict.fromkeys(failures.values()), "; ")
        raise MorrowError(join_messages([plan.reason, reasons], ": "))

    has_same_target = champion is not None and champion.target == evidence.target
    is_pinned = bool(registry_state.pin_reason) and run_plan.has_champion and has_same_target
    challenger_name = plan.challenger.model if plan.challenger and not is_pinned else None
    models = evaluation.candidates.models
    return PromotionDecision(
        plan=plan,
        is_pinned=is_pinned,
        champion=combine_models(models, plan.champion, plan.ranker),
        challenger=combine_models(models, challenger_name, plan.ranker) if challenger_name else None,
    )
