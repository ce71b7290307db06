"""Daily price limits and limit prices by board."""

import numpy as np
import pandas as pd
import pytest

from morrow.components.domain.bars import to_day
from morrow.components.features.panel import Panel
from morrow.components.market.boards import compute_limit_prices, get_daily_limits, get_tick_sizes
from tests.support import synthetic


def test_limit_depends_on_board_and_date():
    dates = np.array(["2020-08-21", "2020-08-24", "2020-08-24", "2020-08-24"], "datetime64[D]")
    limits = get_daily_limits(["300014.SZ", "600000.SH", "000300.SH"], np.array([0, 0, 1, 2]), dates)
    np.testing.assert_allclose(limits, [0.1, 0.2, 0.1, np.inf])


def test_limit_prices_round_half_up_with_float32_limits():
    prices = compute_limit_prices(np.array([5.35]), np.array([0.1], np.float32), 0.01)
    assert prices.lower.tolist() == [4.82]
    assert prices.upper.tolist() == [5.89]


@pytest.mark.parametrize(
    ("pre_close", "limit", "expected"),
    [(84.63, 0.3, [59.25, 110.01]), (10.0, 0.3, [7.0, 13.0]), (10.05, 0.3, [7.04, 13.06]), (0.09, 0.05, [0.08, 0.1])],
)
def test_limit_prices_round_inward_in_beijing_and_move_at_least_one_tick(pre_close, limit, expected):
    assert (
        np.concatenate(compute_limit_prices(np.array([pre_close]), np.array([limit]), np.array([0.01]))).tolist()
        == expected
    )


def test_funds_use_fund_limits_and_ticks():
    symbols = ["159915.SZ", "510300.SH", "588000.SH"]
    symbol_indices = np.arange(3)
    limits = get_daily_limits(symbols, symbol_indices, np.full(3, to_day("2024-06-28")))
    prices = compute_limit_prices(np.full(3, 1.235), limits, get_tick_sizes(symbols, symbol_indices))
    assert prices.lower.tolist() == [0.988, 1.112, 0.988]
    assert prices.upper.tolist() == [1.482, 1.359, 1.482]


def test_st_limit_applies_until_the_board_abolishes_it():
    records = [
        ("300001.SZ", "2020-08-21", 1, 0.05),
        ("300001.SZ", "2020-08-24", 1, 0.2),
        ("600000.SH", "2024-03-04", 0, 0.1),
        ("600000.SH", "2024-03-05", 1, 0.05),
        ("600000.SH", "2026-07-06", 1, 0.1),
    ]
    rows = pd.DataFrame(records, columns=["symbol", "date", "isST", "expected_limit"]).assign(close=10.0)
    expected_limits = rows.pop("expected_limit").tolist()
    assert Panel(synthetic.to_bars_table(rows)).limit_ratio.tolist() == pytest.approx(expected_limits)
