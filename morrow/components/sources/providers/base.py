"""The interface of a market data provider."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from morrow.components.domain.bars import Day, create_empty_bars
from morrow.components.domain.data_quality import DataIssue
from morrow.components.domain.errors import InvalidInputError, MorrowError
from morrow.components.domain.messages import Message
from morrow.components.market.securities import Securities
from morrow.components.market.symbols import InstrumentType
from morrow.components.sources.readers.bar_parser import parse_bar_table
from morrow.components.sources.readers.table import convert_frame_to_table

# The exogenous columns that a provider can supply, under Baostock's names.
PROVIDER_EXOGENOUS_COLUMNS = ("turn", "isst", "pettm", "pbmrq", "psttm", "pcfncfttm")


class UnsupportedDataError(InvalidInputError):
    """The provider or the account does not offer the requested data. Another provider may."""


class IndustryRecord(NamedTuple):
    """A stock's industry, and the ISO date from which the classification is known."""

    symbol: str
    known_from: str
    name: str


class DataProvider(ABC):
    """A vendor API. A method returns a complete result or raises an error.

    Responses with bars keep the vendor's column names and have an added `symbol` column.
    """

    name: str
    max_rows_per_request: int
    cross_section_instruments: tuple[InstrumentType, ...]  # the instrument types that `fetch_cross_section` supports

    @abstractmethod
    def fetch_history(self, symbol: str, start: Day, end: Day, exogenous_columns: Sequence[str]) -> pd.DataFrame:
        """Return the unadjusted daily rows of `symbol` from `start` through `end`."""

    @abstractmethod
    def fetch_cross_section(
        self, instrument: InstrumentType, date: Day, symbols: Sequence[str], exogenous_columns: Sequence[str]
    ) -> pd.DataFrame:
        """Return the rows of `date`. They include every one of `symbols` that the provider has on that date."""

    @abstractmethod
    def get_exogenous_columns(self, requested_columns: Sequence[str]) -> Sequence[str]:
        """Return the exogenous columns that the provider's bars have when `requested_columns` are requested."""

    @abstractmethod
    def fetch_securities(self) -> Securities:
        """Return all securities, including delisted ones, whose omission would cause survivorship bias."""

    @abstractmethod
    def fetch_industries(self, today: Day) -> list[IndustryRecord]:
        """Return each stock's current industry. `today` is the date of a record for which the provider gives none."""

    @abstractmethod
    def fetch_index_members(self, index: str, date: Day) -> list[str]:
        """Return the sorted constituents of `index` on `date`; empty if the provider has no list for that date."""

    @abstractmethod
    def is_market_closed(self, date: Day) -> bool:
        """Return whether the provider's trading calendar marks `date` as closed; False if it is unavailable."""

    @abstractmethod
    def fetch_st_flags(self, keys: pd.DataFrame) -> np.ndarray:
        """Return, per row of `keys` (`symbol`, `date`), 1 if the stock was ST on that date, 0 if not, else NaN."""

    def fetch_listed_securities(self) -> Securities:
        """Return the currently listed securities, if the provider has a separate request for them."""
        return {}

    def fetch_code_changes(self) -> dict[str, str]:
        """Return the current symbol of each renumbered stock, keyed by its former symbol."""
        return {}

    def get_history_start(self, instrument: InstrumentType) -> Day | None:
        """Return the first date with bars of `instrument`, if the provider lacks the earlier history."""
        return None

    def close(self) -> None:  # noqa: B027 - optional: only some providers have a connection
        """Release the connection, if any."""

    def parse_response(
        self, response: pd.DataFrame, exogenous_columns: Sequence[str]
    ) -> tuple[pd.DataFrame, list[DataIssue]]:
        """Convert a response of `fetch_history` or `fetch_cross_section` to bars and their data issues."""
        if response.empty:
            return create_empty_bars(), []
        try:
            return parse_bar_table(
                convert_frame_to_table(response), "", self.name, self.get_exogenous_columns(exogenous_columns)
            )
        except InvalidInputError as error:
            raise MorrowError(
                Message("{provider} returned bars that cannot be parsed: {error}", provider=self.name, error=error)
            ) from None
