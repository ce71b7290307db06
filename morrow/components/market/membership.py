"""Point-in-time membership of a universe, such as the constituents of an index."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from morrow.components.domain.bars import MEMBER_COLUMN, get_dates, get_symbol_offsets, get_symbols

# The indices whose constituents make up each named universe.
UNIVERSE_INDEX_SYMBOLS = {"csi300": ["000300.SH"], "csi500": ["000905.SH"], "csi800": ["000300.SH", "000905.SH"]}
OPEN_END_DATE = "9999-12-31"  # the end date of a membership that has not ended
_OPEN_START_DATE = "1900-01-01"


class MembershipInterval(NamedTuple):
    """A period in which `symbol` is a member. Both dates are inclusive, and formatted as YYYY-MM-DD."""

    symbol: str
    start: str
    end: str


@dataclass(frozen=True)
class UniverseMembership:
    """The membership intervals of all symbols of a universe. A symbol may have several."""

    intervals: list[MembershipInterval]

    @classmethod
    def from_constituent_lists(cls, symbols_by_date: dict[str, list[str]]) -> "UniverseMembership":
        """Convert dated constituent lists. Each applies from its date until the next list, which avoids look-ahead."""
        intervals = []
        start_dates: dict[str, str] = {}
        for date in sorted(symbols_by_date):
            previous_date = str(np.datetime64(date) - np.timedelta64(1, "D"))
            constituents = set(symbols_by_date[date])
            for symbol in start_dates.keys() - constituents:
                intervals.append(MembershipInterval(symbol, start_dates.pop(symbol), previous_date))
            start_dates |= dict.fromkeys(constituents - start_dates.keys(), date)
        intervals += [
            MembershipInterval(symbol, start_date, OPEN_END_DATE) for symbol, start_date in start_dates.items()
        ]
        return cls(sorted(intervals))

    @classmethod
    def from_fixed_symbols(cls, symbols: list[str]) -> "UniverseMembership":
        """Return a universe of which each of `symbols` is a member on every date."""
        return cls([MembershipInterval(symbol, _OPEN_START_DATE, OPEN_END_DATE) for symbol in symbols])

    def select_symbols(self, symbols: list[str]) -> "UniverseMembership":
        """Return the intervals of `symbols` only."""
        selected_symbols = set(symbols)
        return UniverseMembership([interval for interval in self.intervals if interval.symbol in selected_symbols])

    def select_date_range(self, first_date: object = None, last_date: object = None) -> "UniverseMembership":
        """Return the intervals that overlap the inclusive date range, uncut. None leaves that end of the range open."""
        start = str(first_date or "")
        end = str(last_date or OPEN_END_DATE)
        return UniverseMembership(
            [interval for interval in self.intervals if interval.end >= start and interval.start <= end]
        )

    @property
    def symbols(self) -> list[str]:
        """The sorted symbols that are a member on any date."""
        return sorted({interval.symbol for interval in self.intervals})

    def add_member_column(self, bars: pd.DataFrame) -> pd.DataFrame:
        """Return `bars` with a boolean column that says whether the symbol is a member on the bar's date."""
        dates = get_dates(bars)
        offsets = get_symbol_offsets(bars)
        rows_by_symbol = dict(zip(get_symbols(bars), map(slice, offsets, offsets[1:])))
        is_member = np.zeros(len(bars), bool)
        for interval in self.intervals:
            if interval.symbol in rows_by_symbol:
                rows = rows_by_symbol[interval.symbol]
                has_started = dates[rows] >= np.datetime64(interval.start)
                is_member[rows] |= has_started & (dates[rows] <= np.datetime64(interval.end))
        return bars.assign(**{MEMBER_COLUMN: is_member})
