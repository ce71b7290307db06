"""Transaction costs and dividend tax."""

import numpy as np
import pytest

from morrow.components.market.boards import FUND, MAIN, get_board
from morrow.components.market.costs import CostModel, get_dividend_tax_rate

COST_MODEL = CostModel(commission=0.0002, slippage=0)


@pytest.mark.parametrize(
    ("date", "is_sale", "expected_stamp_duty"),
    [("2023-08-25", True, 100), ("2023-08-28", True, 50), ("2023-08-28", False, 0)],
)
def test_stamp_duty_depends_on_date_and_side(date, is_sale, expected_stamp_duty):
    commission = 20
    transfer_fee = 1
    cost = COST_MODEL.compute_cost(100_000, np.datetime64(date), get_board("600000.SH"), is_sale=is_sale)
    assert cost == pytest.approx(commission + expected_stamp_duty + transfer_fee)


def test_fund_pays_only_commission():
    assert COST_MODEL.compute_cost(100_000, np.datetime64("2024-06-28"), get_board("510300.SH"), is_sale=True) == 20


@pytest.mark.parametrize(
    ("purchase_date", "sale_date", "board", "expected_rate"),
    [
        ("2024-04-08", "2024-05-08", MAIN, 0.2),
        ("2024-04-08", "2024-05-09", MAIN, 0.1),
        ("2023-05-08", "2024-05-08", MAIN, 0.1),
        ("2023-05-08", "2024-05-09", MAIN, 0.0),
        ("2013-05-08", "2014-05-09", MAIN, 0.05),
        ("2024-04-08", "2024-05-08", FUND, 0.0),
    ],
)
def test_dividend_tax_rate_depends_on_holding_period_date_and_instrument(
    purchase_date, sale_date, board, expected_rate
):
    assert get_dividend_tax_rate(np.datetime64(purchase_date), np.datetime64(sale_date), board) == expected_rate
