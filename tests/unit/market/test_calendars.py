"""Trading days, and the inference of a symbol's calendar."""

import exchange_calendars
import numpy as np
import pytest

from morrow.components.domain.bars import to_day
from morrow.components.domain.errors import InvalidInputError
from morrow.components.market.calendars import get_calendar, infer_calendar


def test_next_trading_day_skips_holidays_and_weekend_workdays():
    dates = np.array(["2024-02-08", "2023-09-28", "2026-12-31"], "datetime64[D]")
    assert get_calendar().add_trading_days(dates, 1).astype(str).tolist() == ["2024-02-19", "2023-10-09", "2027-01-04"]


def test_shanghai_calendar_matches_exchange_calendars():
    expected = exchange_calendars.get_calendar("XSHG", start="2005-01-04", end="2026-12-31").sessions.to_numpy()
    np.testing.assert_array_equal(get_calendar().get_trading_days(to_day("2005-01-04"), to_day("2026-12-31")), expected)


def test_date_beyond_the_calendar_raises_an_upgrade_hint():
    with pytest.raises(InvalidInputError, match="upgrade exchange-calendars"):
        get_calendar().get_latest_trading_day(get_calendar().days[-1] + np.timedelta64(9, "D"))


def test_trading_day_beyond_the_calendar_is_nat():
    assert np.isnat(get_calendar().add_trading_days(get_calendar().days[-2:], 1)).tolist() == [False, True]


@pytest.mark.parametrize(
    ("symbol", "source_calendar_name", "expected_name"),
    [("0700.HK", "weekday", "XHKG"), ("AAPL", "XNYS", "XNYS"), ("X", "weekday", "weekday")],
)
def test_calendar_is_inferred_from_suffix_or_dates(symbol, source_calendar_name, expected_name):
    dates = get_calendar(source_calendar_name).get_trading_days(to_day("2022-01-01"), to_day("2022-12-31"))
    assert infer_calendar(symbol, dates).name == expected_name
