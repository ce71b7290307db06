"""The latest trading session that has closed, and whether the provider has published all of its bars."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from morrow.components.domain.bars import Day, to_day
from morrow.components.domain.errors import DataNotReadyError
from morrow.components.domain.messages import Message, join_messages
from morrow.components.ingestion.provider_router import BAR_DATASETS, ProviderRouter
from morrow.components.market.calendars import get_calendar
from morrow.components.market.screening import MAX_MISSING_SYMBOL_FRACTION, MIN_CROSS_SECTION_SIZE
from morrow.components.market.symbols import InstrumentType, get_instrument_type
from morrow.components.sources.providers.base import DataProvider
from morrow.components.storage.context import CommandContext

_SAMPLE_SIZE = 3  # symbols that are queried individually if there is no cross-section
_NEVER_HALTED_SYMBOL = "000001.SH"  # the SSE Composite Index
_ONE_DAY = np.timedelta64(1, "D")


class _Shortfall(NamedTuple):
    """The number of bars in an incomplete session, and in the previous one. Both are 0 if nothing is published."""

    bar_count: int = 0
    expected_count: int = 0


class LatestSession:
    """Caches the cross-sections of the latest two sessions, so that neither is requested twice.

    Attributes:
        date: The last trading day that has closed, at or before `context.until`.
        previous_date: The trading day before it.
        last_seen_date: The latest date (YYYY-MM-DD) for which a provider has returned any bar; empty at first.
    """

    def __init__(self, context: CommandContext, router: ProviderRouter, extras: Sequence[str]) -> None:
        self._router = router
        self._extras = extras
        cutoff_date = get_calendar().get_first_unclosed_date(context.now) - _ONE_DAY
        if context.until:
            cutoff_date = min(to_day(context.until), cutoff_date)
        self.date = get_calendar().get_latest_trading_day(cutoff_date)
        self.previous_date = get_calendar().get_latest_trading_day(self.date - _ONE_DAY)
        self.last_seen_date = ""
        self._cached_responses: dict[tuple[str, InstrumentType, Day], pd.DataFrame] = {}

    def load_cross_section(
        self, provider: DataProvider, instrument: InstrumentType, date: Day, symbols: Sequence[str]
    ) -> pd.DataFrame:
        """Return the provider's rows for `date`, from the cache if possible. They may cover more than `symbols`."""
        cache_key = (provider.name, instrument, date)
        response = self._cached_responses.get(cache_key)
        if response is None:
            response = provider.fetch_cross_section(instrument, date, symbols, self._extras)
            if len(response):
                self.last_seen_date = max(self.last_seen_date, str(date))
            if date >= self.previous_date:
                self._cached_responses[cache_key] = response
        return response

    def get_cached_stocks(self, provider: DataProvider, date: Day) -> set[str]:
        """Return the symbols in the cached stock cross-section of `date`; none if it is not cached."""
        response = self._cached_responses.get((provider.name, InstrumentType.STOCK, date))
        return set() if response is None else set(response["symbol"].tolist())

    def fetch_active_stocks(self) -> list[str]:
        """Return every stock with a bar in the latest session, or in the previous one if the latest has no bars."""

        def fetch_symbols(provider: DataProvider) -> list[str]:
            for date in self.date, self.previous_date:
                response = self.load_cross_section(provider, InstrumentType.STOCK, date, [])
                if len(response):
                    return response["symbol"].tolist()
            return []

        return self._router.run_query(BAR_DATASETS[InstrumentType.STOCK], fetch_symbols)

    def _has_any_bar(self, provider: DataProvider, symbols: Sequence[str]) -> bool:
        return any(len(provider.fetch_history(symbol, self.date, self.date, [])) for symbol in symbols)

    def _has_sampled_bar(self, provider: DataProvider, symbols: Sequence[str]) -> bool:
        stocks = [
            symbol
            for symbol in symbols
            if get_instrument_type(symbol) is InstrumentType.STOCK and not symbol.endswith(".BJ")
        ]
        sample = stocks[-_SAMPLE_SIZE:]
        if len(sample) < _SAMPLE_SIZE and provider.name == "baostock":  # all stocks of a small sample may be halted
            sample.append(_NEVER_HALTED_SYMBOL)
        return self._has_any_bar(provider, sample)

    def _find_stock_shortfall(self, provider: DataProvider, symbols: Sequence[str]) -> _Shortfall | None:
        response = self.load_cross_section(provider, InstrumentType.STOCK, self.date, symbols)
        if response.empty:
            is_complete = self._has_sampled_bar(provider, symbols) or provider.is_market_closed(self.date)
            return None if is_complete else _Shortfall()
        if symbols and self.get_cached_stocks(provider, self.date).issuperset(symbols):
            return None
        expected_count = len(self.load_cross_section(provider, InstrumentType.STOCK, self.previous_date, symbols))
        if (
            expected_count >= MIN_CROSS_SECTION_SIZE
            and len(response) < (1 - MAX_MISSING_SYMBOL_FRACTION) * expected_count
        ):
            return _Shortfall(len(response), expected_count)
        return None

    def _find_shortfall(self, symbols: Sequence[str]) -> _Shortfall | None:
        if symbols and all(get_instrument_type(symbol) is InstrumentType.INDEX for symbol in symbols):
            query = partial(self._has_any_bar, symbols=symbols[-_SAMPLE_SIZE:])
            return None if self._router.run_query(BAR_DATASETS[InstrumentType.INDEX], query) else _Shortfall()
        stock_query = partial(self._find_stock_shortfall, symbols=symbols)
        return self._router.run_query(BAR_DATASETS[InstrumentType.STOCK], stock_query)

    def require_published(self, symbols: Sequence[str]) -> None:
        """Raise `DataNotReadyError` unless the session is published. It takes a few requests for any number of symbols.

        The symbols that are most likely to have traded must be last, because they are sampled.
        """
        shortfall = self._find_shortfall(symbols)
        if shortfall is None:
            return
        provider_name = self._router.primary.name
        if shortfall.bar_count:
            reason = Message(
                "{provider} has published only {count} of about {expected_count} bars of {date}.",
                provider=provider_name,
                count=shortfall.bar_count,
                expected_count=shortfall.expected_count,
                date=self.date,
            )
        else:
            reason = Message(
                "{provider} has not published the bars of {date} yet.", provider=provider_name, date=self.date
            )
        remedy = Message(
            "Try again later, or give --until {date} to forecast from the previous trading day.",
            date=self.previous_date,
        )
        raise DataNotReadyError(join_messages([reason, remedy]))
