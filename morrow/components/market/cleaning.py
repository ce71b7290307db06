"""Removal of invalid bars and values, and the data issues that report each removal."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from morrow.components.domain.bars import (
    PRICE_COLUMNS,
    UNCONFIRMED_COLUMN,
    compute_row_keys,
    get_first_row_mask,
    get_symbol_codes,
    get_symbol_offsets,
    sort_bars,
)
from morrow.components.domain.data_quality import DataIssue, Severity, build_row_issues
from morrow.components.domain.messages import Message
from morrow.components.market.anomalies import AnomalyMasks, detect_anomalies, mask_invalid_pre_close


def drop_duplicate_bars(bars: pd.DataFrame) -> tuple[pd.DataFrame, list[DataIssue]]:
    """Drop repeated rows, and reject every symbol that has two different bars for one date."""
    duplicate_rows = np.flatnonzero(np.diff(compute_row_keys(bars)) == 0) + 1
    if not len(duplicate_rows):
        return bars, []
    values = bars[["close", "open", "high", "low", "volume"]]
    is_different = ~np.isclose(values.iloc[duplicate_rows], values.iloc[duplicate_rows - 1], rtol=1e-9, equal_nan=True)
    conflict_rows = duplicate_rows[is_different.any(axis=1)]
    symbol_indices = get_symbol_codes(bars)
    rejected_indices, first_conflicts = np.unique(symbol_indices[conflict_rows], return_index=True)

    def describe_conflict(row: int) -> str:
        column = values.iloc[:, is_different[np.searchsorted(duplicate_rows, row)].argmax()]
        return Message(
            "Two different bars for this date ({column} {first:.10g} and {second:.10g}), so the symbol is rejected as "
            "ambiguous. Remove the duplicate; if these are intraday bars, export daily bars.",
            column=column.name,
            first=column.iloc[row - 1],
            second=column.iloc[row],
        )

    is_reported = np.isin(np.arange(len(bars)), conflict_rows[first_conflicts])
    issues = build_row_issues(bars, is_reported, Severity.REJECTED, describe_conflict)
    is_retained = ~np.isin(symbol_indices, rejected_indices)
    is_retained[duplicate_rows] = False
    return sort_bars(bars[is_retained]), issues


def remove_anomalies(bars: pd.DataFrame, anomalies: AnomalyMasks) -> pd.DataFrame:
    """Drop the invalid bars, replace invalid values with NaN, and add the column that flags unconfirmed closes."""
    is_dropped = anomalies.is_dropped
    columns = {"pre_close": np.where(anomalies.is_close_beyond_limit, np.nan, mask_invalid_pre_close(bars, is_dropped))}
    if anomalies.is_range_beyond_limit.any():
        columns |= {name: bars[name].mask(anomalies.is_range_beyond_limit) for name in ("open", "high", "low")}
    bars = bars.assign(**columns, **{UNCONFIRMED_COLUMN: anomalies.is_unconfirmed})
    return sort_bars(bars[~is_dropped]) if is_dropped.any() else bars


@dataclass(frozen=True)
class _AnomalyDescriber:
    """Builds the message for each type of anomaly, given the row of `bars` that has it."""

    bars: pd.DataFrame
    anomalies: AnomalyMasks

    @cached_property
    def _columns(self) -> dict[str, np.ndarray]:
        return {name: self.bars[name].to_numpy() for name in (*PRICE_COLUMNS, "pre_close", "volume", "amount")}

    def _get_values(self, row: int, *names: str) -> dict[str, float]:
        return {name: self._columns[name][row] for name in names}

    def _format_prices(self, row: int) -> str:
        return Message(
            "open {open:g}, high {high:g}, low {low:g}, close {close:g}", **self._get_values(row, *PRICE_COLUMNS)
        )

    def _describe_invalid_value(self, row: int) -> str:
        if self.anomalies.has_no_close[row]:
            return Message("the close is missing or not a number")
        if self.anomalies.has_nonpositive_price[row]:
            return Message("a price is zero or negative")
        if not self.anomalies.is_outside_high_low[row]:
            return Message(
                "a value is negative or infinite, with volume {volume:g} and amount {amount:g}",
                **self._get_values(row, "volume", "amount"),
            )
        if self._columns["high"][row] < self._columns["low"][row]:
            return Message("the high is below the low")
        return Message("the open or close lies outside high and low")

    def describe_negative_prefix(self, row: int) -> str:
        first_row = get_symbol_offsets(self.bars)[get_symbol_codes(self.bars)[row]]
        return Message(
            "Prices are negative up to this date (low {low:g}), as after adjustment by subtraction. {count} bars are "
            "dropped, and the series is used from the next day. Later returns are overstated too: export unadjusted "
            "bars, or bars adjusted by ratio.",
            low=np.fmin(self._columns["low"][row], self._columns["close"][row]),
            count=row + 1 - first_row,
        )

    def describe_invalid_bar(self, row: int) -> str:
        return Message(
            "Dropped: {reason} ({prices}). Probably an error in the source.",
            reason=self._describe_invalid_value(row),
            prices=self._format_prices(row),
        )

    def describe_non_trading_day(self, row: int) -> str:
        return Message(
            "Dropped: not a trading day, yet it has a close of {close:g}. Probably filled in or misdated.",
            close=self._columns["close"][row],
        )

    def describe_close_beyond_limit(self, row: int) -> str:
        prices = self._get_values(row, "pre_close", "close")
        return Message(
            "A move of {move:+.1%} ({pre_close:g} to {close:g}) is beyond the day's limit, so its return is unknown. "
            "Probably a bad tick, a relisting, or a split for which the prices are not adjusted.",
            move=prices["close"] / prices["pre_close"] - 1,
            **prices,
        )

    def describe_scale_jump(self, row: int) -> str:
        return Message(
            "All prices of this bar are on a far higher basis than the previous bar's (close {previous_close:g} to "
            "{close:g}).",
            previous_close=self._columns["close"][row - 1],
            close=self._columns["close"][row],
        )

    def describe_range_beyond_limit(self, row: int) -> str:
        return Message(
            "Only the close is used: another price is beyond the day's limit from {pre_close:g} ({prices}).",
            pre_close=self._columns["pre_close"][row],
            prices=self._format_prices(row),
        )

    def describe_unit_change(self, row: int) -> str:
        return Message(
            "Kept: the ratio of volume {volume:g} and amount {amount:g} to the price differs from the previous day's. "
            "Probably a change of units.",
            **self._get_values(row, "volume", "amount"),
        )

    def describe_gap(self, row: int) -> str:
        return Message(
            "Kept: it follows a {days_missed}-day gap in trading. A halt, or missing rows.",
            days_missed=self.anomalies.missed_day_count[row],
        )


def build_removal_issues(bars: pd.DataFrame, anomalies: AnomalyMasks) -> list[DataIssue]:
    """Return a data issue for each bar or value that `remove_anomalies` removes or flags."""
    describer = _AnomalyDescriber(bars, anomalies)
    is_prefix_end = anomalies.is_in_negative_prefix & ~np.roll(
        anomalies.is_in_negative_prefix & ~get_first_row_mask(bars), -1
    )
    is_non_trading_day = anomalies.is_non_trading_day & ~anomalies.is_in_negative_prefix
    is_scale_jump = anomalies.is_unconfirmed & ~anomalies.is_close_beyond_limit
    return [
        *build_row_issues(bars, is_prefix_end, Severity.DROPPED, describer.describe_negative_prefix),
        *build_row_issues(bars, anomalies.is_invalid, Severity.DROPPED, describer.describe_invalid_bar),
        *build_row_issues(bars, is_non_trading_day, Severity.DROPPED, describer.describe_non_trading_day),
        *build_row_issues(
            bars, anomalies.is_close_beyond_limit, Severity.MISSING_VALUE, describer.describe_close_beyond_limit
        ),
        *build_row_issues(bars, is_scale_jump, Severity.MISSING_VALUE, describer.describe_scale_jump),
        *build_row_issues(
            bars, anomalies.is_range_beyond_limit, Severity.MISSING_VALUE, describer.describe_range_beyond_limit
        ),
    ]


def build_remark_issues(bars: pd.DataFrame, anomalies: AnomalyMasks) -> list[DataIssue]:
    """Return a data issue for each anomaly that may be valid, and is not removed: unit changes and gaps."""
    describer = _AnomalyDescriber(bars, anomalies)
    return [
        *build_row_issues(bars, anomalies.has_unit_change, Severity.INFO, describer.describe_unit_change),
        *build_row_issues(bars, anomalies.missed_day_count > 0, Severity.INFO, describer.describe_gap),
    ]


def clean(bars: pd.DataFrame) -> tuple[pd.DataFrame, list[DataIssue]]:
    """Return the valid bars, and the data issues that report what was removed."""
    bars, duplicate_issues = drop_duplicate_bars(bars)
    anomalies = detect_anomalies(bars)
    return remove_anomalies(bars, anomalies), duplicate_issues + build_removal_issues(bars, anomalies)
