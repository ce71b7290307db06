"""Fetching the bars that the store lacks. Each batch is stored as it arrives, so that an interrupted load resumes."""

import logging
import time
from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd

from morrow.components.domain.bars import (
    MIN_TRAINING_BARS,
    Day,
    filter_bars_by_date,
    get_dates,
    get_last_row_mask,
    get_symbols,
    to_day,
)
from morrow.components.domain.console import ProgressCallback, open_progress_display
from morrow.components.domain.data_quality import DataIssue, Severity
from morrow.components.domain.errors import MorrowError
from morrow.components.domain.messages import Message
from morrow.components.ingestion.fetch_plan import CrossSectionPlan, compute_start_date, plan_cross_sections
from morrow.components.ingestion.latest_session import LatestSession
from morrow.components.ingestion.provider_router import BAR_DATASETS, ProviderRouter
from morrow.components.ingestion.reference_data import StStatusLookup
from morrow.components.market.incomplete_bars import drop_incomplete_bars
from morrow.components.market.screening import MIN_CROSS_SECTION_SIZE
from morrow.components.market.securities import Securities, Security
from morrow.components.market.symbols import InstrumentType, get_instrument_type, is_former_beijing_code
from morrow.components.sources.providers.base import PROVIDER_EXOGENOUS_COLUMNS, DataProvider, UnsupportedDataError
from morrow.components.storage.bar_store import BarStore
from morrow.components.storage.context import CommandContext
from morrow.components.storage.fetch_log import FetchedRange, FetchLog

log = logging.getLogger(__name__)
_DATE_BATCH_SIZE = 60  # cross-sections that are stored together
_LOG_INTERVAL_SECONDS = 30
_MIN_EXTRA_COVERAGE = 0.5  # a file's exogenous column counts as fetched if a larger share of its rows has a value
_MAX_DATE = "9999-12-31"


def _get_delisting_date(symbol: str, securities: Securities) -> str:
    """Return the date as YYYY-MM-DD; `_MAX_DATE` if the symbol is not known to be delisted."""
    return securities.get(symbol, Security()).delisted or _MAX_DATE


class _ProgressLogger:
    """Advances a progress bar, and periodically logs the estimated remaining time."""

    def __init__(self, report_progress: ProgressCallback, total_count: int) -> None:
        self._report_progress = report_progress
        self._total_count = total_count
        self._completed_count = 0
        self._start_time = time.monotonic()
        self._last_log_time = self._start_time

    def count_request(self) -> None:
        """Count one completed symbol or date."""
        self._completed_count += 1
        current_time = time.monotonic()
        self._report_progress("fetching", self._completed_count, max(self._total_count, self._completed_count))
        remaining_count = self._total_count - self._completed_count
        if current_time - self._last_log_time > _LOG_INTERVAL_SECONDS and remaining_count > 0:
            remaining_minutes = (current_time - self._start_time) / self._completed_count * remaining_count / 60
            log.info(
                "Fetched %d of %d; about %.0f min left. An interrupted load resumes on the next run.",
                self._completed_count,
                self._total_count,
                max(remaining_minutes, 1),
            )
            self._last_log_time = current_time


class BarFetcher:
    """Fetches bars from `since` through the latest session into `store`, with the exogenous columns `extras`.

    Attributes:
        end_date: The date of the latest session.
        issues: The data issues of all fetches so far.
    """

    def __init__(
        self, context: CommandContext, router: ProviderRouter, store: BarStore, since: object, extras: Sequence[str]
    ) -> None:
        self._context = context
        self._router = router
        self._store = store
        self._fetch_log = FetchLog(store)
        self._since = to_day(since) if since else None
        self._extras = [name for name in extras if name in PROVIDER_EXOGENOUS_COLUMNS]
        self._st_status = StStatusLookup(router)
        self.latest_session = LatestSession(context, router, self._extras)
        self.end_date = self.latest_session.date
        self.issues: list[DataIssue] = []

    def _get_last_fetched_date(self, symbol: str) -> str:
        """Return the date as YYYY-MM-DD; empty if the fetch log lacks `symbol`."""
        fetched = self._fetch_log.ranges.get(symbol)
        return fetched.last_date if fetched else ""

    def find_stale_symbols(self, symbols: Sequence[str], securities: Securities) -> list[str]:
        """Return the symbols that are still listed and have not been fetched through the latest session."""
        end_date = str(self.end_date)
        return [
            symbol
            for symbol in symbols
            if self._get_last_fetched_date(symbol) < end_date < _get_delisting_date(symbol, securities)
        ]

    def require_latest_session(self, symbols: Sequence[str]) -> None:
        """Raise `DataNotReadyError` if the latest session is not published, unless `--until` was given."""
        if not self._context.until:
            self.latest_session.require_published(sorted(symbols, key=self._get_last_fetched_date))

    def _load_fetched_range(self, symbol: str) -> FetchedRange | None:
        """Return the fetch log's entry. For a symbol that came from a file, first create one from its stored bars."""
        if symbol not in self._fetch_log.ranges and self._store.has_symbol(symbol):
            bars, _ = drop_incomplete_bars(self._store.read_bars([symbol], None), self._context.now)
            if len(bars):
                extras = [
                    name
                    for name in PROVIDER_EXOGENOUS_COLUMNS
                    if name in bars and bars[name].notna().mean() > _MIN_EXTRA_COVERAGE
                ]
                dates = get_dates(bars)
                self._fetch_log.ranges[symbol] = FetchedRange(str(dates[0]), str(dates[-1]), frozenset(extras))
        return self._fetch_log.ranges.get(symbol)

    def compute_start_dates(
        self, symbols: Sequence[str], securities: Securities, include_current: bool = False
    ) -> dict[str, Day]:
        """Return the first date to request for each symbol with missing data.

        With `include_current`, listed symbols that are up to date are included, to refetch their last few days.
        """
        start_dates = {}
        end_date = str(self.end_date)
        for symbol in symbols:
            security = securities.get(symbol, Security())
            fetched = self._load_fetched_range(symbol)
            extras = set(self._extras) if get_instrument_type(symbol) is InstrumentType.STOCK else set()
            start_date = compute_start_date(fetched, security, self._since, extras)
            last_date = min(_get_delisting_date(symbol, securities), end_date)
            is_stale = fetched is None or fetched.last_date < last_date
            has_missing_data = is_stale or start_date != compute_start_date(fetched, security, None, set())
            if str(start_date) <= last_date and (has_missing_data or (include_current and last_date == end_date)):
                start_dates[symbol] = start_date
        return start_dates

    def discard_empty_ranges(self, symbols: Sequence[str]) -> None:
        """Remove the fetch log's entries without bars, so that explicitly requested `symbols` are queried again."""
        for symbol in symbols:
            if symbol in self._fetch_log.ranges and self._fetch_log.ranges[symbol].is_empty:
                del self._fetch_log.ranges[symbol]

    def _build_fetched_ranges(
        self, provider: DataProvider, last_bar_dates: dict[str, str], start_dates: dict[str, Day], end_date: Day
    ) -> dict[str, FetchedRange]:
        """Return the fetch log's new entries for a response whose symbols' bars end on `last_bar_dates`."""
        session = self.latest_session
        # A bar that is missing in the latest session may still be published. An earlier one is a halt, provided that
        # the provider has returned any bar for that date or a later one.
        confirmed_date = min(str(end_date), str(session.previous_date), session.last_seen_date)
        complete_symbols = session.get_cached_stocks(provider, end_date)
        extras = frozenset(provider.get_exogenous_columns(self._extras))
        entries = {}
        for symbol, start_date in start_dates.items():
            if symbol in complete_symbols:
                last_date = str(end_date)
            else:
                last_date = max(confirmed_date, last_bar_dates.get(symbol, ""))
            if last_date:
                entry = FetchedRange(str(start_date), last_date, extras, is_empty=symbol not in last_bar_dates)
                previous_entry = self._fetch_log.ranges.get(symbol)
                entries[symbol] = previous_entry.merge_with(entry) if previous_entry else entry
        return entries

    def _store_response(
        self, provider: DataProvider, response: pd.DataFrame, start_dates: dict[str, Day], end_date: Day
    ) -> None:
        """Parse a response that covers each symbol from its start date through `end_date`, and store and log it."""
        bars, parsing_issues = provider.parse_response(response, self._extras)
        bars = self._st_status.add_flags(filter_bars_by_date(bars, None, end_date))
        last_bar_dates = dict(zip(get_symbols(bars), get_dates(bars)[get_last_row_mask(bars)].astype(str).tolist()))
        self.latest_session.last_seen_date = max([self.latest_session.last_seen_date, *last_bar_dates.values()])
        entries = self._build_fetched_ranges(provider, last_bar_dates, start_dates, end_date)
        # A new symbol's entry is written before its bars, and a stored symbol's entry after them. In both cases, a
        # crash between the two writes causes the range to be fetched again.
        self._fetch_log.ranges |= {
            symbol: entry for symbol, entry in entries.items() if not self._store.has_symbol(symbol)
        }
        self._fetch_log.save_ranges()
        storage_issues = self._store.add_bars(bars, is_unadjusted=True)
        rejected_symbols = {issue.symbol for issue in storage_issues if issue.kind is Severity.REJECTED}
        self._fetch_log.ranges |= {symbol: entry for symbol, entry in entries.items() if symbol not in rejected_symbols}
        self._fetch_log.save_ranges()
        self.issues += parsing_issues + storage_issues

    def _report_history_start(
        self, provider: DataProvider, symbol: str, start_date: Day, response: pd.DataFrame
    ) -> None:
        """Report a response that begins after `start_date` because the provider has no earlier history."""
        history_start = provider.get_history_start(get_instrument_type(symbol))
        if history_start is None or start_date >= history_start:
            return
        if len(response) and to_day(response["date"].min()) < history_start:
            return
        if response.empty and self.end_date >= history_start:  # the symbol is unknown or no longer trades
            return
        message = Message(
            "{provider} has no ETF bars before {date}. Give a file for the earlier history.",
            provider=provider.name,
            date=history_start,
        )
        if response.empty and not self._store.has_symbol(symbol):
            self.issues.append(DataIssue(symbol, None, message))
        else:
            log.warning("%s: %s", symbol, message)

    def _fetch_by_symbol(self, provider: DataProvider, start_dates: dict[str, Day], tracker: _ProgressLogger) -> None:
        """Fetch and store each symbol's history with its own query."""
        for symbol, start_date in start_dates.items():
            try:
                response = provider.fetch_history(symbol, start_date, self.end_date, self._extras)
            except UnsupportedDataError as error:
                if provider.name != "baostock":  # the router retries with Baostock
                    raise
                self.issues.append(DataIssue(symbol, None, str(error)))
                continue
            self._report_history_start(provider, symbol, start_date, response)
            if (
                len(start_dates) < MIN_CROSS_SECTION_SIZE
                and 0 < len(response) < MIN_TRAINING_BARS
                and not self._store.has_symbol(symbol)
            ):
                log.warning(
                    "%s has only %d days of %s in the requested date range; training needs %d.",
                    provider.name,
                    len(response),
                    symbol,
                    MIN_TRAINING_BARS,
                )
            self._store_response(provider, response, {symbol: start_date}, self.end_date)
            tracker.count_request()

    def _fetch_by_date(
        self,
        provider: DataProvider,
        instrument: InstrumentType,
        start_dates: dict[str, Day],
        dates: np.ndarray,
        tracker: _ProgressLogger,
    ) -> Day | None:
        """Fetch and store the cross-section of each of `dates`.

        Stop at the first date whose response is empty although the exchange was open, and return it.
        """
        pending_responses: list[pd.DataFrame] = []

        def flush_responses(last_date: Day) -> None:
            if pending_responses:
                covered_starts = {symbol: start for symbol, start in start_dates.items() if start <= last_date}
                self._store_response(
                    provider, pd.concat(pending_responses, ignore_index=True), covered_starts, last_date
                )
                pending_responses.clear()

        for index, date in enumerate(dates):
            try:
                response = self.latest_session.load_cross_section(provider, instrument, date, list(start_dates))
            except MorrowError:
                flush_responses(dates[index - 1])
                raise
            if response.empty:
                flush_responses(dates[index - 1])
                if not provider.is_market_closed(date):
                    return date
                tracker.count_request()
                continue
            required_symbols = [symbol for symbol, start in start_dates.items() if start <= date]
            pending_responses.append(response[response["symbol"].isin(required_symbols)])
            tracker.count_request()
            if len(pending_responses) == _DATE_BATCH_SIZE or date == dates[-1]:
                flush_responses(date)
        return None

    def _plan_requests(
        self, provider: DataProvider, instrument: InstrumentType, start_dates: dict[str, Day], securities: Securities
    ) -> CrossSectionPlan:
        def is_in_cross_sections(symbol: str) -> bool:
            # Past cross-sections may omit stocks that were delisted later.
            if securities.get(symbol, Security()).delisted and symbol not in self._fetch_log.ranges:
                return False
            # A cross-section has a renumbered stock only under its current code.
            return instrument in provider.cross_section_instruments and not is_former_beijing_code(symbol)

        eligible_starts = {symbol: start for symbol, start in start_dates.items() if is_in_cross_sections(symbol)}
        return plan_cross_sections(eligible_starts, self.end_date, provider.max_rows_per_request)

    def _fetch_instrument(
        self,
        provider: DataProvider,
        instrument: InstrumentType,
        symbols: list[str],
        securities: Securities,
        include_current: bool,
    ) -> None:
        """Fetch `symbols`, which are all of type `instrument`, by symbol or by date."""
        individual_starts = self.compute_start_dates(symbols, securities, include_current)
        plan = self._plan_requests(provider, instrument, individual_starts, securities)
        cross_section_starts = {symbol: individual_starts.pop(symbol) for symbol in plan.symbols}
        log.info(
            "Fetching %d symbols individually and %d daily cross-sections from %s, through %s.",
            len(individual_starts),
            len(plan.dates),
            provider.name,
            self.end_date,
        )
        with open_progress_display() as report_progress:
            tracker = _ProgressLogger(report_progress, len(individual_starts) + len(plan.dates))
            self._fetch_by_symbol(provider, individual_starts, tracker)
            empty_date = self._fetch_by_date(provider, instrument, cross_section_starts, plan.dates, tracker)
            if empty_date is not None:
                log.info("%s has no cross-section for %s. Fetching symbols individually.", provider.name, empty_date)
                updated_starts = self.compute_start_dates(plan.symbols, securities, include_current)
                remaining_starts = cross_section_starts | updated_starts
            else:  # cross-sections may omit a share class, such as B-shares
                remaining_starts = {
                    symbol: start
                    for symbol, start in cross_section_starts.items()
                    if not self._store.has_symbol(symbol)
                }
            self._fetch_by_symbol(provider, remaining_starts, _ProgressLogger(report_progress, len(remaining_starts)))

    def fetch_missing_bars(self, symbols: Sequence[str], securities: Securities, recheck: bool = False) -> None:
        """Fetch and store what `symbols` lack. With `recheck`, refetch the last few days if nothing is missing."""
        include_current = recheck and not self.compute_start_dates(symbols, securities)
        start_dates = self.compute_start_dates(symbols, securities, include_current)
        for instrument in InstrumentType:
            instrument_symbols = [symbol for symbol in start_dates if get_instrument_type(symbol) is instrument]
            if instrument_symbols:
                query = partial(
                    self._fetch_instrument,
                    instrument=instrument,
                    symbols=instrument_symbols,
                    securities=securities,
                    include_current=include_current,
                )
                self._router.run_query(BAR_DATASETS[instrument], query)
