"""Bars whose trading session has not closed."""

from datetime import datetime

import pytest

from morrow.components.domain.clock import BEIJING_TIMEZONE
from morrow.components.market.incomplete_bars import drop_incomplete_bars
from tests.support import synthetic


@pytest.mark.parametrize(
    ("now", "expected_text"),
    [
        ("2024-06-28T14:00", "has not closed yet (it is 2024-06-28 14:00"),
        ("2024-06-27T19:00", "lies in the future (it is 2024-06-27 19:00"),
    ],
)
def test_bar_before_its_close_is_dropped_and_reported_with_the_current_time(now, expected_text):
    bars, issues = drop_incomplete_bars(
        synthetic.to_bars_table(synthetic.generate_rows(1, 10)),
        datetime.fromisoformat(now).replace(tzinfo=BEIJING_TIMEZONE),
    )
    assert len(bars) == 9
    assert [issue.date for issue in issues] == ["2024-06-28"]
    assert expected_text in issues[0].message
