"""Merging of bars that were saved at different times, and perhaps adjusted to different dates, without false returns.

A bar's price basis is the adjustment factor by which its prices differ from the traded prices.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from morrow.components.domain.bars import (
    HALTED_NEXT_COLUMN,
    NUMERIC_COLUMNS,
    PRICE_COLUMNS,
    compute_row_keys,
    concat_bars,
    get_dates,
    get_exogenous_columns,
    get_first_row_mask,
    get_symbol_codes,
    get_symbols,
    sort_bars,
)
from morrow.components.domain.data_quality import DataIssue, Severity, build_row_issues
from morrow.components.domain.messages import Message
from morrow.components.market.anomalies import has_invalid_values

MAX_ADJACENT_GAP = np.timedelta64(12, "D")  # between consecutive trading days: the Spring Festival and its weekends
_ADJUSTABLE_COLUMNS = [*PRICE_COLUMNS, "pre_close"]
_RETURN_TOLERANCE = 0.005
_PRICE_ROUNDING_ERROR = 0.02  # in currency units; bounds the effect of rounded prices on two returns


class ValuePair(NamedTuple):
    """The old and the new value on each shared date."""

    old: np.ndarray
    new: np.ndarray


@dataclass(frozen=True)
class BarOverlap:
    """Old and new bars in one sorted table. `is_new` has one value per row.

    `old_rows` and `new_rows` index the two bars of each shared date, which is a symbol and date that both inputs have.
    Unless stated otherwise, methods take and return one value per shared date.
    """

    bars: pd.DataFrame
    is_new: np.ndarray
    old_rows: np.ndarray
    new_rows: np.ndarray

    @classmethod
    def from_bars(cls, old_bars: pd.DataFrame, new_bars: pd.DataFrame) -> "BarOverlap":
        """Concatenate two tables, each with one bar per symbol and date, and find their shared dates."""
        bars = concat_bars([old_bars.assign(is_new=False), new_bars.assign(is_new=True)])
        is_new = bars.pop("is_new").to_numpy(bool)
        new_rows = np.flatnonzero(np.diff(compute_row_keys(bars)) == 0) + 1
        return cls(bars, is_new, new_rows - 1, new_rows)

    def get_values(self, column: str) -> ValuePair:
        """Return the old and new values of `column`."""
        values = self.bars[column].to_numpy()
        return ValuePair(values[self.old_rows], values[self.new_rows])

    def is_equal(self, column: str) -> np.ndarray:
        """Return whether the old and new values of `column` are equal. False if either is NaN."""
        return np.isclose(*self.get_values(column), rtol=1e-6, atol=0)

    @property
    def gross_returns(self) -> np.ndarray:
        """`close / pre_close`, for each row of `bars`."""
        return (self.bars["close"] / self.bars["pre_close"]).to_numpy()

    @property
    def has_both_returns(self) -> np.ndarray:
        """Whether the old and the new bar both have a finite return."""
        gross_returns = self.gross_returns
        return np.isfinite(gross_returns[self.new_rows] + gross_returns[self.old_rows])

    @property
    def is_old_pre_close_preferred(self) -> np.ndarray:
        """Whether the closes are equal and only the old bar states its pre_close.

        An implied pre_close is less reliable, because it makes an ex-dividend day look like a loss.
        """
        is_implied = self.get_values("implied")
        return is_implied.new & ~is_implied.old & self.is_equal("close")

    def has_different_returns(self, tolerance: float = _RETURN_TOLERANCE) -> np.ndarray:
        """Return whether the returns differ by more than `tolerance` plus rounding. False if either is unknown."""
        rounding_error = _PRICE_ROUNDING_ERROR / np.abs(np.fmin(*self.get_values("close")))
        gross_returns = self.gross_returns
        return np.abs(gross_returns[self.new_rows] - gross_returns[self.old_rows]) > tolerance + rounding_error

    def merge_rows(
        self, is_new_selected: np.ndarray, is_corrected: np.ndarray, new_scale: np.ndarray | float = 1
    ) -> pd.DataFrame:
        """Return one bar per symbol and date. The selected bar's missing values are filled from the other bar.

        New prices are first multiplied by `new_scale`, a scalar or one value per row of `bars`. `is_corrected` is true
        where the two closes differ because one is wrong, and not because of their price basis.
        """
        bars = self.bars
        columns = [
            name for name in (*NUMERIC_COLUMNS, *get_exogenous_columns(bars), HALTED_NEXT_COLUMN) if name in bars
        ]
        values = {name: bars[name].to_numpy(float, copy=True) for name in columns}
        for name in _ADJUSTABLE_COLUMNS:
            values[name] *= np.where(self.is_new, new_scale, 1)
        values["pre_close"][self.new_rows[self.is_old_pre_close_preferred & is_new_selected]] = np.nan

        selected_rows = np.where(is_new_selected, self.new_rows, self.old_rows)
        dropped_rows = np.where(is_new_selected, self.old_rows, self.new_rows)
        is_implied = bars["implied"].to_numpy(bool, copy=True)
        has_no_pre_close = np.isnan(values["pre_close"][selected_rows])
        is_implied[selected_rows] = np.where(has_no_pre_close, is_implied[dropped_rows], is_implied[selected_rows])
        _fill_missing_values(values, selected_rows, dropped_rows, is_corrected)

        # An implied pre_close is a copy of the previous close, so it must follow a correction of that close.
        has_next_row = is_corrected & (self.new_rows + 1 < len(bars))
        corrected_rows = selected_rows[has_next_row]
        next_rows = self.new_rows[has_next_row] + 1
        is_stale = is_implied[next_rows] & (get_symbol_codes(bars)[next_rows] == get_symbol_codes(bars)[corrected_rows])
        values["pre_close"][next_rows[is_stale]] = values["close"][corrected_rows[is_stale]]

        is_retained = np.ones(len(bars), bool)
        is_retained[dropped_rows] = False
        return sort_bars(bars.assign(**values, implied=is_implied)[is_retained])


def _fill_missing_values(
    values: dict[str, np.ndarray], target_rows: np.ndarray, source_rows: np.ndarray, is_corrected: np.ndarray
) -> None:
    """Replace NaN in `target_rows`, in place, with the values in `source_rows` converted to the target's price basis.

    Where `is_corrected`, the open, high and low are not copied, and the pre_close is copied unconverted.
    """
    adjustment_ratio = values["close"][target_rows] / values["close"][source_rows]
    multipliers = dict.fromkeys(PRICE_COLUMNS, np.where(is_corrected, np.nan, adjustment_ratio))
    multipliers["pre_close"] = np.where(is_corrected, 1, adjustment_ratio)
    for name, column in values.items():
        fill_values = column[source_rows] * multipliers.get(name, 1)
        column[target_rows] = np.where(np.isnan(column[target_rows]), fill_values, column[target_rows])


def fill_pre_close(bars: pd.DataFrame) -> pd.DataFrame:
    """Set each missing pre_close, in place, to the previous close if that is at most `MAX_ADJACENT_GAP` earlier.

    If the resulting return is beyond the price limit, cleaning detects it.
    """
    close = bars["close"].to_numpy()
    dates = get_dates(bars)
    rows = np.flatnonzero(bars["pre_close"].isna().to_numpy() & ~get_first_row_mask(bars))
    rows = rows[dates[rows] - dates[rows - 1] <= MAX_ADJACENT_GAP]
    bars.loc[rows, "pre_close"] = close[rows - 1]
    bars.loc[rows, "implied"] = True
    return bars


@np.errstate(divide="ignore", invalid="ignore")
def merge_bars(earlier_bars: pd.DataFrame, later_bars: pd.DataFrame) -> tuple[pd.DataFrame, list[DataIssue]]:
    """Merge the bars of two files that are read together.

    Neither file has priority, so a symbol is rejected if its returns differ on a shared date.
    """
    overlap = BarOverlap.from_bars(earlier_bars, later_bars)
    bars = overlap.bars
    gross_returns = overlap.gross_returns
    conflict_rows = overlap.new_rows[overlap.has_different_returns() & ~overlap.is_old_pre_close_preferred]
    rejected_indices, first_conflicts, conflict_counts = np.unique(
        get_symbol_codes(bars)[conflict_rows], return_index=True, return_counts=True
    )
    reported_rows = conflict_rows[first_conflicts]
    conflict_count_by_row = dict(zip(reported_rows, conflict_counts))

    def describe_conflict(row: int) -> str:
        return Message(
            "Two different bars for this date (returns {first:+.2%} and {second:+.2%}) and {count} more, so the symbol "
            "is rejected as ambiguous. If they are different securities, give each its own symbol or workspace.",
            first=gross_returns[row - 1] - 1,
            second=gross_returns[row] - 1,
            count=conflict_count_by_row[row] - 1,
        )

    issues = build_row_issues(bars, np.isin(np.arange(len(bars)), reported_rows), Severity.REJECTED, describe_conflict)
    is_invalid = has_invalid_values(bars)
    merged_bars = overlap.merge_rows(
        is_new_selected=~is_invalid[overlap.new_rows] | is_invalid[overlap.old_rows],
        is_corrected=is_invalid[overlap.new_rows] | is_invalid[overlap.old_rows],
    )
    rejected_symbols = np.array(get_symbols(bars))[rejected_indices]
    return fill_pre_close(sort_bars(merged_bars[~merged_bars["symbol"].isin(rejected_symbols)])), issues
