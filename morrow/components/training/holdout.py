"""Evaluating candidates on the test range. A daily run evaluates only the dates after the cache cutoff."""

from dataclasses import dataclass, replace
from functools import reduce
from typing import Self

from morrow.components.domain.bars import Day
from morrow.components.evaluation.daily_metrics import DailyMetrics
from morrow.components.evaluation.evaluator import Evaluator
from morrow.components.evaluation.prediction_series import PredictionSeries, extract_prediction_series
from morrow.components.evaluation.results import EvaluationResult, ModelMetrics
from morrow.components.evaluation.track_record import HoldoutIntervals
from morrow.components.features.spans import DateRange
from morrow.components.models.prediction import Prediction, predict_models
from morrow.components.training.candidates import CandidateSet
from morrow.components.training.training_data import TrainingData


@dataclass(frozen=True)
class HoldoutSegment:
    """One model's results on consecutive dates of the test range."""

    study_metrics: DailyMetrics
    peer_metrics: DailyMetrics | None
    intervals: HoldoutIntervals
    series: PredictionSeries | None

    def truncate_metrics(self, day_count: int) -> Self:
        """Return the segment with only the first `day_count` days of its daily metrics."""
        peer_metrics = self.peer_metrics and self.peer_metrics.truncate_days(day_count)
        return replace(self, study_metrics=self.study_metrics.truncate_days(day_count), peer_metrics=peer_metrics)


@dataclass(frozen=True)
class HoldoutResults:
    """Each model's results on the test range, by name.

    `cached_segments` end before `first_uncached_date` and may be empty. `recent_segments` cover the rest.
    """

    cached_segments: dict[str, HoldoutSegment]
    recent_segments: dict[str, HoldoutSegment]
    first_uncached_date: Day
    holding_period: int
    has_peers: bool

    def compute_result(self, model_name: str, on_peers: bool = False) -> EvaluationResult:
        """Aggregate the model's daily metrics, over the study's symbols or over its peers."""
        segments = filter(None, [self.cached_segments.get(model_name), self.recent_segments[model_name]])
        daily_metrics = [(on_peers and segment.peer_metrics) or segment.study_metrics for segment in segments]
        return reduce(DailyMetrics.append_days, daily_metrics).compute_result(self.holding_period)

    def get_series(self, model_name: str) -> PredictionSeries | None:
        """Return the cached segment's series if there is one, so that its chart is rendered once a month."""
        cached = self.cached_segments.get(model_name)
        return (cached and cached.series) or self.recent_segments[model_name].series

    def get_intervals(self, model_name: str) -> HoldoutIntervals:
        """Return the model's latest prediction intervals."""
        recent = self.recent_segments[model_name].intervals
        if not self.cached_segments:
            return recent
        return self.cached_segments[model_name].intervals.merge_with(recent, self.first_uncached_date)

    def compute_peer_metrics(self, study_metrics: list[ModelMetrics]) -> list[ModelMetrics]:
        """Return the metrics of the same models over the peers; an empty list without peers."""
        peer_metrics = []
        for metrics in study_metrics if self.has_peers else []:
            result = self.compute_result(metrics.model, on_peers=True)
            peer_metrics.append(replace(metrics, errors=result.errors, skill=result.skill))
        return peer_metrics


def _evaluate_segments(evaluator: Evaluator, predictions: dict[str, Prediction]) -> dict[str, HoldoutSegment]:
    peer_evaluator = replace(evaluator, is_peer_evaluation=True) if evaluator.dataset.task_spec.peer_group else None
    return {
        name: HoldoutSegment(
            study_metrics=evaluator.compute_daily_metrics(prediction),
            peer_metrics=peer_evaluator.compute_daily_metrics(prediction) if peer_evaluator else None,
            intervals=HoldoutIntervals.from_prediction(evaluator, prediction),
            series=extract_prediction_series(evaluator, prediction),
        )
        for name, prediction in predictions.items()
    }


def _combine_segments(
    training_data: TrainingData, cached: dict[str, HoldoutSegment], recent: dict[str, HoldoutSegment]
) -> HoldoutResults:
    holding_period = training_data.dataset.task_spec.holding_period
    return HoldoutResults(cached, recent, training_data.first_uncached_date, holding_period, training_data.has_peers)


def evaluate_predictions(training_data: TrainingData, predictions: dict[str, Prediction]) -> HoldoutResults:
    """Evaluate predictions, by model name, that cover all rows of the test range."""
    return _combine_segments(training_data, {}, _evaluate_segments(training_data.test_evaluator, predictions))


def evaluate_on_holdout(candidates: CandidateSet, training_data: TrainingData) -> HoldoutResults:
    """Predict and evaluate the test range, reusing the cached results through the cache cutoff."""
    test_range = training_data.split.test
    first_uncached_date = training_data.first_uncached_date

    def evaluate_models(evaluator: Evaluator) -> dict[str, HoldoutSegment]:
        return _evaluate_segments(
            evaluator, predict_models(candidates.models, evaluator.dataset, evaluator.prediction_rows)
        )

    def evaluate_through_cutoff() -> dict[str, HoldoutSegment]:
        dataset = training_data.test_dataset
        day_count = int((dataset.panel.dates < first_uncached_date).sum())
        segments = evaluate_models(Evaluator(dataset, DateRange(test_range.first, training_data.cache_cutoff_date)))
        return {name: segment.truncate_metrics(day_count) for name, segment in segments.items()}

    cached = {}
    if first_uncached_date > test_range.first:
        key = ["test", training_data.cutoff_fingerprints.all_bars, candidates.fingerprint]
        cached = training_data.compute_cached(key, dict[str, HoldoutSegment], evaluate_through_cutoff)
    recent = evaluate_models(
        Evaluator(training_data.recent_test_dataset, DateRange(first_uncached_date, test_range.last))
    )
    return _combine_segments(training_data, cached, recent)
