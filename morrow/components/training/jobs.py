"""One fit or refit, and its result. A job is serializable, so that a remote worker can run it."""

import logging
import time
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from morrow.components.domain.bars import Day, Json, to_day
from morrow.components.domain.console import ProgressCallback
from morrow.components.domain.errors import GpuOutOfMemoryError
from morrow.components.domain.settings import FrozenModel, Recipe
from morrow.components.evaluation.model_selection import wrap_estimator
from morrow.components.features.dataset import Dataset
from morrow.components.features.spans import DataSplit, DateRange
from morrow.components.models.catalogue import get_estimator_class
from morrow.components.models.forecaster import Setup
from morrow.components.models.model import Model

log = logging.getLogger(__name__)
DatePair = tuple[date, date]  # the first and the last date of a range


class FitJob(FrozenModel):
    """A fit of `recipe` on the training range or, with `refit_end_date`, a refit through that date.

    `fitted_config` holds, for a refit, the choices that the fit made on the validation range.
    """

    name: str
    recipe: Recipe
    train: DatePair
    valid: DatePair
    test: DatePair
    refit_end_date: date | None = None
    fitted_config: Json = {}

    @property
    def title(self) -> str:
        """The name of its run in Prefect."""
        return f"{'refit' if self.refit_end_date else 'fit'} {self.name}"

    @property
    def last_date(self) -> Day:
        """The last date that the job reads. A window model records its test loss for each epoch."""
        return to_day(self.test[1] if self.recipe.windows else self.refit_end_date or self.valid[1])

    @property
    def is_storable(self) -> bool:
        """Whether the fitted model can be saved without pickle."""
        return get_estimator_class(self.recipe).is_serializable


class JobOptions(FrozenModel):
    """The settings that all jobs of a command share."""

    horizons: list[int]
    seed: int
    device: str


class FitTiming(FrozenModel):
    """When a job started, as `time.time` gives it, and how long it took."""

    start_time: float
    duration_seconds: float


@dataclass(frozen=True)
class FitResult:
    """A trained model. `cache_key` hashes everything that determines it."""

    name: str
    model: Model
    cache_key: str
    timing: FitTiming
    is_cached: bool = False


@dataclass(frozen=True)
class FitFailure:
    """A job that raised an error, which is described by `reason`."""

    name: str
    is_network: bool
    reason: str


FitOutcome = FitResult | FitFailure


def _create_job(name: str, recipe: Recipe, data_split: DataSplit, **refit_fields: object) -> FitJob:
    date_ranges = {"train": data_split.train, "valid": data_split.valid, "test": data_split.test}
    dates = {key: (str(date_range.first), str(date_range.last)) for key, date_range in date_ranges.items()}
    return FitJob.model_validate({"name": name, "recipe": recipe, **dates, **refit_fields})


def create_fit_jobs(recipes: dict[str, Recipe], data_split: DataSplit) -> list[FitJob]:
    """Return one job for each recipe."""
    return [_create_job(name, recipe, data_split) for name, recipe in recipes.items()]


def create_refit_jobs(models: list[Model], data_split: DataSplit, end_date: Day) -> list[FitJob]:
    """Return one job for each estimator, however many of `models` contain it."""
    estimators = {name: estimator for model in models for name, estimator in model.estimators.items()}
    return [
        _create_job(name, estimator.recipe, data_split, refit_end_date=str(end_date), fitted_config=estimator.facts)
        for name, estimator in estimators.items()
    ]


def _fit_with_setup(job: FitJob, dataset: Dataset, horizons: list[int], setup: Setup) -> Model:
    estimator_class = get_estimator_class(job.recipe)
    data_split = DataSplit(
        *(DateRange(to_day(first), to_day(last)) for first, last in (job.train, job.valid, job.test))
    )
    if job.refit_end_date is None:
        date_range = data_split.train
        estimator = estimator_class.fit(job.recipe, dataset, data_split, setup)
    else:
        date_range = DateRange(data_split.train.first, to_day(job.refit_end_date))
        estimator = estimator_class(job.recipe, job.fitted_config).refit(dataset, date_range, setup)
    return wrap_estimator(job.name, estimator, dataset, date_range, horizons)


def fit_model(
    job: FitJob, dataset: Dataset, options: JobOptions, report_progress: ProgressCallback = Setup.report_progress
) -> Model:
    """Run `job`. With the device `auto`, a job that does not fit in GPU memory runs again on the CPU."""
    try:
        return _fit_with_setup(job, dataset, options.horizons, Setup(options.seed, options.device, report_progress))
    except GpuOutOfMemoryError:
        if options.device != "auto":
            raise
    log.warning("The GPU has too little memory to %s, so it runs on the CPU.", job.title)
    return _fit_with_setup(job, dataset, options.horizons, Setup(options.seed, "cpu", report_progress))


def run_job(
    job: FitJob,
    dataset: Dataset,
    options: JobOptions,
    model_directory: Path,
    report_progress: ProgressCallback = Setup.report_progress,
) -> FitResult:
    """Fit the model and, if it is storable, save it to `model_directory`, whose name is the cache key."""
    start_time = time.time()
    model = fit_model(job, dataset, options, report_progress)
    timing = FitTiming(start_time=start_time, duration_seconds=time.time() - start_time)
    if job.is_storable:
        model.save(model_directory)
    return FitResult(job.name, model, model_directory.name, timing)
