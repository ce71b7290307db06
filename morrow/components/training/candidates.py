"""Collecting the outcomes of fit and refit jobs into a set of models."""

import logging
from dataclasses import dataclass, replace

from morrow.components.domain.digest import compute_digest
from morrow.components.domain.errors import MorrowError
from morrow.components.domain.messages import Message
from morrow.components.evaluation.model_selection import add_ensemble
from morrow.components.models.model import ENSEMBLE, TUNED_PREFIX, Model
from morrow.components.tracking.runs import RunTiming
from morrow.components.training.jobs import FitFailure, FitOutcome, FitResult

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class CandidateSet:
    """By name, the models that were trained and the reasons why the others were not."""

    models: dict[str, Model]
    failures: dict[str, str]
    outcomes: list[FitOutcome]

    @property
    def fingerprint(self) -> str:
        """A hash of everything that determines the models."""
        return compute_digest([(result.name, result.cache_key) for result in _filter_results(self.outcomes)])

    def get_timing(self, model: Model) -> RunTiming:
        """Return the earliest start and the total duration of the jobs that trained the model's estimators."""
        results = [result for result in _filter_results(self.outcomes) if result.name in model.estimators]
        start_time = min(result.timing.start_time for result in results)
        duration_seconds = sum(result.timing.duration_seconds for result in results)
        return RunTiming(start_time, duration_seconds, all(result.is_cached for result in results))


def _filter_results(outcomes: list[FitOutcome]) -> list[FitResult]:
    return [outcome for outcome in outcomes if isinstance(outcome, FitResult)]


def filter_failures(outcomes: list[FitOutcome]) -> list[FitFailure]:
    """Return the outcomes that are failures."""
    return [outcome for outcome in outcomes if isinstance(outcome, FitFailure)]


def describe_failure(names: str, reason: str) -> Message:
    """Return the sentence that reports the failed training of the models `names`."""
    return Message("{names} could not be trained: {reason}", names=names, reason=reason)


def collect_fits(outcomes: list[FitOutcome]) -> CandidateSet:
    """Return the fitted models and their ensemble. Raise an error if naive or every network failed."""
    models = {result.name: result.model for result in _filter_results(outcomes)}
    reasons = {failure.name: failure.reason for failure in filter_failures(outcomes)}
    for name, reason in reasons.items():
        log.warning("%s", describe_failure(name, reason))
    failed_networks = [failure.name for failure in filter_failures(outcomes) if failure.is_network]
    has_network = any(model.is_recurrent for model in models.values())
    if "naive" in reasons or (failed_networks and not has_network):
        name = "naive" if "naive" in reasons else failed_networks[0]
        raise MorrowError(Message("Training failed. {name}: {reason}", name=name, reason=reasons[name]))
    # An ensemble of the remaining networks would be a different model under the same name.
    failed_members = [name for name in failed_networks if not name.startswith(TUNED_PREFIX)]
    if failed_members and models["naive"].task_spec.is_cross_sectional:
        reasons[ENSEMBLE] = Message("its member {name} could not be trained", name=failed_members[0])
        return CandidateSet(models, reasons, outcomes)
    return CandidateSet(add_ensemble(models), reasons, outcomes)


def collect_refits(models: list[Model], outcomes: list[FitOutcome]) -> CandidateSet:
    """Return `models` with their estimators replaced by the refits. A model fails if any of its refits did."""
    refits = {result.name: result.model for result in _filter_results(outcomes)}
    reasons = {failure.name: failure.reason for failure in filter_failures(outcomes)}
    failures = {model.name: reasons[name] for model in models for name in model.estimators if name in reasons}
    refitted_models = {}
    for model in models:
        if model.name in failures:
            continue
        estimators = {name: refits[name].estimators[name] for name in model.estimators}
        latest = max((refits[name] for name in model.estimators), key=lambda refit: refit.trained_through)
        refitted_models[model.name] = replace(
            model, estimators=estimators, trained_through=latest.trained_through, symbol_count=latest.symbol_count
        )
    return CandidateSet(refitted_models, failures, outcomes)
