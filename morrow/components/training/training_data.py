"""The stage that turns validated bars into features, labels and a split by date."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TypeVar

import numpy as np

from morrow.components.domain.bars import EXTERNAL_SCORE_COLUMN, Day
from morrow.components.domain.digest import compute_digest
from morrow.components.domain.errors import InvalidInputError
from morrow.components.domain.messages import Message
from morrow.components.domain.settings import EXTERNAL_SCORES, Recipe, StudyConfig
from morrow.components.evaluation.evaluator import Evaluator
from morrow.components.features import stationarity
from morrow.components.features.dataset import Dataset, frame
from morrow.components.features.dataset_cache import DatasetCache, build_inference_dataset
from morrow.components.features.feature_statistics import (
    FeatureStatistics,
    compute_feature_statistics,
    compute_recent_statistics,
)
from morrow.components.features.panel import Panel
from morrow.components.features.spans import DataSplit, split
from morrow.components.features.stationarity import StationarityResult, TransformChoice
from morrow.components.features.validated_data import Fingerprints, ValidatedData, get_month_start
from morrow.components.market.factors import select_factor_columns
from morrow.components.market.peers import combine_with_peers
from morrow.components.market.screening import MIN_CROSS_SECTION_SIZE
from morrow.components.models.catalogue import resolve_candidate_recipes
from morrow.components.models.forecasting import build_short_history_error
from morrow.components.storage.cache import DiskCache
from morrow.components.storage.context import CommandContext

T = TypeVar("T")
_MIN_EXAMPLES = 20
MIN_BARS_FOR_FINE_TUNING = 200_000  # a smaller study's models are refitted from scratch on every daily run


@dataclass(frozen=True)
class TrainingData:
    """What models are trained, selected and tested on.

    Results that depend only on bars through `cache_cutoff_date` are cached, so features are computed on demand.

    Attributes:
        dataset: The data for training and validation: the peers' if there are any.
        extra_transforms: How each extra column is made stationary.
        recipes: The candidates, by name.
        cache_cutoff_date: For a daily run, the end of the previous month; otherwise the as-of date.
    """

    dataset: Dataset
    split: DataSplit
    extra_transforms: list[TransformChoice]
    recipes: dict[str, Recipe]
    as_of: Day
    fingerprints: Fingerprints
    dataset_cache: DatasetCache
    cache_cutoff_date: Day
    cache: DiskCache

    @property
    def has_peers(self) -> bool:
        """Whether `dataset` holds peers and not the study's own symbols."""
        return self.dataset_cache.screened.peer_bars is not None

    @property
    def evaluates_only_scores(self) -> bool:
        """Whether only the user's scores are evaluated, in which case no feature is needed."""
        return self.recipes.keys() == {EXTERNAL_SCORES, "naive"}

    @property
    def _has_uncached_dates(self) -> bool:
        return bool(self.cache_cutoff_date < self.as_of)

    @cached_property
    def cutoff_fingerprints(self) -> Fingerprints:
        """The hashes of the bars through `cache_cutoff_date`."""
        if not self._has_uncached_dates:
            return self.fingerprints
        return Fingerprints.from_bars(self.dataset_cache.screened, self.cache_cutoff_date)

    def compute_fingerprint(self, last_date: Day) -> str:
        """Hash all data that a model depends on if it reads no bar after `last_date`."""
        fingerprints = self.cutoff_fingerprints if last_date <= self.cache_cutoff_date else self.fingerprints
        return compute_digest(fingerprints.training_bars, self.dataset.task_spec.to_json(), self.dataset.feature_names)

    def compute_cached(self, key: object, result_type: type[T], compute: Callable[[], T]) -> T:
        """Return the cached `compute()`, which may depend on `key`, the split and training bars through the cutoff."""
        fingerprint = self.compute_fingerprint(self.cache_cutoff_date)
        dates = [self.split.train, self.split.valid, self.split.test.first, self.cache_cutoff_date]
        return self.cache.get_or_compute((key, fingerprint, dates), result_type, compute)

    @cached_property
    def refit_end_date(self) -> Day:
        """The last date of a refit. A large study is refitted once a month, and fine-tuned on the days since."""
        bar_count = (self.dataset.panel.date <= self.cache_cutoff_date).sum()
        return self.cache_cutoff_date if bar_count >= MIN_BARS_FOR_FINE_TUNING else self.as_of

    @cached_property
    def test_dataset(self) -> Dataset:
        """`dataset` or, with peers, the study's symbols among them from the start of the test range."""
        screened = self.dataset_cache.screened
        if screened.peer_bars is None:
            return self.dataset
        bars = combine_with_peers(screened.bars, screened.peer_bars)
        return build_inference_dataset(self.split.test.first, bars, self.dataset.task_spec, self.dataset.feature_names)

    @cached_property
    def test_evaluator(self) -> Evaluator:
        """The evaluator of the whole test range."""
        return Evaluator(self.test_dataset, self.split.test)

    @cached_property
    def first_uncached_date(self) -> Day:
        """The first as-of date of the test range whose outcomes are not all known by `cache_cutoff_date`."""
        if not self._has_uncached_dates:
            return self.split.test.first
        dates = self.dataset.panel.dates
        label_days = self.dataset.task_spec.holding_period + 1
        return max(self.split.test.first, dates[dates <= self.cache_cutoff_date][-label_days])

    @cached_property
    def recent_test_dataset(self) -> Dataset:
        """`test_dataset`, restricted to the uncached dates and the current month."""
        if not self._has_uncached_dates:
            return self.test_dataset
        return self.dataset_cache.get_dataset(
            self.first_uncached_date, self.dataset.task_spec, self.dataset.feature_names
        )

    @cached_property
    def recent_dataset(self) -> Dataset:
        """`dataset`, restricted to the uncached dates and the current month."""
        if not self._has_uncached_dates:
            return self.dataset
        if not self.has_peers:
            return self.recent_test_dataset
        return build_inference_dataset(
            self.dataset_cache.shared_start_date,
            self.dataset.panel.bars,
            self.dataset.task_spec,
            self.dataset.feature_names,
        )

    @cached_property
    def training_statistics(self) -> FeatureStatistics:
        """Each feature's statistics over the training range."""
        compute = partial(compute_feature_statistics, self.dataset, self.split.train, self.cache_cutoff_date)
        return self.compute_cached("features", FeatureStatistics, compute)

    @cached_property
    def recent_statistics(self) -> FeatureStatistics:
        """Each feature's statistics over the latest dates."""
        return compute_recent_statistics(self.recent_dataset)

    @cached_property
    def stationarity_tests(self) -> list[StationarityResult]:
        """ADF and KPSS tests of the target price over the training range."""
        compute = partial(
            stationarity.run_stationarity_tests, self.dataset.panel, self.dataset.task_spec.target, self.split.train
        )
        return self.compute_cached("stationarity", list[StationarityResult], compute)


def resolve_recipes(context: CommandContext, data: ValidatedData) -> dict[str, Recipe]:
    """Return the study's candidates by name. With the user's scores, only models that are named are trained."""
    names = data.config.models
    if EXTERNAL_SCORE_COLUMN in data.panel.bars:
        return {EXTERNAL_SCORES: Recipe(model=EXTERNAL_SCORES)} | resolve_candidate_recipes(
            names or ["naive"], context.recipes, 1
        )
    return resolve_candidate_recipes(names, context.recipes, len(data.training_symbols)) | data.state.tuned_recipes


def _validate_split(dataset: Dataset, data_split: DataSplit) -> None:
    date_ranges = {Message("training"): data_split.train, Message("validation"): data_split.valid}
    for name, date_range in [*date_ranges.items(), (Message("test"), data_split.test)]:
        needs_examples = name in date_ranges
        if len(dataset.rows(date_range)) < 2 or (
            needs_examples and len(dataset.get_labeled_rows(date_range)) < _MIN_EXAMPLES
        ):
            raise InvalidInputError(
                Message(
                    "Too few usable bars in the {name} range, {date_range}. Give a longer history.",
                    name=name,
                    date_range=date_range,
                )
            )


def _validate_peer_universe(training_data: TrainingData, study_panel: Panel) -> None:
    task = training_data.dataset.task_spec
    if not task.is_cross_sectional:
        raise InvalidInputError(
            Message(
                "The peers, {name}, have fewer than {minimum} symbols a day in the training range, {date_range}. "
                "Use a larger universe or --peers none.",
                name=task.peer_group,
                minimum=MIN_CROSS_SECTION_SIZE,
                date_range=training_data.split.train,
            )
        )
    for column in task.target, *task.exogenous_columns:
        if np.isnan(study_panel.get_column(column)).all():
            raise InvalidInputError(
                Message("The study's own bars have no column {column!r}, which the models need.", column=column)
            )
    dataset = training_data.recent_test_dataset
    if not dataset.panel.is_member[dataset.rows(training_data.split.test)].any():
        raise build_short_history_error(study_panel.bars)


def _assemble_training_data(
    context: CommandContext, data: ValidatedData, panel: Panel, data_split: DataSplit, cache_cutoff_date: Day
) -> TrainingData:
    config = data.config
    extra_columns = list(dict.fromkeys([*config.extras, *select_factor_columns(panel.bars.columns)]))
    task = frame(
        panel,
        data_split.train,
        config.target,
        config.horizons,
        extra_columns,
        hold=config.hold,
        trade_at=config.trade_at,
        neutral=None if config.neutral is None else tuple(config.neutral),
        peer_group=data.peer_group,
    )
    dataset = Dataset(panel, task)
    _validate_split(dataset, data_split)
    training_data = TrainingData(
        dataset=dataset,
        split=data_split,
        extra_transforms=[stationarity.choose_transform(panel, column, data_split.train) for column in extra_columns],
        recipes=resolve_recipes(context, data),
        as_of=data.as_of,
        fingerprints=data.fingerprints,
        dataset_cache=data.dataset_cache,
        cache_cutoff_date=cache_cutoff_date,
        cache=DiskCache.open_month(context.workspace, data.as_of),
    )
    if data.peer_group:
        _validate_peer_universe(training_data, data.panel)
    return training_data


def _get_training_panel(data: ValidatedData) -> Panel:
    return data.panel if data.screened.peer_bars is None else Panel(data.screened.peer_bars)


def _split_panel(panel: Panel, config: StudyConfig, end_date: Day | None = None) -> DataSplit:
    return split(panel, config.valid_from, config.test_from, max(config.horizons), end_date)


def build_research_data(
    context: CommandContext, data: ValidatedData, data_split: DataSplit | None = None
) -> TrainingData:
    """Build the training data of a backtest, a search or a paper. By default the configuration sets the split."""
    panel = _get_training_panel(data)
    return _assemble_training_data(context, data, panel, data_split or _split_panel(panel, data.config), data.as_of)


def build_daily_data(context: CommandContext, data: ValidatedData) -> TrainingData:
    """Build the training data of a daily run. All runs of a month get one split, so that they share their fits."""
    panel = _get_training_panel(data)
    previous_month_end = get_month_start(data.as_of) - np.timedelta64(1, "D")
    try:
        data_split = _split_panel(panel, data.config, previous_month_end)
    except InvalidInputError:  # the history may be too short without this month's dates
        data_split = _split_panel(panel, data.config)
    return _assemble_training_data(context, data, panel, data_split, max(previous_month_end, data_split.valid.last))
