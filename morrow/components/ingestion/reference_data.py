"""Fetching reference data: the security master, index members, code changes and ST status."""

import datetime
import logging
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from morrow.components.domain.bars import ST_COLUMN, Day, get_symbols, to_day
from morrow.components.domain.console import open_progress_display
from morrow.components.domain.errors import InvalidInputError, MorrowError
from morrow.components.domain.messages import Message
from morrow.components.ingestion.provider_router import ProviderRouter
from morrow.components.market.calendars import get_calendar
from morrow.components.market.symbols import is_a_share
from morrow.components.storage.reference_store import ReferenceStore

log = logging.getLogger(__name__)
_REFRESH_INTERVAL = datetime.timedelta(days=7)
_RETRY_INTERVAL = datetime.timedelta(days=1)
# The first month end after each index was launched
_FIRST_LIST_DATES = {"000300.SH": np.datetime64("2005-04-29"), "000905.SH": np.datetime64("2007-01-31")}
_MAX_LIST_AGE = np.timedelta64(14, "D")  # a weekly update, delayed by the longest holiday
_HALF_YEAR_MONTHS = 6


def refresh_security_master(
    store: ReferenceStore, router: ProviderRouter, today: datetime.date, force: bool = False
) -> None:
    """Fetch the security list and the industries if a week has passed, or if `force` is set.

    If one of the two fails, the other is still stored, and the refresh is repeated on the next day.
    """
    master = store.load_security_master()
    if str(today) < master.next_refresh_date and not force:
        return
    has_failed = False
    try:
        # A free Tushare account's quota allows only this request, which is the one source of Beijing stocks' names.
        master.from_provider |= router.run_query("the stock list", lambda provider: provider.fetch_listed_securities())
        master.from_provider |= router.run_query("the security list", lambda provider: provider.fetch_securities())
    except MorrowError as error:
        log.warning("Names and delisted stocks could not be looked up. %s", error)
        has_failed = True
    try:
        industry_rows = router.run_query("industries", lambda provider: provider.fetch_industries(to_day(today)))
        for symbol, known_from, industry in industry_rows:
            history = master.industry_history.setdefault(symbol, {})
            if not history or history[max(history)] != industry:
                history[known_from] = industry
    except MorrowError as error:
        log.warning("Industries could not be looked up. %s", error)
        has_failed = True
    master.next_refresh_date = str(today + (_RETRY_INTERVAL if has_failed else _REFRESH_INTERVAL))
    store.save_security_master(master)


def _list_review_dates(first_date: Day, last_date: Day) -> list[Day]:
    """Return the range's first and last trading days, and those just before and after each regular index review.

    A review takes effect after the second Friday of June and of December. Other membership changes are rare.
    """
    first_june = np.datetime64(f"{str(first_date)[:4]}-06")
    review_months = np.arange(first_june, last_date.astype("datetime64[M]") + 1, _HALF_YEAR_MONTHS)
    second_fridays = np.busday_offset(review_months.astype("datetime64[D]"), 1, "forward", weekmask="Fri")
    trading_days = get_calendar().get_trading_days(first_date, last_date)
    effective_indices = np.searchsorted(trading_days, second_fridays, "right")
    indices = np.concatenate([[0, len(trading_days)], effective_indices - 1, effective_indices])
    return [trading_days[index] for index in np.unique(indices.clip(0, len(trading_days) - 1))]


class _MembershipRange(NamedTuple):
    """The dates for which an index's members are required. Before `exact_from`, one list per half year suffices."""

    first_date: Day
    exact_from: Day
    last_date: Day

    def find_missing_dates(self, member_lists: dict[str, list[str]]) -> list[Day]:
        """Return the half-year starts and review dates that `member_lists` lacks."""
        first_january = np.datetime64(f"{str(self.first_date)[:4]}-01")
        half_years = np.arange(first_january, self.exact_from.astype("datetime64[M]") + 1, _HALF_YEAR_MONTHS)
        early_days = get_calendar().get_trading_days(self.first_date, self.exact_from - np.timedelta64(1, "D"))
        indices = np.unique(np.searchsorted(early_days, half_years.astype("datetime64[D]")))
        half_year_starts = early_days[indices[indices < len(early_days)]]
        required_dates = [*half_year_starts, *_list_review_dates(self.exact_from, self.last_date)]
        return [date for date in required_dates if str(date) not in member_lists]


def _find_bisection_date(member_lists: dict[str, list[str]], since: Day, unavailable_dates: set[Day]) -> Day | None:
    """Return the midpoint of the first two dates whose lists differ and that have trading days between them."""
    for earlier_date, later_date in pairwise(sorted(member_lists)):
        if member_lists[earlier_date] != member_lists[later_date] and earlier_date >= str(since):
            inner_days = get_calendar().get_trading_days(np.datetime64(earlier_date), np.datetime64(later_date))[1:-1]
            if len(inner_days) and inner_days[len(inner_days) // 2] not in unavailable_dates:
                return inner_days[len(inner_days) // 2]
    return None


class _MemberListFetcher:
    """Fetches the missing member lists of one index, and stores each as it arrives."""

    def __init__(self, store: ReferenceStore, router: ProviderRouter, index_symbol: str) -> None:
        self._store = store
        self._router = router
        self._index_symbol = index_symbol
        self._member_lists = store.load_member_lists(index_symbol)
        self._unavailable_dates: set[Day] = set()

    def fetch_range(self, required: _MembershipRange) -> None:
        """Fetch the missing dates, then locate each membership change to the day by bisection."""
        missing_dates = required.find_missing_dates(self._member_lists)
        if not missing_dates and self._find_next_date(required) is None:
            return
        if len(missing_dates) > 1:
            log.info("Fetching the past members of %s.", self._index_symbol)
        with open_progress_display() as report_progress:
            for completed_count, date in enumerate(missing_dates):
                report_progress("index members", completed_count, len(missing_dates))
                self._fetch_list(date)
            for date in iter(lambda: self._find_next_date(required), None):
                self._fetch_list(date)
        self._require_current_list(required.last_date)
        self._warn_if_incomplete()

    def _find_next_date(self, required: _MembershipRange) -> Day | None:
        return _find_bisection_date(self._member_lists, required.exact_from, self._unavailable_dates)

    def _fetch_list(self, date: Day) -> None:
        members = self._router.fetch_index_members(self._index_symbol, date)
        has_earlier_list = any(symbols for list_date, symbols in self._member_lists.items() if list_date < str(date))
        if not members and has_earlier_list:
            self._unavailable_dates.add(date)  # not stored, so the next run requests it again
            return
        self._member_lists[str(date)] = members
        if any(self._member_lists.values()):
            self._store.save_member_lists(self._index_symbol, self._member_lists)

    def _require_current_list(self, last_date: Day) -> None:
        provider_name = self._router.primary.name
        list_dates = [date for date, members in self._member_lists.items() if members]
        if not list_dates:
            raise InvalidInputError(
                Message(
                    "{provider} has no member list of {index} up to {date}. Give --members a file.",
                    provider=provider_name,
                    index=self._index_symbol,
                    date=last_date,
                )
            )
        latest_date = max((date for date in list_dates if date <= str(last_date)), default=None)
        if latest_date is not None and last_date - np.datetime64(latest_date) > _MAX_LIST_AGE:
            raise MorrowError(
                Message(
                    "{provider} returned no complete member list of {index} for {date}, and the latest list is of "
                    "{latest_date}. Try again later, or give --members a file.",
                    provider=provider_name,
                    index=self._index_symbol,
                    date=last_date,
                    latest_date=latest_date,
                )
            )

    def _warn_if_incomplete(self) -> None:
        if self._unavailable_dates:
            log.warning(
                Message(
                    "The member list of {index} is unavailable for {count} dates from {first} to {last}. The preceding "
                    "list applies to them until a later run fetches it.",
                    index=self._index_symbol,
                    count=len(self._unavailable_dates),
                    first=min(self._unavailable_dates),
                    last=max(self._unavailable_dates),
                )
            )


def refresh_index_members(
    store: ReferenceStore, router: ProviderRouter, index_symbol: str, since: object, exact_from: object, last_date: Day
) -> None:
    """Fetch the index's member lists from `since` through `last_date`. Raise an error if the latest is outdated.

    Changes are dated to the day from `exact_from` on; if it is None, from the start. An interrupted load resumes.
    """
    first_list_date = _FIRST_LIST_DATES[index_symbol]
    first_date = min(max(first_list_date, to_day(since or first_list_date)), last_date)
    first_exact_date = min(max(first_date, to_day(exact_from or first_date)), last_date)
    required = _MembershipRange(first_date, first_exact_date, last_date)
    _MemberListFetcher(store, router, index_symbol).fetch_range(required)


def load_code_changes(store: ReferenceStore, router: ProviderRouter, persist: bool) -> dict[str, str]:
    """Return the current symbol of each renumbered Beijing stock, keyed by its former symbol.

    The renumbering is complete, so the mapping is not fetched again once `persist` has stored it.
    """
    code_changes = store.load_code_changes()
    if code_changes:
        return code_changes
    code_changes = router.primary.fetch_code_changes()
    if code_changes and persist:
        store.save_code_changes(code_changes)
    return code_changes


class StStatusLookup:
    """Fetches the ST status of bars that lack it. After one failure, it logs a warning and makes no more requests."""

    def __init__(self, router: ProviderRouter) -> None:
        self._router = router
        self._has_failed = False

    def add_flags(self, bars: pd.DataFrame) -> pd.DataFrame:
        """Return `bars` with an ST column, if they include A-shares and any status is known."""
        if self._has_failed or ST_COLUMN in bars or not any(map(is_a_share, get_symbols(bars))):
            return bars
        keys = bars[["symbol", "date"]].astype({"symbol": "str"})
        try:
            flags = self._router.run_query("ST status", lambda provider: provider.fetch_st_flags(keys))
        except MorrowError as error:
            self._has_failed = True
            log.warning(
                Message(
                    "The ST status could not be fetched, so the new bars lack it. To backfill it, add isST to the "
                    "study's extras for one ingest. {error}",
                    error=error,
                )
            )
            return bars
        return bars if np.isnan(flags).all() else bars.assign(**{ST_COLUMN: flags})
