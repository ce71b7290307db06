"""Updating the month's refits with the days since.

Every daily run starts from the month's refits, so no run depends on the runs before it.
"""

from dataclasses import replace

from morrow.components.domain.bars import to_day
from morrow.components.features.spans import DateRange
from morrow.components.models.forecaster import Setup
from morrow.components.training.jobs import FitOutcome, FitResult
from morrow.components.training.training_data import TrainingData


def _fine_tune_refit(refit: FitResult, training_data: TrainingData, seed: int) -> FitResult:
    model = refit.model
    new_dates = DateRange(to_day(model.trained_through), training_data.as_of)
    setup = Setup(seed, "cpu")  # a few steps take less time than initializing a GPU
    estimator = model.estimators[refit.name].fine_tune(training_data.recent_dataset, new_dates, setup)
    if estimator is None:
        return refit
    model = replace(model, estimators={refit.name: estimator}, trained_through=str(training_data.as_of))
    return replace(refit, model=model)


def fine_tune_refits(refits: list[FitOutcome], training_data: TrainingData, seed: int) -> list[FitOutcome]:
    """Fine-tune each refit that ends before the as-of date, if its estimator supports that."""
    if training_data.refit_end_date >= training_data.as_of:
        return refits
    return [_fine_tune_refit(refit, training_data, seed) if isinstance(refit, FitResult) else refit for refit in refits]
