"""The stage that compares the candidates on the validation range, evaluates them on the test range and logs them."""

from dataclasses import dataclass, replace
from functools import partial

from morrow.components.evaluation import monitoring
from morrow.components.evaluation.model_selection import ModelSelector, ValidationMetrics, compute_validation_metrics
from morrow.components.evaluation.results import ModelMetrics
from morrow.components.storage.run_state import Drift
from morrow.components.training.candidates import CandidateSet, collect_fits
from morrow.components.training.holdout import HoldoutResults, evaluate_on_holdout
from morrow.components.training.jobs import FitOutcome
from morrow.components.training.run_logging import log_candidates
from morrow.components.training.session import TrainingSession


@dataclass(frozen=True)
class CandidateEvaluation:
    """The candidates of one training. Only `selector`, which holds validation results, may choose among them."""

    candidates: CandidateSet
    selector: ModelSelector
    holdout: HoldoutResults
    metrics: list[ModelMetrics]
    drift: list[Drift]

    def get_metrics(self, model_name: str) -> ModelMetrics:
        """Return the test metrics of one candidate."""
        return next(metrics for metrics in self.metrics if metrics.model == model_name)


def evaluate_candidates(session: TrainingSession, fits: list[FitOutcome]) -> CandidateEvaluation:
    """Evaluate the fitted models, and log a child run for each."""
    training_data = session.training_data
    dataset = training_data.dataset
    candidates = collect_fits(fits)
    measure_candidates = partial(compute_validation_metrics, candidates.models, dataset, training_data.split.valid)
    validation = training_data.compute_cached(
        ["validation", candidates.fingerprint], ValidationMetrics, measure_candidates
    )
    selector = ModelSelector(candidates.models, validation)
    candidates = replace(candidates, models=selector.models)  # the ensemble now has its blend weights
    holdout = evaluate_on_holdout(candidates, training_data)
    metrics = log_candidates(session, candidates, holdout, selector)
    drift = monitoring.measure_feature_drift(
        dataset.feature_names, training_data.training_statistics, training_data.recent_statistics
    )
    return CandidateEvaluation(candidates, selector, holdout, metrics, drift)
