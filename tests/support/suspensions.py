"""Synthetic bars of a stock that resumes trading after a suspension."""

import pandas as pd

from tests.support import synthetic

TRADED_PRICES = ["open", "high", "low", "close"]
RESUMPTION_INDEX = 50


def build_resumption(growth: float, suspension_days: int = 15, symbol: str = "600000.SH") -> pd.DataFrame:
    """Return bars whose close at row label `RESUMPTION_INDEX` is `growth` times its stated pre_close."""
    rows = synthetic.generate_rows(1, 60).assign(symbol=symbol)
    pre_close = rows.loc[RESUMPTION_INDEX - suspension_days - 1, "close"]
    factor = growth * pre_close / rows.loc[RESUMPTION_INDEX, "close"]
    rows.loc[RESUMPTION_INDEX:, [*synthetic.PRICES, "amount"]] *= factor
    rows.loc[RESUMPTION_INDEX, "pre_close"] = pre_close
    return rows.drop(range(RESUMPTION_INDEX - suspension_days, RESUMPTION_INDEX))
