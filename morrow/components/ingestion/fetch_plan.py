"""Determining the dates that each symbol needs, and the plan that fetches them in the fewest requests."""

from typing import NamedTuple

import numpy as np

from morrow.components.domain.bars import Day
from morrow.components.market.calendars import get_calendar
from morrow.components.market.securities import Security
from morrow.components.storage.fetch_log import FetchedRange

_OVERLAP_DAYS = 4  # stored trading days that every update fetches again, to detect the provider's corrections


class CrossSectionPlan(NamedTuple):
    """The symbols to fetch with one request for each of `dates`. All other symbols are fetched individually."""

    symbols: list[str]
    dates: np.ndarray


def compute_start_date(fetched: FetchedRange | None, security: Security, since: Day | None, extras: set[str]) -> Day:
    """Return the first date to request for a symbol.

    The whole history is requested if `since` precedes the fetched range, or one of `extras` was not fetched over it.
    """
    trading_days = get_calendar().days
    lower_bounds = (trading_days[0], since, security.listed)
    first_required_date = max(np.datetime64(bound) for bound in lower_bounds if bound is not None)
    if fetched is None or (since is not None and str(first_required_date) < fetched.first_date):
        return first_required_date
    if not extras <= fetched.extras:
        return np.datetime64(fetched.first_date)
    next_index = int(np.searchsorted(trading_days, np.datetime64(fetched.last_date), "right"))
    overlap_start = trading_days[max(0, next_index - _OVERLAP_DAYS)]
    return max(overlap_start, np.datetime64(fetched.first_date))


def plan_cross_sections(start_dates: dict[str, Day], end_date: Day, max_rows_per_request: int) -> CrossSectionPlan:
    """Minimize the number of requests, each of which returns one date of all symbols or many dates of one symbol.

    The symbols with the longest missing histories are left to individual requests.
    """
    trading_days = get_calendar().days[get_calendar().days <= end_date]
    symbols = sorted(start_dates, key=lambda symbol: (start_dates[symbol], symbol))
    sorted_start_dates = np.array([start_dates[symbol] for symbol in symbols], "datetime64[D]")
    missing_day_counts = len(trading_days) - np.searchsorted(trading_days, sorted_start_dates)
    # Element i is the number of requests if the first i symbols are fetched individually.
    individual_counts = np.append(0, np.cumsum(missing_day_counts // max_rows_per_request + 1))
    cross_section_counts = np.append(missing_day_counts, 0)
    request_counts = individual_counts + cross_section_counts
    split_index = len(request_counts) - 1 - int(request_counts[::-1].argmin())  # a tie favors individual requests
    first_date_index = len(trading_days) - cross_section_counts[split_index]
    return CrossSectionPlan(symbols[split_index:], trading_days[first_date_index:])
