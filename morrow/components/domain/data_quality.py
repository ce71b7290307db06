"""Data-quality records: check results, issues with bars, and symbols that get no forecast."""

from collections.abc import Callable
from enum import StrEnum
from typing import NamedTuple

import numpy as np
import pandas as pd

from morrow.components.domain.bars import get_dates, get_symbol_codes, get_symbols
from morrow.components.domain.messages import Message, join_messages


class CheckResult(NamedTuple):
    """The result of one expectation. The field names are JSON keys.

    Attributes:
        check: A description of what is expected.
        unexpected: The number of rows that violate the expectation.
        required: Whether a failure stops the run. Other failures are only reported.
    """

    suite: str
    check: str
    success: bool
    unexpected: int
    required: bool


_MAX_ISSUES_PER_SYMBOL = 100  # for each rule
_LATEST_SORT_KEY = "9"  # sorts after every ISO date


class Severity(StrEnum):
    """The severity of a data issue, in decreasing order. The values appear in JSON output."""

    REJECTED = "refused"  # the symbol, or all of its bars from one source, was rejected
    INCOMPLETE = "unfinished"  # the bar or the trading day is not complete yet
    DROPPED = "set aside"  # the bar was dropped
    CHANGED = "changed"  # a value was changed, in the store or before it was stored
    MISSING_VALUE = "unknown"  # the bar is used without one of its values
    INFO = "remark"


class DataIssue(NamedTuple):
    """An issue with a symbol's data, or with its bar of `date` (YYYY-MM-DD). The field names are JSON keys."""

    symbol: str
    date: str | None
    message: str
    kind: Severity = Severity.REJECTED

    def __str__(self) -> str:
        """Return `symbol date: message` as a translatable `Message`."""
        location = " ".join(filter(None, [self.symbol, self.date]))
        return join_messages([location, self.message], ": ")


class ExcludedSymbol(NamedTuple):
    """A symbol that gets no forecast. The field names are JSON keys."""

    symbol: str
    reason: str


def sort_by_severity(issues: list[DataIssue]) -> list[DataIssue]:
    """Sort by decreasing severity. Within a severity, undated issues come first, then the most recent."""
    severity_ranks = {severity: rank for rank, severity in enumerate(Severity)}
    newest_first = sorted(issues, key=lambda issue: issue.date or _LATEST_SORT_KEY, reverse=True)
    return sorted(newest_first, key=lambda issue: severity_ranks[issue.kind])


def build_row_issues(
    bars: pd.DataFrame, is_flagged: np.ndarray, severity: Severity, describe: Callable[[int], str]
) -> list[DataIssue]:
    """Return an issue for each row where `is_flagged`, with the message `describe(row_index)`.

    Only the latest 100 rows of each symbol are listed. The earliest of them states how many were omitted.
    """
    rows = np.flatnonzero(is_flagged)
    if not len(rows):
        return []
    symbol_codes = get_symbol_codes(bars)[rows]
    dates = get_dates(bars)[rows]
    symbols = get_symbols(bars)
    later_counts = np.searchsorted(symbol_codes, symbol_codes, "right") - np.arange(len(rows)) - 1
    earlier_counts = np.arange(len(rows)) - np.searchsorted(symbol_codes, symbol_codes)
    issues = []
    for index in np.flatnonzero(later_counts < _MAX_ISSUES_PER_SYMBOL):
        message = describe(rows[index])
        if later_counts[index] == _MAX_ISSUES_PER_SYMBOL - 1 and earlier_counts[index]:
            omission_note = Message("The same holds for {count} earlier bars.", count=earlier_counts[index])
            message = join_messages([message, omission_note])
        issues.append(DataIssue(symbols[symbol_codes[index]], str(dates[index]), message, severity))
    return issues
