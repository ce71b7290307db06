"""A test wrapper for `morrow.backtest` with precomputed scores."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

import morrow


@dataclass(frozen=True)
class BacktestOutput:
    """A backtest's "portfolio" JSON, its warnings joined by newlines, and its trades."""

    portfolio: dict
    warnings: str
    trades: pd.DataFrame

    @property
    def total_return(self):
        return np.prod([1 + year["portfolio"] for year in self.portfolio["by_year"]]) - 1

    @property
    def benchmark_return(self):
        return np.prod([1 + year["benchmark"] for year in self.portfolio["by_year"]]) - 1

    @property
    def day_count(self):
        return sum(year["days"] for year in self.portfolio["by_year"])

    def get_trade_dates(self, side):
        """Return the sorted distinct dates of the trades on `side`."""
        return sorted(set(self.trades.loc[self.trades["side"] == side, "date"]))


@dataclass(frozen=True)
class BacktestRunner:
    """Runs backtests that write their trades to `trades_path`."""

    trades_path: Path

    def run_backtest(self, bars, scores, **options):
        """Backtest `scores` on `bars`. `options` are passed to `morrow.backtest`."""
        result = morrow.backtest(bars, scores=scores, trades=self.trades_path, **options)
        trades = pd.read_csv(self.trades_path, encoding="utf-8-sig")
        return BacktestOutput(result["portfolio"], "\n".join(result["warnings"]), trades)
