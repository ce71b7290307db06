"""Point-in-time industry classification."""

import zlib
from dataclasses import dataclass

import numpy as np
import pandas as pd

from morrow.components.domain.bars import INDUSTRY_COLUMN, get_dates, get_symbol_offsets, get_symbols

UNDATED_START_DATE = "1900-01-01"  # the start date of an industry that has none, as in a user's file


@dataclass(frozen=True)
class IndustryClassification:
    """`history[symbol][date]` is the industry that was known from `date` (YYYY-MM-DD) on."""

    history: dict[str, dict[str, str]]

    def select_symbols(self, symbols: list[str]) -> "IndustryClassification":
        """Return the classification of `symbols` only."""
        return IndustryClassification({symbol: self.history[symbol] for symbol in symbols if symbol in self.history})

    def add_industry_column(self, bars: pd.DataFrame) -> pd.DataFrame:
        """Return `bars` with an industry column: the CRC-32 of the industry's name, or 0 where it is unknown.

        The column is omitted if no bar has an industry.
        """
        dates = get_dates(bars)
        offsets = get_symbol_offsets(bars)
        industry_codes = np.zeros(len(bars), np.uint32)
        for symbol, start, end in zip(get_symbols(bars), offsets, offsets[1:]):
            for start_date, industry in sorted(self.history.get(symbol, {}).items()):
                first_row = start + np.searchsorted(dates[start:end], np.datetime64(start_date))
                industry_codes[first_row:end] = zlib.crc32(industry.encode())
        return bars.assign(**{INDUSTRY_COLUMN: industry_codes}) if industry_codes.any() else bars
