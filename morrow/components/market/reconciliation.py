"""Reconciliation of new bars with stored bars.

New bars may correct and extend a stored series. They may not replace it with another security, or change the price
basis (the adjustment factor) of stored dates.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd

from morrow.components.domain.bars import (
    PRICE_COLUMNS,
    get_dates,
    get_symbol_codes,
    get_symbol_offsets,
    get_symbols,
    sort_bars,
)
from morrow.components.domain.data_quality import DataIssue, Severity, build_row_issues
from morrow.components.domain.messages import Message, join_messages
from morrow.components.market.anomalies import has_invalid_values
from morrow.components.market.boards import get_daily_limits, get_tick_sizes
from morrow.components.market.limit_violations import (
    MAX_DAILY_PRICE_RATIO,
    find_limit_violations,
    is_beyond_limit,
    is_within_limit_prices,
)
from morrow.components.market.merging import MAX_ADJACENT_GAP, BarOverlap, fill_pre_close

_REPLACE_HINT = Message("If the new bars are correct, `morrow ingest FILE --replace` replaces the stored series.")
_MIN_DATES_FOR_LOOSE_TOLERANCE = 20  # with fewer shared dates, another security's returns could match by chance
_STRICT_RETURN_TOLERANCE = 0.0005
_DEFAULT_DAILY_LIMIT = 0.2  # for the step between stored and new bars, on a board without a limit
_COMMON_SPLIT_RATIOS = np.array([1.2, 1.3, 1.4, 1.5, 1.6, 1.8, 2, 2.5, 3, 4, 5, 10])
_PRICE_ROUNDING_ERROR = 0.011  # in currency units: just over one tick
_CONTINUITY_TOLERANCE = 0.002  # relative, between a close and the next pre_close
_SAME_BASIS_TOLERANCE = 1e-4  # relative
_REBASED_CLOSE_TOLERANCE = 0.005  # relative; a larger difference after rescaling is a correction
_MAX_RAW_VWAP_LOG_DEVIATION = 0.06  # between amount / volume and an unadjusted close
_VWAP_SAMPLE_SIZE = 3  # bars


class _SeriesConflictError(Exception):
    """The new bars of one symbol cannot belong to its stored series. `row` is the bar to report."""

    def __init__(self, row: int, reason: str) -> None:
        super().__init__(reason)
        self.row = row
        self.reason = reason


@dataclass(frozen=True)
class _SharedDateComparison:
    """One value for each symbol and date that has both a stored and a new bar."""

    is_comparable: np.ndarray  # both bars are valid
    is_only_new_invalid: np.ndarray
    close_ratio: np.ndarray  # new / stored
    adjustment_ratio: np.ndarray  # the part of `close_ratio` that is due to the price basis, not to a correction
    has_matching_prices: np.ndarray  # a price is equal, or all prices are consistent with one adjustment ratio

    @property
    def is_rebased(self) -> np.ndarray:
        return self.adjustment_ratio != 1


def _find_invalid_rows(overlap: BarOverlap) -> np.ndarray:
    """Return a mask of the rows with invalid values, a close beyond the limit, or (if stored) a jump in price basis."""
    bars = overlap.bars
    symbol_indices = get_symbol_codes(bars)
    pre_close = bars["pre_close"].to_numpy()
    limits = get_daily_limits(get_symbols(bars), symbol_indices, get_dates(bars))
    is_invalid = has_invalid_values(bars) | find_limit_violations(bars, pre_close, limits).close
    stored_rows = np.flatnonzero(~overlap.is_new)
    is_scale_jump = pre_close[stored_rows[1:]] > MAX_DAILY_PRICE_RATIO * bars["close"].to_numpy()[stored_rows[:-1]]
    is_same_symbol = np.diff(symbol_indices[stored_rows]) == 0
    is_invalid[stored_rows[1:]] |= is_scale_jump & is_same_symbol & ~is_invalid[stored_rows[:-1]]
    return is_invalid


def _compare_shared_dates(overlap: BarOverlap) -> _SharedDateComparison:
    """Separate the difference between each stored and new close into a change of price basis and a correction."""
    is_invalid = _find_invalid_rows(overlap)
    is_comparable = ~is_invalid[overlap.old_rows] & ~is_invalid[overlap.new_rows]
    closes = overlap.get_values("close")
    close_ratio = closes.new / closes.old
    symbol_indices = get_symbol_codes(overlap.bars)[overlap.new_rows]
    rounding_error = _PRICE_ROUNDING_ERROR / np.abs(closes.old) + _PRICE_ROUNDING_ERROR / np.abs(closes.new) + 1e-6

    def has_close_ratio(column: str) -> np.ndarray:
        prices = overlap.get_values(column)
        return np.abs(prices.new / prices.old / close_ratio - 1) < rounding_error

    is_pre_close_stated = ~np.logical_or(*overlap.get_values("implied"))
    has_equal_price = overlap.is_equal("close") | overlap.is_equal("open")
    has_equal_price |= overlap.is_equal("pre_close") & is_pre_close_stated

    # A ratio that two consecutive dates share is an adjustment ratio. Other dates inherit the nearest earlier one.
    has_previous_ratio = np.abs(close_ratio / np.roll(close_ratio, 1) - 1) < rounding_error
    has_previous_ratio &= np.diff(symbol_indices, prepend=-1) == 0
    has_previous_ratio &= ~has_equal_price & np.roll(~has_equal_price, 1)
    has_stable_ratio = has_previous_ratio | np.roll(has_previous_ratio, -1)
    observed_ratios = pd.Series(np.where(has_equal_price, 1, np.where(has_stable_ratio, close_ratio, np.nan)))
    ratios_by_symbol = observed_ratios.groupby(symbol_indices)
    neighbor_ratio = ratios_by_symbol.ffill().fillna(ratios_by_symbol.bfill()).to_numpy()

    # A dividend can give a date another ratio than its neighbors have, and a single shared date has no neighbors.
    has_compatible_return = is_comparable & ~overlap.has_different_returns()
    has_proportional_prices = is_comparable & has_close_ratio("open") & has_close_ratio("high")
    has_separate_ratio = has_compatible_return & np.where(
        np.isnan(neighbor_ratio), has_proportional_prices, (neighbor_ratio != 1) & overlap.has_both_returns
    )
    return _SharedDateComparison(
        is_comparable=is_comparable,
        is_only_new_invalid=is_invalid[overlap.new_rows] & ~is_invalid[overlap.old_rows],
        close_ratio=close_ratio,
        adjustment_ratio=np.nan_to_num(np.where(has_separate_ratio, close_ratio, neighbor_ratio), nan=1),
        has_matching_prices=has_equal_price | has_stable_ratio | (has_separate_ratio & has_proportional_prices),
    )


class _Reconciler:
    """One reconciliation. A `row` indexes the overlap's table; `shared` slices one symbol's shared dates."""

    def __init__(self, stored_bars: pd.DataFrame, new_bars: pd.DataFrame, is_unadjusted: bool) -> None:
        overlap = BarOverlap.from_bars(stored_bars, new_bars)
        bars = overlap.bars
        self._overlap = overlap
        self._bars = bars
        self._is_unadjusted = is_unadjusted
        self._comparison = _compare_shared_dates(overlap)
        self._close = bars["close"].to_numpy()
        self._pre_close = bars["pre_close"].to_numpy()
        self._dates = get_dates(bars)
        self._symbol_indices = get_symbol_codes(bars)
        self._symbols = get_symbols(bars)
        self._is_valid = ~has_invalid_values(bars)
        self._vwap_to_close = (bars["amount"] / bars["volume"]).to_numpy() / self._close
        has_both_returns = overlap.has_both_returns
        self._has_similar_return = has_both_returns & ~overlap.has_different_returns()
        self._has_equal_return = has_both_returns & ~overlap.has_different_returns(_STRICT_RETURN_TOLERANCE)
        self._new_scale = np.ones(len(bars))  # converts each new bar to the stored price basis
        self._issues: list[DataIssue] = []

    def reconcile_series(self) -> tuple[pd.DataFrame, list[DataIssue]]:
        """Return the merged bars without the rejected symbols, and the data issues."""
        overlap = self._overlap
        comparison = self._comparison
        rejected_indices = self._check_symbols()
        is_accepted = ~np.isin(self._symbol_indices[overlap.new_rows], rejected_indices)
        has_different_returns = overlap.has_different_returns()
        is_only_rescaled = comparison.is_rebased & comparison.is_comparable & ~has_different_returns
        is_new_selected = ~comparison.is_only_new_invalid & ~is_only_rescaled

        close_tolerance = np.where(comparison.is_rebased, _REBASED_CLOSE_TOLERANCE, 1e-6)
        is_corrected = np.abs(comparison.close_ratio / comparison.adjustment_ratio - 1) > close_tolerance
        is_corrected |= np.isnan(comparison.close_ratio) & ~np.logical_and(*np.isnan(overlap.get_values("close")))
        is_changed = is_corrected | (has_different_returns & ~overlap.is_old_pre_close_preferred)
        for name in PRICE_COLUMNS:
            has_both_prices = np.isfinite(np.add(*overlap.get_values(name)))
            is_changed |= ~comparison.is_rebased & ~overlap.is_equal(name) & has_both_prices

        is_correction = self._build_row_mask(is_accepted & is_changed & is_new_selected)
        self._issues += build_row_issues(self._bars, is_correction, Severity.CHANGED, self._describe_correction)
        is_ignored = self._build_row_mask(is_accepted & is_changed & comparison.is_only_new_invalid)
        self._issues += build_row_issues(self._bars, is_ignored, Severity.CHANGED, self._describe_ignored_bar)
        bars = overlap.merge_rows(is_new_selected, is_corrected, self._new_scale)
        rejected_symbols = [self._symbols[index] for index in rejected_indices]
        return fill_pre_close(sort_bars(bars[~bars["symbol"].isin(rejected_symbols)])), self._issues

    def _check_symbols(self) -> list[int]:
        """Check each symbol's new bars and set their scale. Return the indices of the rejected symbols."""
        offsets = get_symbol_offsets(self._bars)
        shared_offsets = np.searchsorted(self._overlap.new_rows, offsets)
        rejected_indices = []
        for symbol_index, (start, end) in enumerate(pairwise(offsets)):
            shared = slice(*shared_offsets[symbol_index : symbol_index + 2])
            try:
                if shared.start < shared.stop:
                    self._require_same_security(shared)
                    self._align_price_basis(shared, end)
                elif not self._is_unadjusted:
                    self._require_continuity(start, end)
            except _SeriesConflictError as conflict:
                message = Message("The new bars are rejected: {reason}.", reason=conflict.reason)
                self._record_issue(conflict.row, join_messages([message, _REPLACE_HINT]), Severity.REJECTED)
                rejected_indices.append(symbol_index)
        return rejected_indices

    def _record_issue(self, row: int, message: str, severity: Severity = Severity.CHANGED) -> None:
        symbol = self._symbols[self._symbol_indices[row]]
        self._issues.append(DataIssue(symbol, str(self._dates[row]), message, severity))

    def _is_reachable(self, row: int, previous_close: float, day_count: int) -> bool:
        """Return whether the close of `row` is within `day_count` daily limits of `previous_close`."""
        symbols = [self._symbols[self._symbol_indices[row]]]
        symbol_indices = np.zeros(1, int)
        limits = get_daily_limits(symbols, symbol_indices, self._dates[[row]])
        ticks = get_tick_sizes(symbols, symbol_indices)
        if is_within_limit_prices(self._close[[row]], np.array([previous_close]), limits, ticks)[0]:
            return True
        daily_limit = limits[0] if np.isfinite(limits[0]) else _DEFAULT_DAILY_LIMIT
        return not is_beyond_limit(self._close[row] / previous_close, day_count * daily_limit)

    def _require_same_security(self, shared: slice) -> None:
        """Raise a conflict if neither prices nor returns match on most of the comparable shared dates."""
        is_comparable = self._comparison.is_comparable[shared]
        rows = self._overlap.new_rows[shared]
        is_long_overlap = is_comparable.sum() >= _MIN_DATES_FOR_LOOSE_TOLERANCE
        has_same_return = self._has_similar_return if is_long_overlap else self._has_equal_return
        mismatch_rows = rows[is_comparable & ~self._comparison.has_matching_prices[shared] & ~has_same_return[shared]]
        if len(mismatch_rows) <= is_comparable.sum() / 2:
            return
        row = mismatch_rows[-1]
        is_single_close = len(rows) == 1 and self._bars["open"][[row - 1, row]].isna().any()
        if is_single_close and self._is_reachable(row, self._close[row - 1], day_count=2):
            return
        reason = Message(
            "on {mismatch_count} of the {shared_count} dates that they share with the stored bars, they are another "
            "security's (closes {stored_close:g} stored and {new_close:g} new)",
            mismatch_count=len(mismatch_rows),
            shared_count=len(rows),
            stored_close=self._close[row - 1],
            new_close=self._close[row],
        )
        raise _SeriesConflictError(row, reason)

    def _require_continuity(self, start: int, end: int) -> None:
        """Check each boundary between stored and new bars in rows `start:end`, which have no shared date."""
        rows = start + np.flatnonzero(self._is_valid[start:end])
        for index in np.flatnonzero(np.diff(self._overlap.is_new[rows])):
            self._check_boundary(rows[index], rows[index + 1])

    def _check_boundary(self, previous_row: int, row: int) -> None:
        """Raise a conflict unless the bar of `row` could follow that of `previous_row` in one security's series."""
        previous_close = self._close[previous_row]
        previous_date = self._dates[previous_row]
        ratio = previous_close / self._pre_close[row]
        if abs(ratio - 1) < _CONTINUITY_TOLERANCE:
            return
        is_adjacent = self._dates[row] - previous_date <= MAX_ADJACENT_GAP
        is_split = is_adjacent and (np.abs(ratio / _COMMON_SPLIT_RATIOS - 1) < _CONTINUITY_TOLERANCE).any()
        is_next_weekday = np.busday_count(previous_date, self._dates[row]) <= 1
        has_raised_pre_close = is_next_weekday and ratio < 1  # no dividend or split does that
        day_count = 1 if is_next_weekday else 2
        if not is_split and (has_raised_pre_close or not self._is_reachable(row, previous_close, day_count)):
            reason = Message(
                "they share no date with the stored bars, and a close of {close:g} cannot follow one of "
                "{previous_close:g} on {previous_date}. They are another security's, on another price basis, or after "
                "a split; a file that overlaps by a few days would show which",
                close=self._close[row],
                previous_close=previous_close,
                previous_date=previous_date,
            )
            raise _SeriesConflictError(row, reason)
        if not is_next_weekday or np.isfinite(ratio):
            message = Message("Joined to the bar of {date} without a shared date for verification.", date=previous_date)
            self._record_issue(row, message)

    def _has_raw_prices(self, rows: np.ndarray, scale: float = 1) -> bool | None:
        """Return whether the latest closes of `rows`, times `scale`, match amount / volume; None if that is missing."""
        ratios = self._vwap_to_close[rows]
        ratios = ratios[ratios > 0][-_VWAP_SAMPLE_SIZE:]
        if not len(ratios):
            return None
        return bool(abs(np.log(np.median(ratios) / scale)) < _MAX_RAW_VWAP_LOG_DEVIATION)

    def _align_price_basis(self, shared: slice, end: int) -> None:
        """Scale the new bars of the shared dates to the stored basis, and later ones too unless they are unadjusted.

        `end` is the row after the symbol's last.
        """
        new_rows = self._overlap.new_rows[shared]
        stored_rows = self._overlap.old_rows[shared]
        adjustment_ratios = self._comparison.adjustment_ratio[shared]
        self._new_scale[new_rows] = 1 / adjustment_ratios
        last_ratio = adjustment_ratios[-1]
        if abs(last_ratio - 1) < _SAME_BASIS_TOLERANCE:
            return
        first_later_row = new_rows[-1] + 1
        later_rows = first_later_row + np.flatnonzero(self._overlap.is_new[first_later_row:end])
        is_later_raw = self._is_unadjusted or self._has_raw_prices(later_rows)
        is_stored_raw = self._has_raw_prices(stored_rows)
        # Forward adjustment only lowers earlier prices, and leaves the latest prices unadjusted.
        is_forward_adjusted = last_ratio < 1 and (is_later_raw is None or not is_stored_raw)
        if len(later_rows) and (is_later_raw or is_forward_adjusted):
            message = Message(
                "In the new bars, the previous day is at {ratio:.4g} times its stored price.", ratio=last_ratio
            )
            self._record_issue(later_rows[0], message)
            return
        if is_stored_raw and self._has_raw_prices(later_rows, 1 / last_ratio) is False:
            reason = Message("they are on another price basis, {ratio:.4g} times the stored one", ratio=last_ratio)
            raise _SeriesConflictError(later_rows[0], reason)
        self._new_scale[later_rows] = 1 / last_ratio
        message = Message(
            "The new bars are on another price basis, {ratio:.4g} times the stored one, which is kept.",
            ratio=last_ratio,
        )
        self._record_issue(new_rows[-1], join_messages([message, _REPLACE_HINT]))

    def _build_row_mask(self, shared_date_mask: np.ndarray) -> np.ndarray:
        """Convert a mask of shared dates to a mask of the rows of their new bars."""
        row_mask = np.zeros(len(self._bars), bool)
        row_mask[self._overlap.new_rows[shared_date_mask]] = True
        return row_mask

    def _describe_correction(self, row: int) -> str:
        return Message("Corrected: {difference}.", difference=self._describe_difference(row))

    def _describe_ignored_bar(self, row: int) -> str:
        return Message(
            "The stored bar is kept, because the new one is invalid: {difference}.",
            difference=self._describe_difference(row),
        )

    def _describe_difference(self, row: int) -> str:
        """Describe the first price in which the new bar at `row` differs from the stored bar."""
        columns = ["close", "open", "high", "low", "pre_close"]
        stored = self._bars[columns].iloc[row - 1]
        new = self._bars[columns].iloc[row] * self._new_scale[row]
        column = next((name for name in columns if not np.isclose(stored[name], new[name], equal_nan=True)), "close")
        return Message(
            "the {column} was stored as {stored:g}, and the new bar has {new:g}",
            column=column,
            stored=stored[column],
            new=new[column],
        )


@np.errstate(divide="ignore", invalid="ignore")
def reconcile_bars(
    stored_bars: pd.DataFrame, new_bars: pd.DataFrame, is_unadjusted: bool = False
) -> tuple[pd.DataFrame, list[DataIssue]]:
    """Return the union of both tables without the symbols whose new bars are rejected, and the data issues.

    `is_unadjusted` states that the new bars have traded prices, as a data provider's do.
    """
    if stored_bars.empty:
        return fill_pre_close(sort_bars(new_bars)), []
    return _Reconciler(stored_bars, new_bars, is_unadjusted).reconcile_series()
