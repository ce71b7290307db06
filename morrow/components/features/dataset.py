"""A panel with its features and labels. It holds no fitted state, so all models and folds can share it."""

import mmap
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property
from typing import Literal

import numpy as np

from morrow.components.domain.bars import PEER_COLUMN, sort_bars
from morrow.components.domain.errors import InvalidInputError
from morrow.components.domain.messages import Message, join_messages
from morrow.components.domain.settings import StyleFactor
from morrow.components.features.base_features import (
    BarReturns,
    FeatureIterator,
    compute_ewma_volatility,
    generate_calendar_features,
    generate_symbol_features,
)
from morrow.components.features.cross_sectional_features import generate_cross_sectional_features
from morrow.components.features.exogenous import generate_exogenous_features
from morrow.components.features.labels import (
    HoldingReturns,
    RankLabels,
    build_rank_labels,
    compute_holding_period_returns,
)
from morrow.components.features.panel import Panel
from morrow.components.features.spans import DateRange
from morrow.components.features.stationarity import choose_transform
from morrow.components.features.styles import StyleExposures, StyleFactors
from morrow.components.features.task_spec import TaskSpec
from morrow.components.market.factors import select_factor_columns
from morrow.components.market.screening import MIN_CROSS_SECTION_SIZE

MIN_HISTORY_BARS = 60  # bars that a symbol needs for a forecast
_MIN_LABELED_HISTORY_BARS = 20  # with fewer bars, the volatility estimate is unreliable
_UNIVERSE_SIZE_WINDOW = 250  # training dates over which the median number of symbols is taken


def _list_required_columns(panel: Panel, task_spec: TaskSpec) -> dict[str, Message]:
    """Return each column that the task needs, with the remedy if it is missing."""
    remedies = dict.fromkeys(task_spec.exogenous_columns, Message("Correct `extras`, or ingest again with it set."))
    for column in select_factor_columns(panel.bars.columns):
        remedies[column] = Message("Give --factors values for those symbols and days.")
    if "size" in (task_spec.neutral_styles or ()):
        remedies["amount"] = Message("Remove size from --neutral.")
    remedies[task_spec.trade_at] = Message("Use --trade-at close.")
    remedies[task_spec.target] = Message("Use --target close.")
    return remedies


def _validate_columns(panel: Panel, train_range: DateRange, task_spec: TaskSpec) -> None:
    for column, remedy in _list_required_columns(panel, task_spec).items():
        if not np.isnan(panel.get_column(column)[panel.date <= train_range.last]).all():
            continue
        if task_spec.peer_group:
            reason = Message("The peers' bars of the training range have no column {column!r}.", column=column)
        else:
            reason = Message("The bars of the training range have no column {column!r}.", column=column)
        raise InvalidInputError(join_messages([reason, remedy]))
    if "industry" in (task_spec.neutral_styles or ()) and not panel.industry.any():
        raise InvalidInputError(
            Message("--neutral industry needs industries, and none is known for these days. Give --securities.")
        )


def frame(
    panel: Panel,
    train_range: DateRange,
    target: str,
    horizons: list[int],
    extras: list[str],
    *,
    hold: int = 1,
    trade_at: Literal["close", "open"] = "close",
    neutral: tuple[StyleFactor, ...] | None = None,
    peer_group: str | None = None,
) -> TaskSpec:
    """Build the `TaskSpec` for the settings of the same names, and verify that the bars have the required columns.

    The use of cross-sectional features and the transforms of `extras` are decided from `train_range` only.
    """
    median_symbol_count = np.median(
        panel.cross_section.peer_counts[panel.dates <= train_range.last][-_UNIVERSE_SIZE_WINDOW:]
    )
    task_spec = TaskSpec(
        target=target,
        horizons=tuple(sorted({1, *horizons})),  # every metric and verdict refers to horizon 1
        exogenous_columns=tuple(extras),
        is_cross_sectional=bool(median_symbol_count >= MIN_CROSS_SECTION_SIZE),
        holding_period=hold,
        trade_at=trade_at,
        neutral_styles=neutral,
        peer_group=peer_group,
    )
    _validate_columns(panel, train_range, task_spec)
    transforms = tuple(choose_transform(panel, column, train_range).transform for column in extras)
    return replace(task_spec, transforms=transforms)


def _generate_features(panel: Panel, task_spec: TaskSpec, date_mask: np.ndarray) -> FeatureIterator:
    returns = BarReturns(panel)
    yield from generate_symbol_features(panel, returns)
    yield from generate_calendar_features(panel)
    if task_spec.is_cross_sectional:
        yield from generate_cross_sectional_features(panel, returns, date_mask)
    yield from generate_exogenous_features(
        panel, task_spec.exogenous_columns, task_spec.transforms, task_spec.is_cross_sectional
    )


def _list_feature_names(panel: Panel, task_spec: TaskSpec) -> list[str]:
    """Return the names of the task's features, by generating them for a single bar."""
    single_bar_panel = Panel(sort_bars(panel.bars.head(1)))
    return [name for name, _ in _generate_features(single_bar_panel, task_spec, np.ones(1, bool))]


def _allocate_lazy_zeros(row_count: int, column_count: int) -> np.ndarray:
    """Return float16 zeros that use memory only where written. NumPy uses huge pages, which a few rows would commit."""
    byte_count = np.dtype(np.float16).itemsize * row_count * column_count
    return np.ndarray((row_count, column_count), np.float16, mmap.mmap(-1, max(1, byte_count)))


class Dataset:
    """The features and labels of a panel for one task, computed on first use.

    Args:
        date_mask: Which of `panel.dates` need features; all by default. The other dates serve only as history.
        feature_names: The features of a saved model; by default, all of the task's.
    """

    def __init__(
        self,
        panel: Panel,
        task_spec: TaskSpec,
        date_mask: np.ndarray | None = None,
        feature_names: list[str] | None = None,
    ) -> None:
        self.panel = panel
        self.task_spec = task_spec
        self.daily_volatility = compute_ewma_volatility(panel)
        self._date_mask = np.ones(len(panel.dates), bool) if date_mask is None else date_mask
        self._rank_label_lock = threading.Lock()
        self._rank_label_cache: dict[DateRange, RankLabels] = {}
        available_names = _list_feature_names(panel, task_spec)
        self.feature_names = feature_names or available_names
        unknown_names = [name for name in self.feature_names if name not in available_names]
        if unknown_names:
            raise InvalidInputError(
                Message(
                    "This model was trained on features that this version of morrow lacks: {names}. "
                    "Train it again with `morrow run`.",
                    names=", ".join(unknown_names),
                )
            )

    @cached_property
    def features(self) -> np.ndarray:
        """The unscaled features [bars, features]; NaN where a value cannot be computed.

        This is by far the largest array, so it is float16: three digits are much finer than the noise in any feature.
        Models convert each batch to float32.
        """
        shape = (len(self.panel), len(self.feature_names))
        rows = self.panel.select_rows(self._date_mask)
        matrix = np.zeros(shape, np.float16) if self._date_mask.all() else _allocate_lazy_zeros(*shape)
        pending_write = None
        # Writing a column takes half as long as computing the next one, so the two overlap.
        with ThreadPoolExecutor(1) as writer:
            for name, values in _generate_features(self.panel, self.task_spec, self._date_mask):
                if name not in self.feature_names:
                    continue
                if pending_write:
                    pending_write.result()
                # The copy is needed because the generator reuses its buffer.
                pending_write = writer.submit(
                    matrix.__setitem__, (rows, self.feature_names.index(name)), values[rows].copy()
                )
        if pending_write:
            pending_write.result()
        return matrix

    def get_feature(self, name: str, rows: np.ndarray) -> np.ndarray:
        """Return one feature as float64 with NaN replaced by 0, which suits only features centered on 0."""
        return np.nan_to_num(self.features[rows, self.feature_names.index(name)].astype(float))

    def rows(self, date_range: DateRange, min_history_bars: int = MIN_HISTORY_BARS) -> np.ndarray:
        """Return the rows in `date_range` that get a prediction: those of members, and of the peers that rank them."""
        panel = self.panel
        is_selected = (panel.date >= date_range.first) & (panel.date <= date_range.last)
        is_selected &= panel.history_length + 1 >= min_history_bars
        is_selected &= (panel.is_member | panel.is_peer) & ~panel.is_unconfirmed
        rows = np.flatnonzero(is_selected)
        if PEER_COLUMN not in panel.bars:
            return rows
        peer_counts = panel.get_cross_section(rows).peer_counts
        return rows[peer_counts[panel.date_index[rows]] > 1]

    def get_labeled_rows(self, date_range: DateRange) -> np.ndarray:
        """Return the rows whose one-day forward return is realized within `date_range`."""
        rows = self.rows(date_range, _MIN_LABELED_HISTORY_BARS)
        return rows[~np.isnan(self.compute_forward_returns(rows, 1, date_range))]

    def compute_forward_returns(self, rows: np.ndarray, horizon: int, date_range: DateRange) -> np.ndarray:
        """Return the log return from each row's close to the target price `horizon` trading days later.

        It is NaN if the symbol is halted on that day, the day is after `date_range`, or a return in between is unknown.
        """
        panel = self.panel
        future_rows = panel.get_future_rows(rows, horizon)
        is_observed = (future_rows >= 0) & (panel.date[future_rows] <= date_range.last)
        log_returns = panel.sum_log_returns(rows, future_rows, horizon)
        log_returns += np.log(panel.get_column(self.task_spec.target)[future_rows] / panel.close[future_rows])
        # Rounding makes an unchanged price exactly 0, whatever the unit of the prices.
        return np.where(is_observed, log_returns.round(12), np.nan)

    def compute_forward_return_matrix(self, rows: np.ndarray, date_range: DateRange) -> np.ndarray:
        """Return the forward log returns [rows, horizons] for all of the task's horizons."""
        return np.stack(
            [self.compute_forward_returns(rows, horizon, date_range) for horizon in self.task_spec.horizons], axis=1
        )

    def compute_horizon_volatility(self, rows: np.ndarray) -> np.ndarray:
        """Return [rows, horizons]: daily volatility times the square root of the horizon, which scales the labels."""
        return self.daily_volatility[rows, None] * np.sqrt(self.task_spec.horizons)

    def compute_holding_returns(self, rows: np.ndarray, date_range: DateRange) -> HoldingReturns:
        """Return the holding-period returns that the score is meant to rank."""
        return compute_holding_period_returns(
            self.panel, rows, self.task_spec.holding_period, self.task_spec.trade_at, date_range
        )

    @cached_property
    def _style_factors(self) -> StyleFactors:
        return StyleFactors.from_panel(self.panel)

    def get_style_exposures(self, rows: np.ndarray) -> StyleExposures:
        """Return the style exposures of `rows`, which must contain complete dates."""
        return StyleExposures(self.panel, self._style_factors, rows)

    def get_rank_labels(self, date_range: DateRange) -> RankLabels:
        """Return the ranking labels. The latest result is cached, so that concurrent fits share one copy."""
        with self._rank_label_lock:
            if date_range not in self._rank_label_cache:
                self._rank_label_cache.clear()
                exposures = self.get_style_exposures(self.get_labeled_rows(date_range))
                self._rank_label_cache[date_range] = build_rank_labels(exposures, self.task_spec, date_range)
            return self._rank_label_cache[date_range]
