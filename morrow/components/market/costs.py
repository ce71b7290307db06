"""Transaction costs and dividend tax of A-shares, by date."""

from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

from morrow.components.domain.bars import Day
from morrow.components.market.boards import Board

_MIN_COMMISSION = 5.0  # CNY per order


class _FeeRates(NamedTuple):
    """Fractions of the traded value, from `effective_date` on."""

    effective_date: str
    buy: float
    sell: float


class _DividendTaxRates(NamedTuple):
    """An individual's rates by holding period, from `effective_date` on."""

    effective_date: str
    up_to_one_month: float
    up_to_one_year: float
    over_one_year: float


_STAMP_DUTY_RATES = (
    _FeeRates("1990-01-01", 0.001, 0.001),
    _FeeRates("2007-05-30", 0.003, 0.003),
    _FeeRates("2008-04-24", 0.001, 0.001),
    _FeeRates("2008-09-19", 0.0, 0.001),
    _FeeRates("2023-08-28", 0.0, 0.0005),
)
_TRANSFER_FEE_RATES = (_FeeRates("1990-01-01", 0.00002, 0.00002), _FeeRates("2022-04-29", 0.00001, 0.00001))
_DIVIDEND_TAX_RATES = (
    _DividendTaxRates("1900-01-01", 0.2, 0.2, 0.2),
    _DividendTaxRates("2005-06-13", 0.1, 0.1, 0.1),
    _DividendTaxRates("2013-01-01", 0.2, 0.1, 0.05),
    _DividendTaxRates("2015-09-08", 0.2, 0.1, 0.0),
)


def get_dividend_tax_rate(purchase_date: Day, sale_date: Day, board: Board) -> float:
    """Return the fraction of the dividends that is withheld on sale. A fund's distributions are exempt."""
    if not board.is_taxed:
        return 0.0
    rates = max(rates for rates in _DIVIDEND_TAX_RATES if rates.effective_date <= str(sale_date))
    purchase = pd.Timestamp(purchase_date)
    sale = pd.Timestamp(sale_date)
    if sale <= purchase + pd.DateOffset(months=1):
        return rates.up_to_one_month
    return rates.up_to_one_year if sale <= purchase + pd.DateOffset(years=1) else rates.over_one_year


def _get_fee_rate(schedule: tuple[_FeeRates, ...], date: Day, is_sale: bool) -> float:
    rates = max(rates for rates in schedule if rates.effective_date <= str(date))
    return rates.sell if is_sale else rates.buy


@dataclass(frozen=True)
class CostModel:
    """`commission` and `slippage` are fractions of the traded value, and apply to purchases and to sales."""

    commission: float
    slippage: float

    def compute_cost(self, value: float, date: Day, board: Board, *, is_sale: bool) -> float:
        """Return the commission, stamp duty, transfer fee and slippage of one trade of `value`, all in CNY."""
        schedules = (_STAMP_DUTY_RATES, _TRANSFER_FEE_RATES) if board.is_taxed else ()
        fee_rate = sum(_get_fee_rate(schedule, date, is_sale) for schedule in schedules)
        commission = max(_MIN_COMMISSION, value * self.commission) if self.commission else 0
        return commission + value * (fee_rate + self.slippage)

    def compute_affordable_shares(self, budget: float, price: float, date: Day, board: Board) -> int:
        """Return the number of shares, in whole lots, that `budget` buys after costs."""
        return board.round_to_lots((budget - self.compute_cost(budget, date, board, is_sale=False)) / price)
