"""Screening: clean the bars, choose the as-of date, and exclude the symbols that must not get a forecast.

Training, forecasting and serving all screen their bars here.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from morrow.components.domain.bars import (
    HALTED_NEXT_COLUMN,
    MEMBER_COLUMN,
    Day,
    filter_bars_by_date,
    get_dates,
    get_symbol_codes,
    get_symbol_offsets,
    get_symbols,
    sort_bars,
)
from morrow.components.domain.data_quality import DataIssue, ExcludedSymbol, Severity, sort_by_severity
from morrow.components.domain.errors import InvalidInputError
from morrow.components.domain.messages import Message, join_messages
from morrow.components.market.anomalies import AnomalyMasks, detect_anomalies
from morrow.components.market.cleaning import build_removal_issues, remove_anomalies

MIN_CROSS_SECTION_SIZE = 20  # symbols per day that a model needs for cross-sectional comparison
MAX_STALE_DAYS = 10  # a symbol whose last bar is older than this many trading days counts as no longer trading
MAX_INVALID_BAR_FRACTION = 0.1  # of a symbol's bars; above it, its other bars are unreliable too
MAX_MISSING_SYMBOL_FRACTION = 0.2  # of the symbols that traded on the previous day; above it, a day is incomplete
_TOLERATED_INVALID_BAR_COUNT = 5  # per symbol, however short its history
_MAX_MISSING_FRACTION_SINCE_COMPLETE_DAY = 0.5
_COVERAGE_WINDOW = np.timedelta64(60, "D")
_MAX_ISSUES_IN_ERROR = 3


@dataclass(frozen=True)
class SymbolCoverage:
    """The number of symbols that were expected to trade on a date, and how many of those have a valid bar."""

    date: Day
    expected_count: int
    present_count: int

    def is_incomplete(self, max_missing_fraction: float) -> bool:
        """Return whether too many symbols are missing. False if fewer than `MIN_CROSS_SECTION_SIZE` were expected."""
        return (
            self.expected_count >= MIN_CROSS_SECTION_SIZE
            and self.expected_count - self.present_count > max_missing_fraction * self.expected_count
        )


@dataclass(frozen=True)
class ScreenedBars:
    """The result of screening."""

    bars: pd.DataFrame  # cleaned, through the as-of date
    issues: list[DataIssue]
    excluded_symbols: list[ExcludedSymbol]  # symbols that must not get a forecast
    latest_coverage: SymbolCoverage | None  # of the latest date, which is the as-of date only if it is complete
    peer_bars: pd.DataFrame | None = None  # cleaned, through the same date

    @property
    def as_of(self) -> Day:
        """The last date of `bars`."""
        return get_dates(self.bars).max()

    def require_bars(self, earlier_issues: list[DataIssue]) -> None:
        """Raise an error if no bar is left. It quotes the most severe data issues, including `earlier_issues`."""
        if not self.bars.empty:
            return
        unique_issues = list(dict.fromkeys(earlier_issues + self.issues))
        reasons = join_messages(map(str, sort_by_severity(unique_issues)[:_MAX_ISSUES_IN_ERROR]))
        hint = Message("Check --since and --until.")
        raise InvalidInputError(Message("There are no usable bars. {reasons}", reasons=reasons or hint))


class _RecentCoverage(NamedTuple):
    latest: SymbolCoverage
    incomplete: list[SymbolCoverage]  # the consecutive incomplete dates at the end of the bars, oldest first


def find_unreliable_symbols(bars: pd.DataFrame, anomalies: AnomalyMasks) -> np.ndarray:
    """Return for each symbol whether too many of its bars are invalid or close beyond the price limit."""
    is_invalid = anomalies.is_invalid | anomalies.is_close_beyond_limit
    invalid_counts = np.bincount(get_symbol_codes(bars)[is_invalid], minlength=len(get_symbols(bars)))
    return invalid_counts > np.maximum(
        _TOLERATED_INVALID_BAR_COUNT, MAX_INVALID_BAR_FRACTION * np.diff(get_symbol_offsets(bars))
    )


def _measure_recent_coverage(bars: pd.DataFrame, is_valid: np.ndarray) -> _RecentCoverage:
    """Compare the symbols of each recent date with those of earlier dates. Only rows with `is_valid` count."""
    dates = get_dates(bars)
    rows = np.flatnonzero(is_valid & (dates >= dates[is_valid].max() - _COVERAGE_WINDOW))
    recent_dates, date_indices = np.unique(dates[rows], return_inverse=True)
    symbol_indices = get_symbol_codes(bars)[rows]
    has_bar = np.zeros((len(recent_dates), len(get_symbols(bars))), bool)
    has_bar[date_indices, symbol_indices] = True
    is_expected_next = has_bar.copy()
    if HALTED_NEXT_COLUMN in bars:
        is_expected_next[date_indices, symbol_indices] = bars[HALTED_NEXT_COLUMN].to_numpy()[rows] != 1
    if MEMBER_COLUMN in bars:
        is_expected_next[date_indices, symbol_indices] &= bars[MEMBER_COLUMN].to_numpy()[rows]

    def measure_coverage(date_index: int, baseline_index: int) -> SymbolCoverage:
        is_expected = is_expected_next[baseline_index]
        present_count = int((is_expected & has_bar[date_index]).sum())
        return SymbolCoverage(recent_dates[date_index], int(is_expected.sum()), present_count)

    incomplete: list[SymbolCoverage] = []
    for date_index in range(1, len(recent_dates)):
        since_previous = measure_coverage(date_index, date_index - 1)
        # A date that repeats the few symbols of an incomplete date looks complete, so it is also compared with the
        # last complete date.
        since_complete = measure_coverage(date_index, date_index - 1 - len(incomplete))
        if since_previous.is_incomplete(MAX_MISSING_SYMBOL_FRACTION):
            incomplete.append(since_previous)
        elif len(incomplete) < MAX_STALE_DAYS and since_complete.is_incomplete(
            _MAX_MISSING_FRACTION_SINCE_COMPLETE_DAY
        ):
            incomplete.append(since_complete)
        else:
            incomplete = []
    last_index = len(recent_dates) - 1
    latest = incomplete[-1] if incomplete else measure_coverage(last_index, max(0, last_index - 1))
    return _RecentCoverage(latest, incomplete)


def _exclude_invalid_latest_bars(
    bars: pd.DataFrame, anomalies: AnomalyMasks, issues: list[DataIssue], first_incomplete_date: Day | None
) -> list[ExcludedSymbol]:
    """Return the symbols whose latest bar before `first_incomplete_date` is invalid or unconfirmed.

    A forecast from the previous bar would be for a date that has already passed.
    """
    dates = get_dates(bars)
    symbol_indices = get_symbol_codes(bars)
    symbols = get_symbols(bars)
    is_considered = ~anomalies.is_non_trading_day
    if first_incomplete_date is not None:
        is_considered &= dates < first_incomplete_date
    rows = np.flatnonzero(is_considered)
    latest_rows = rows[np.diff(symbol_indices[rows], append=-1) != 0]
    message_by_bar = {(issue.symbol, issue.date): issue.message for issue in issues}
    excluded_symbols = []
    for row in latest_rows[(anomalies.is_invalid | anomalies.is_unconfirmed)[latest_rows]]:
        symbol = symbols[symbol_indices[row]]
        date = str(dates[row])
        sentences = [
            Message("Its latest bar, of {date}, failed validation.", date=date),
            message_by_bar.get((symbol, date)),
            Message("Correct it, or wait for the next bar."),
        ]
        excluded_symbols.append(ExcludedSymbol(symbol, join_messages(sentences)))
    return excluded_symbols


def _build_incomplete_date_issue(coverage: SymbolCoverage) -> DataIssue:
    message = Message(
        "The day is incomplete: only {present_count} of the {expected_count} expected symbols have a usable bar, so it "
        "is not the as-of date.",
        present_count=coverage.present_count,
        expected_count=coverage.expected_count,
    )
    return DataIssue("", str(coverage.date), message, Severity.INCOMPLETE)


def screen_bars(bars: pd.DataFrame, anomalies: AnomalyMasks | None = None) -> ScreenedBars:
    """Clean `bars`, truncate them to the last complete date, and drop the unreliable symbols.

    `bars` has one completed bar per symbol and date. Pass `anomalies` if they have already been detected.
    """
    anomalies = anomalies or detect_anomalies(bars)
    issues = build_removal_issues(bars, anomalies)
    is_unreliable = find_unreliable_symbols(bars, anomalies)
    unreliable_symbols = np.array(get_symbols(bars), object)[is_unreliable].tolist()
    reason = Message(
        "More than {fraction:.0%} of its bars are invalid. `morrow check` lists them.",
        fraction=MAX_INVALID_BAR_FRACTION,
    )
    excluded_symbols = [ExcludedSymbol(symbol, reason) for symbol in unreliable_symbols]
    issues += [DataIssue(symbol, None, reason) for symbol in unreliable_symbols]
    is_valid = ~anomalies.is_dropped & ~anomalies.is_unconfirmed & ~is_unreliable[get_symbol_codes(bars)]
    if not is_valid.any():
        return ScreenedBars(sort_bars(bars.iloc[:0]), issues, excluded_symbols, None)

    coverage = _measure_recent_coverage(bars, is_valid)
    first_incomplete_date = coverage.incomplete[0].date if coverage.incomplete else None
    as_of = first_incomplete_date - np.timedelta64(1, "D") if first_incomplete_date else coverage.latest.date
    for excluded in _exclude_invalid_latest_bars(bars, anomalies, issues, first_incomplete_date):
        if excluded.symbol not in unreliable_symbols:
            excluded_symbols.append(excluded)
    issues += map(_build_incomplete_date_issue, coverage.incomplete)
    cleaned_bars = filter_bars_by_date(remove_anomalies(bars, anomalies), until=as_of)
    if unreliable_symbols:
        cleaned_bars = sort_bars(cleaned_bars[~cleaned_bars["symbol"].isin(unreliable_symbols)])
    return ScreenedBars(cleaned_bars, issues, excluded_symbols, coverage.latest)
