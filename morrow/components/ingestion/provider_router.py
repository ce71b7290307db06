"""Selecting the data provider, with Baostock as the fallback for data that a Tushare account lacks."""

import logging
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import cached_property
from typing import TypeVar

from morrow.components.domain.bars import Day
from morrow.components.domain.errors import InvalidInputError
from morrow.components.domain.messages import Message
from morrow.components.domain.settings import Settings
from morrow.components.market.symbols import InstrumentType
from morrow.components.sources.providers.base import DataProvider, UnsupportedDataError

log = logging.getLogger(__name__)
T = TypeVar("T")
BAR_DATASETS = {
    InstrumentType.STOCK: "stock bars with the requested columns",
    InstrumentType.FUND: "fund bars",
    InstrumentType.INDEX: "index bars",
}
_MEMBERS_DATASET = "index members"


class ProviderRouter(ExitStack):
    """Routes one command's queries. A provider connects on first use, and is closed when the context exits.

    `source` is the `--source` option, which takes precedence over the setting.
    """

    def __init__(self, settings: Settings, source: str | None) -> None:
        super().__init__()
        self._settings = settings
        self._source = source or settings.source
        if self._source not in ("auto", "tushare", "baostock"):
            raise InvalidInputError(
                Message("--source {source!r} is not supported. Use tushare or baostock.", source=source)
            )
        self._unsupported_datasets: set[str] = set()

    @cached_property
    def baostock(self) -> DataProvider:
        """The Baostock provider."""
        from morrow.components.sources.providers.baostock_provider import BaostockProvider

        provider = BaostockProvider(self._settings.source_timeout, self._settings.baostock_requests_per_day)
        return self.enter_context(closing(provider))

    @cached_property
    def primary(self) -> DataProvider:
        """The selected provider. "auto" selects Tushare if a token is configured."""
        from morrow.components.sources.providers.tushare_client import read_token
        from morrow.components.sources.providers.tushare_provider import TushareProvider

        if self._source == "tushare" or (self._source == "auto" and read_token()):
            return TushareProvider(self._settings.source_timeout, self._settings.tushare_calls_per_minute)
        return self.baostock

    def run_query(self, dataset: str, query: Callable[[DataProvider], T]) -> T:
        """Return `query(primary)`. If Tushare does not support `dataset`, use Baostock for this and later queries."""
        if dataset not in self._unsupported_datasets:
            try:
                return query(self.primary)
            except UnsupportedDataError:
                if self.primary.name == "baostock":
                    raise
                log.info("This Tushare account has no access to %s. Using Baostock instead.", dataset)
                self._unsupported_datasets.add(dataset)
        return query(self.baostock)

    def fetch_index_members(self, index_symbol: str, date: Day) -> list[str]:
        """Return the members on `date`, from Baostock if Tushare has no complete list. Empty if neither has one."""
        members = self.run_query(_MEMBERS_DATASET, lambda provider: provider.fetch_index_members(index_symbol, date))
        if members or self.primary.name == "baostock" or _MEMBERS_DATASET in self._unsupported_datasets:
            return members
        return self.baostock.fetch_index_members(index_symbol, date)
