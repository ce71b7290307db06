"""Builds and caches datasets that hold only the history needed for forecasts from a given date."""

import numpy as np
import pandas as pd

from morrow.components.domain.bars import Day, filter_bars_by_date, get_dates, get_first_row_mask, get_symbol_codes
from morrow.components.domain.errors import InvalidInputError
from morrow.components.domain.messages import Message
from morrow.components.features.base_features import MAX_LOOKBACK_BARS
from morrow.components.features.dataset import Dataset
from morrow.components.features.panel import Panel
from morrow.components.features.task_spec import TaskSpec
from morrow.components.market.peers import combine_with_peers
from morrow.components.market.screening import ScreenedBars
from morrow.components.nn.sequences import BURN_IN_STEPS, STATE_RESET_DAYS


def _get_lookback_dates(bars: pd.DataFrame, start_date: Day, bar_count: int) -> np.ndarray:
    """Return [symbols, bar_count + 1]: the dates of each symbol's first bar from `start_date` and the bars before."""
    dates = get_dates(bars)
    is_first_row = get_first_row_mask(bars)
    start_rows = np.flatnonzero((dates >= start_date) & ((np.roll(dates, 1) < start_date) | is_first_row))
    symbol_first_rows = np.flatnonzero(is_first_row)[get_symbol_codes(bars)[start_rows]]
    return dates[np.maximum(start_rows[:, None] - np.arange(bar_count + 1), symbol_first_rows[:, None])]


def build_inference_dataset(
    first_date: Day, bars: pd.DataFrame, task_spec: TaskSpec, feature_names: list[str]
) -> Dataset:
    """Return a dataset with only the bars and features on which forecasts from `first_date` depend."""
    restart_date = first_date - np.timedelta64(first_date.astype(int) % STATE_RESET_DAYS, "D")
    burn_in_dates = _get_lookback_dates(bars, restart_date, BURN_IN_STEPS)
    history_start = _get_lookback_dates(bars, burn_in_dates.min(), MAX_LOOKBACK_BARS).min()
    panel = Panel(filter_bars_by_date(bars, history_start))
    date_mask = (panel.dates >= restart_date) | np.isin(panel.dates, burn_in_dates)
    return Dataset(panel, task_spec, date_mask, feature_names)


class DatasetCache:
    """Caches the latest inference dataset, because a daily run needs the recent features several times.

    All requests that start on or after `shared_start_date` (by default the as-of date) share one dataset.
    """

    def __init__(self, screened: ScreenedBars, shared_start_date: Day | None = None) -> None:
        self.screened = screened
        self.shared_start_date = screened.as_of if shared_start_date is None else shared_start_date
        self._cache: dict[object, Dataset] = {}

    def _select_bars(self, task_spec: TaskSpec) -> pd.DataFrame:
        """Return the study's bars, combined with the peers' if the task has a peer group."""
        if not task_spec.peer_group:
            return self.screened.bars
        if self.screened.peer_bars is None:
            raise InvalidInputError(
                Message(
                    "This model ranks symbols among its peers, {peer_group}, whose bars were not provided. "
                    "`morrow serve` and `morrow forecast` add them from the workspace, and `morrow check --study "
                    "NAME --csv` prints them.",
                    peer_group=task_spec.peer_group,
                )
            )
        return combine_with_peers(self.screened.bars, self.screened.peer_bars)

    def get_dataset(self, first_date: Day, task_spec: TaskSpec, feature_names: list[str]) -> Dataset:
        """Return a dataset that supports forecasts from `first_date` on."""
        first_date = min(first_date, self.shared_start_date)
        key = (first_date, task_spec, tuple(feature_names))
        if key not in self._cache:
            self._cache.clear()
            self._cache[key] = build_inference_dataset(
                first_date, self._select_bars(task_spec), task_spec, feature_names
            )
        return self._cache[key]
