"""The stage that registers the refitted models and sets the aliases."""

import logging
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from morrow.components.domain.bars import Json
from morrow.components.domain.digest import compute_digest
from morrow.components.domain.errors import MorrowError
from morrow.components.domain.messages import Message
from morrow.components.models.model import Model
from morrow.components.storage.run_state import TrainingRecord
from morrow.components.tracking.packaging import ModelPackage, build_input_example
from morrow.components.tracking.reasons import ReasonCode, format_reason
from morrow.components.tracking.registry import ModelRegistry
from morrow.components.tracking.registry_state import CHALLENGER, ModelVersion
from morrow.components.tracking.runs import Run
from morrow.components.training.candidate_evaluation import CandidateEvaluation
from morrow.components.training.candidates import collect_refits, describe_failure, filter_failures
from morrow.components.training.jobs import FitOutcome
from morrow.components.training.promotion_decision import PromotionDecision
from morrow.components.training.promotion_evidence import check_model_sanity
from morrow.components.training.promotion_policy import PromotionAction
from morrow.components.training.run_logging import log_model_metrics
from morrow.components.training.run_plan import RunPlan, TrainingOutcome
from morrow.components.training.session import TrainingSession

log = logging.getLogger(__name__)


class ModelCard(NamedTuple):
    """The documentation stored with a version: its verdict as a sentence, and its serialized evaluation report."""

    summary: str
    report: Json


class RegistrationResult(NamedTuple):
    """`new_champion` is set only if a different recipe became the champion."""

    outcome: TrainingOutcome
    new_champion: ModelVersion | None


@dataclass(frozen=True)
class ModelRegistrar:
    """Applies one promotion decision to the registry. `model_cards` has a card for each of the decision's models."""

    session: TrainingSession
    run_plan: RunPlan
    evaluation: CandidateEvaluation
    decision: PromotionDecision
    model_cards: dict[str, ModelCard]

    @cached_property
    def _registry(self) -> ModelRegistry:
        context = self.session.context
        return ModelRegistry(context.workspace, self.session.data.name, context.now)

    def register_models(self, refits: list[FitOutcome]) -> RegistrationResult:
        """Register the refits and set the aliases. Raise an error if the champion's refit failed or is not sane."""
        refitted = collect_refits(self.decision.models, refits)
        name = self.decision.champion.name
        if name in refitted.failures:
            raise MorrowError(Message("Refitting {name} failed: {reason}", name=name, reason=refitted.failures[name]))
        if reason := self._check_sanity(refitted.models[name]):
            raise MorrowError(
                Message("The refitted {name} failed its sanity check: {reason}.", name=name, reason=reason)
            )

        version = self._register_version(refitted.models[name])
        log_model_metrics(self.session.run, self.evaluation.get_metrics(name))
        outcome = self._build_outcome(refits)
        registry_state = self._registry.load_state()
        was_moved_during_refit = registry_state.is_alias_changed_externally and registry_state.champion is not None
        if self.decision.is_pinned or was_moved_during_refit:
            study = self.session.data.name
            log.info("%s: version %d is registered, but the champion is pinned.", study, version.number)
            return RegistrationResult(outcome, None)

        self._registry.set_champion(version, self.decision.plan.reason)
        challenger = self.decision.challenger
        self._set_challenger(challenger and refitted.models.get(challenger.name))
        state = self.session.data.state
        if state.pending_challenger in refitted.models:
            self.session.context.studies.save_state(replace(state, pending_challenger=None))
        return RegistrationResult(outcome, None if self.decision.plan.action is PromotionAction.REFIT else version)

    def _check_sanity(self, model: Model) -> str | None:
        """Return why `model` must not forecast, or None."""
        return check_model_sanity(model, self.evaluation.selector, self.session.training_data.recent_dataset)

    def _register_version(self, model: Model, shadow_test: str | None = None) -> ModelVersion:
        data = self.session.data
        metrics = self.evaluation.get_metrics(model.name)
        ranker = self.decision.plan.ranker
        card = self.model_cards[model.name]
        tags = {
            "key": compute_digest(self.run_plan.training_key, model.recipe, ranker, shadow_test),
            "verdict": metrics.errors.verdict,
            "summary": card.summary,
            "data_fingerprint": data.fingerprints.all_bars,
        }
        optional_tags = {"score_from": ranker, "trial": shadow_test, "peers": model.task_spec.peer_group}
        tags |= {name: value for name, value in optional_tags.items() if value}
        package = ModelPackage(model, build_input_example(model, data.panel), self.session.universe, card.report)
        description = f"{model.name}, refitted through {model.trained_through}. {card.summary}"
        return self._registry.register_version(package, Run(self.session.run.client, metrics.run_id), tags, description)

    def _set_challenger(self, model: Model | None) -> None:
        challenge = self.decision.plan.challenger
        shadow_test = challenge.shadow_test if challenge else None
        if model and not self._check_sanity(model):
            version = self._register_version(model, shadow_test or f"{model.name} since {self.session.data.as_of}")
            reason = format_reason(ReasonCode.CHALLENGER_REFITTED if shadow_test else ReasonCode.CHALLENGER_SELECTED)
            self._registry.set_alias(CHALLENGER, version, reason)
        elif not shadow_test:  # a running shadow test continues with the version that it has
            self._registry.set_alias(CHALLENGER, None, format_reason(ReasonCode.NO_CHALLENGER))

    def _build_outcome(self, refits: list[FitOutcome]) -> TrainingOutcome:
        as_of = str(self.session.data.as_of)
        record = TrainingRecord(as_of, self.run_plan.settings_digest, self.session.run.id, self.evaluation.drift)
        failures = filter_failures([*self.evaluation.candidates.outcomes, *refits])
        network_failures = [failure for failure in failures if failure.is_network]
        if not network_failures:
            return TrainingOutcome(record)
        names = ", ".join(failure.name for failure in network_failures)
        return TrainingOutcome(record, describe_failure(names, network_failures[0].reason))
