"""Clean bars as flat arrays, with the per-symbol and per-date operations from which features are built.

The rolling and cross-sectional operations read no later bar. They skip NaN, and return NaN where no value is observed.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import pandas as pd

from morrow.components.domain.bars import (
    INDUSTRY_COLUMN,
    MEMBER_COLUMN,
    PEER_COLUMN,
    ST_COLUMN,
    UNCONFIRMED_COLUMN,
    get_dates,
    get_st_mask,
    get_symbol_codes,
    get_symbol_offsets,
    get_symbols,
)
from morrow.components.features.kernels import (
    fill_ewm_mean,
    fill_rolling_max,
    fill_rolling_mean,
    fill_standardized_ranks,
)
from morrow.components.market.boards import classify_limit_side, compute_limit_prices, get_daily_limits, get_tick_sizes
from morrow.components.market.calendars import TradingCalendar, compute_session_indices, infer_calendars
from morrow.components.market.limit_violations import has_traded_beyond_limit
from morrow.components.market.symbols import is_index

_PRICE_TOLERANCE = 1e-6
_VARIANCE_EPSILON = 1e-6


class CrossSection:
    """Group-by-date operations on arrays with one value per row.

    Only rows with `is_peer` define a date's mean and ranks; other rows are measured against them.

    Attributes:
        date_index: Each row's date, as an index.
        peer_counts: The number of peers on each date.
    """

    def __init__(self, date_index: np.ndarray, is_peer: np.ndarray | None = None) -> None:
        self.date_index = date_index
        self._is_peer = None if is_peer is None or is_peer.all() else is_peer
        self._row_counts = np.bincount(date_index)
        self.peer_counts = self._row_counts if self._is_peer is None else np.bincount(date_index, is_peer).astype(int)

    @cached_property
    def _date_order(self) -> np.ndarray:
        return np.argsort(self.date_index, kind="stable")

    def compute_daily_means(self, values: np.ndarray) -> np.ndarray:
        """Return one mean per date, ignoring NaN; NaN for a date without values."""
        is_included = ~np.isnan(values)
        if self._is_peer is not None:
            is_included = is_included & self._is_peer
        counts = self._row_counts if is_included.all() else np.bincount(self.date_index, is_included)
        with np.errstate(invalid="ignore", divide="ignore"):
            return np.bincount(self.date_index, np.where(is_included, values, 0)) / counts

    def broadcast_daily_mean(self, values: np.ndarray) -> np.ndarray:
        """Return, for each row, the mean of its date."""
        return self.compute_daily_means(values)[self.date_index]

    def standardize_values(self, values: np.ndarray) -> np.ndarray:
        """Return each row's z-score within its date."""
        centered = values - self.broadcast_daily_mean(values)
        return centered / np.sqrt(self.broadcast_daily_mean(centered**2) + 1e-14)

    def compute_daily_correlations(self, left: np.ndarray, right: np.ndarray, ranked: bool = False) -> np.ndarray:
        """Return Pearson's correlation for each date, or Spearman's if `ranked`.

        It is 0 if either side is constant, and NaN with fewer than two pairs.
        """
        is_missing = np.isnan(left) | np.isnan(right)
        left = np.where(is_missing, np.nan, left)
        right = np.where(is_missing, np.nan, right)
        if ranked:
            left = self.compute_ranks(left)
            right = self.compute_ranks(right)
        has_two_pairs = np.bincount(self.date_index, ~is_missing) >= 2
        coefficients = self.compute_daily_means(self.standardize_values(left) * self.standardize_values(right))
        return np.where(has_two_pairs, coefficients, np.nan)

    def compute_ranks(self, values: np.ndarray) -> np.ndarray:
        """Return each row's rank within its date, with mean 0 and variance near 1. Ties share a rank; NaN stays NaN."""
        grouped_values = values[self._date_order].astype(np.float32)
        grouped_ranks = np.empty(len(values), np.float32)
        is_peer = np.ones(len(values), bool) if self._is_peer is None else self._is_peer[self._date_order]
        group_ends = np.cumsum(self._row_counts)
        for group in map(slice, group_ends - self._row_counts, group_ends):
            order = grouped_values[group].argsort()
            fill_standardized_ranks(grouped_values[group], is_peer[group], order, grouped_ranks[group])
        ranks = grouped_values  # reuses the buffer, to save one allocation of the panel's size
        ranks[self._date_order] = grouped_ranks
        return ranks


class Panel:
    """Bars sorted by symbol and date. A `rows` argument is an array of indices into them.

    Rolling windows count a symbol's own bars, and are shorter at its start. Attributes have one value per row, except
    `symbols`, `dates` (the distinct dates), `exchanges` (one per symbol) and `symbol_offsets`.

    Attributes:
        symbol_index, date_index: Indices into `symbols` and `dates`.
        symbol_offsets: The first row of each symbol, followed by the row count.
        history_length: The number of earlier bars of the row's symbol.
        is_member: Whether the symbol is in the study's universe on that date.
        is_stock: False for an index.
        is_peer: Whether the row counts in cross-sectional means and ranks.
        log_return: The return since the previous close, allowing for dividends and splits; NaN if unknown.
    """

    def __init__(self, bars: pd.DataFrame) -> None:
        self.bars = bars
        self.symbols = get_symbols(bars)
        self.symbol_index = get_symbol_codes(bars)
        self.date = get_dates(bars)
        self.symbol_offsets = get_symbol_offsets(bars)
        self.history_length = (np.arange(len(bars)) - self.symbol_offsets[self.symbol_index]).astype(np.int32)
        day_offset = (self.date - self.date.min()).astype(np.int64)
        has_bars = np.bincount(day_offset) > 0
        self.dates = self.date.min() + np.flatnonzero(has_bars).astype("timedelta64[D]")
        self.date_index = (np.cumsum(has_bars) - 1).astype(np.int32)[day_offset]
        self.is_member = bars[MEMBER_COLUMN].to_numpy(bool) if MEMBER_COLUMN in bars else np.ones(len(bars), bool)
        self.is_stock = ~np.array(list(map(is_index, self.symbols)))[self.symbol_index]
        self.is_peer = (bars[PEER_COLUMN].to_numpy(bool) if PEER_COLUMN in bars else self.is_member) & self.is_stock
        self.cross_section = CrossSection(self.date_index, self.is_peer)
        self.close = self.get_column("close")
        self.log_return = np.log(self.close / self.get_column("pre_close"))

    def __len__(self) -> int:
        return len(self.symbol_index)

    @cached_property
    def is_unconfirmed(self) -> np.ndarray:
        """Whether cleaning marked the close as unconfirmed, so that no forecast may start from it."""
        return (
            self.bars[UNCONFIRMED_COLUMN].to_numpy() if UNCONFIRMED_COLUMN in self.bars else np.zeros(len(self), bool)
        )

    @cached_property
    def industry(self) -> np.ndarray:
        """The industry code; 0 if unknown."""
        return self.bars[INDUSTRY_COLUMN].to_numpy() if INDUSTRY_COLUMN in self.bars else np.zeros(len(self), np.uint32)

    @cached_property
    def limit_ratio(self) -> np.ndarray:
        """The daily price limit, as a fraction of the previous close."""
        return get_daily_limits(self.symbols, self.symbol_index, self.date, get_st_mask(self.bars))

    @cached_property
    def _tick_by_symbol(self) -> np.ndarray:
        return get_tick_sizes(self.symbols, np.arange(len(self.symbols)))

    @cached_property
    def exchanges(self) -> list[TradingCalendar]:
        """The trading calendar of each symbol."""
        return infer_calendars(self.bars)

    @cached_property
    def session_index(self) -> np.ndarray:
        """The trading-day number of each row in its exchange's calendar."""
        return compute_session_indices(self.bars, self.exchanges)

    def get_future_rows(self, rows: np.ndarray, day_count: int) -> np.ndarray:
        """Return the same symbol's row `day_count` trading days later; -1 if it did not trade on that day."""
        future_rows = np.minimum(rows + day_count, self.symbol_offsets[1:][self.symbol_index[rows]] - 1)
        target_session = self.session_index[rows] + day_count
        for _ in range(day_count):  # after a halt, the target session is in an earlier row
            is_past_target = self.session_index[future_rows] > target_session
            if not is_past_target.any():
                break
            future_rows -= is_past_target
        return np.where(self.session_index[future_rows] == target_session, future_rows, -1)

    def sum_log_returns(self, start_rows: np.ndarray, end_rows: np.ndarray, max_bar_count: int) -> np.ndarray:
        """Return the close-to-close log return between rows at most `max_bar_count` apart; NaN if a step is unknown."""
        total = np.zeros(len(start_rows))
        # A difference of cumulative sums would depend, through rounding, on other symbols' later bars.
        for lag in range(max_bar_count):
            total += np.where(end_rows - lag > start_rows, self.log_return[np.maximum(end_rows - lag, 0)], 0)
        return total

    def get_future_dates(self, rows: np.ndarray, day_count: int) -> np.ndarray:
        """Return the date `day_count` trading days after each row; NaT past the end of its exchange's calendar."""
        dates = np.empty(len(rows), "datetime64[D]")
        for exchange in dict.fromkeys(self.exchanges):
            is_on_exchange = np.array([other is exchange for other in self.exchanges])[self.symbol_index[rows]]
            dates[is_on_exchange] = exchange.add_trading_days(self.date[rows[is_on_exchange]], day_count)
        return dates

    def compute_price_bounds(self, rows: np.ndarray, day_count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the lowest and highest price that the limits allow `day_count` trading days after each row's close."""
        symbol_index = self.symbol_index[rows]
        ticks = self._tick_by_symbol[symbol_index]
        lowest = highest = self.close[rows]
        # The ST status is assumed to persist for all `day_count` days.
        is_st = self.get_column(ST_COLUMN)[rows] == 1 if ST_COLUMN in self.bars else None
        for step in range(1, day_count + 1):
            limits = get_daily_limits(self.symbols, symbol_index, self.get_future_dates(rows, step), is_st)
            with np.errstate(invalid="ignore"):  # for days without a limit
                lowest = compute_limit_prices(lowest, limits, ticks)[0]
                highest = compute_limit_prices(highest, limits, ticks)[1]
        return lowest, highest

    def compute_limit_side(self, rows: np.ndarray, price_column: str) -> np.ndarray:
        """Return 1 where `price_column` is at the upper limit, -1 at the lower, and 0 otherwise or without a limit."""
        price = self.get_column(price_column)[rows]
        pre_close = self.get_column("pre_close")[rows]
        limits = self.limit_ratio[rows]
        with np.errstate(invalid="ignore"):  # for days without a limit
            lowest, highest = compute_limit_prices(pre_close, limits, self._tick_by_symbol[self.symbol_index[rows]])
        # For a low-priced stock, one tick exceeds the tolerance of the comparison of returns.
        side_by_price = (price >= highest - _PRICE_TOLERANCE).astype(int) - (price <= lowest + _PRICE_TOLERANCE)
        side = np.sign(classify_limit_side(price / pre_close - 1, limits) + side_by_price)
        indices = np.flatnonzero(side)
        ticks = self._tick_by_symbol[self.symbol_index[rows[indices]]]
        side[indices[has_traded_beyond_limit(self.bars, rows[indices], limits[indices], ticks)]] = 0
        return side

    def get_cross_section(self, rows: np.ndarray | slice) -> CrossSection:
        """Return the group-by-date operations for arrays aligned with `rows`."""
        return CrossSection(self.date_index[rows], self.is_peer[rows])

    def select_rows(self, date_mask: np.ndarray) -> np.ndarray | slice:
        """Return the rows whose date is true in `date_mask`, which is aligned with `dates`."""
        return slice(None) if date_mask.all() else np.flatnonzero(date_mask[self.date_index])

    def get_column(self, name: str) -> np.ndarray:
        """Return a column of the bars as floats; all NaN if the bars lack it."""
        return self.bars[name].to_numpy(float) if name in self.bars else np.full(len(self), np.nan)

    def _apply_kernel(self, kernel: Callable[..., None], values: np.ndarray, *parameters: float) -> np.ndarray:
        output = np.empty(len(values))
        kernel(np.require(values, float, ["C", "W"]), self.history_length, *parameters, output)
        return output

    def compute_rolling_mean(self, values: np.ndarray, window: int) -> np.ndarray:
        """Return the mean over each symbol's last `window` bars."""
        return self._apply_kernel(fill_rolling_mean, values, window)

    def compute_ewm_mean(self, values: np.ndarray, window: int, decay: float) -> np.ndarray:
        """Return the mean over each symbol's last `window` bars, with weights `decay ** lag`."""
        return self._apply_kernel(fill_ewm_mean, values, window, decay)

    def compute_rolling_max(self, values: np.ndarray, window: int) -> np.ndarray:
        """Return the maximum over each symbol's last `window` bars."""
        return self._apply_kernel(fill_rolling_max, values, window)

    def compute_rolling_variance(self, values: np.ndarray, window: int) -> np.ndarray:
        """Return the population variance over each symbol's last `window` bars."""
        return np.maximum(
            self.compute_rolling_mean(values * values, window) - self.compute_rolling_mean(values, window) ** 2, 0
        )

    def compute_rolling_correlation(self, left: np.ndarray, right: np.ndarray, window: int) -> np.ndarray:
        """Return Pearson's correlation over each symbol's last `window` bars, using complete pairs."""
        product = left * right
        is_missing = np.isnan(product)
        if is_missing.any():
            left = np.where(is_missing, np.nan, left)
            right = np.where(is_missing, np.nan, right)
        covariance = self.compute_rolling_mean(product, window)
        covariance -= self.compute_rolling_mean(left, window) * self.compute_rolling_mean(right, window)
        variance_product = self.compute_rolling_variance(left, window) + _VARIANCE_EPSILON
        variance_product *= self.compute_rolling_variance(right, window) + _VARIANCE_EPSILON
        return covariance / np.sqrt(variance_product, out=variance_product)

    def shift_values(self, values: np.ndarray) -> np.ndarray:
        """Return the value at the symbol's previous bar. Its first bar keeps its own value."""
        return np.where(self.history_length > 0, np.roll(values, 1), values)

    def compute_cumulative_sum(self, values: np.ndarray) -> np.ndarray:
        """Return the sum since the symbol's first bar, counting NaN as 0."""
        return np.concatenate([np.nancumsum(series) for series in np.split(values, self.symbol_offsets[1:-1])])
