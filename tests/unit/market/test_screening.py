"""The choice of the as-of date, and of the symbols that get no forecast."""

import pytest

from morrow.components.market.screening import screen_bars
from tests.support import synthetic


@pytest.fixture
def rows_with_bad_tick():
    """Sixty closes, of which the last but one is ten times too high."""
    rows = synthetic.generate_rows(1, 60)[["symbol", "date", "close"]]
    rows.loc[58, "close"] *= 10
    return rows


def test_bad_tick_as_latest_bar_excludes_the_symbol(rows_with_bad_tick):
    screened = screen_bars(synthetic.to_bars_table(rows_with_bad_tick[:-1]))
    assert [excluded.symbol for excluded in screened.excluded_symbols] == ["600000.SH"]


def test_reversal_of_a_bad_tick_keeps_the_symbol_with_unknown_returns(rows_with_bad_tick):
    screened = screen_bars(synthetic.to_bars_table(rows_with_bad_tick))
    assert screened.excluded_symbols == []
    assert screened.bars["pre_close"][58:].isna().all()


@pytest.mark.parametrize(
    ("missing_symbol_count", "missing_day_count", "is_halted", "expected_as_of"),
    [
        (5, 1, False, "2024-06-28"),
        (6, 1, False, "2024-06-27"),
        (20, 2, False, "2024-06-26"),
        (8, 2, False, "2024-06-28"),
        (20, 2, True, "2024-06-28"),
    ],
)
def test_as_of_is_the_last_complete_date(missing_symbol_count, missing_day_count, is_halted, expected_as_of):
    rows = synthetic.generate_rows(25, 30)
    first_missing_date = sorted(set(rows["date"]))[-missing_day_count]
    is_missing = (rows["symbol"] < f"{600000 + missing_symbol_count}") & (rows["date"] >= first_missing_date)
    rows = rows.assign(volume=rows["volume"].mask(is_missing, 0)) if is_halted else rows[~is_missing]
    assert str(screen_bars(synthetic.to_bars_table(rows)).as_of) == expected_as_of
