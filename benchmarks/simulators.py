"""Compare morrow's portfolio simulation with qlib's TopkDropoutStrategy on the same scores and costs.

Usage: simulators.py BARS SCORES QLIB_PYTHON

It uses main-board stocks from May 2022 to March 2023, when the price limit and the fees were the same for all of them.
The script runs itself under QLIB_PYTHON, which lacks morrow, so both libraries are imported inside the functions.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

FIRST_DATE = "2022-05-05"
LAST_DATE = "2023-03-15"
INITIAL_CASH = 1e7
HOLDING_COUNT = 20
SWAP_COUNTS = (2, 20)
BUY_COST_RATE = 0.0002 + 0.00001 + 0.0005  # commission, transfer fee and slippage
SELL_COST_RATE = BUY_COST_RATE + 0.001  # plus stamp duty


def run_qlib_backtests(directory):
    """Read bars.parquet and scores.parquet from `directory`, and write qlib's report for each swap count there."""
    from qlib_store import initialize_qlib

    bars = pd.read_parquet(directory / "bars.parquet")
    initialize_qlib(bars, directory / "store")
    from qlib.contrib.evaluate import backtest_daily
    from qlib.contrib.strategy import TopkDropoutStrategy

    scores = pd.read_parquet(directory / "scores.parquet").rename(columns={"date": "datetime", "symbol": "instrument"})
    scores = scores.astype({"datetime": "datetime64[ns]"}).set_index(["datetime", "instrument"])["score"].sort_index()
    exchange_options = {
        "limit_threshold": 0.0977,
        "deal_price": "close",
        "open_cost": BUY_COST_RATE,
        "close_cost": SELL_COST_RATE,
    }
    for swap_count in SWAP_COUNTS:
        strategy = TopkDropoutStrategy(
            signal=scores, topk=HOLDING_COUNT, n_drop=swap_count, risk_degree=1 / 1.05, forbid_all_trade_at_limit=False
        )
        report, _ = backtest_daily(
            FIRST_DATE,
            LAST_DATE,
            strategy,
            account=INITIAL_CASH,
            benchmark=bars["symbol"].iloc[0],
            exchange_kwargs=exchange_options,
        )
        report.to_parquet(directory / f"qlib{swap_count}.parquet")


def prepare_inputs(bars_path, scores_path, directory):
    """Write qlib's input files to `directory`, and return morrow's `Panel` and one score for each of its rows."""
    from morrow.components.domain.bars import BAR_COLUMNS, filter_bars_by_date, sort_bars
    from morrow.components.features.panel import Panel
    from morrow.components.market.cleaning import clean
    from morrow.components.market.factors import join_as_of
    from morrow.components.sources.files import read_bar_files
    from morrow.components.sources.readers.factor_tables import read_scores

    bars, _ = clean(filter_bars_by_date(read_bar_files(bars_path).bars, since="2022-04-01"))
    bars = sort_bars(bars[bars["symbol"].str.match("60|00")])
    bars[BAR_COLUMNS].astype({"symbol": "str"}).to_parquet(directory / "bars.parquet")
    panel = Panel(filter_bars_by_date(bars, FIRST_DATE, LAST_DATE))
    scores = join_as_of(panel.bars, read_scores(scores_path), "score", max_age_days=0)
    score_table = panel.bars[["symbol", "date"]].astype({"symbol": "str"}).assign(score=scores).dropna()
    score_table.to_parquet(directory / "scores.parquet")
    return panel, scores


def compare_simulations(panel, scores, swap_count, qlib_report):
    """Simulate morrow's portfolio, and print its return, costs and turnover with those of `qlib_report`."""
    from morrow.components.domain.settings import StudyOptions
    from morrow.components.portfolio.performance import compute_daily_turnover
    from morrow.components.portfolio.simulation import simulate_portfolio

    options = StudyOptions(holdings=HOLDING_COUNT, swaps=swap_count, cash=INITIAL_CASH, with_new=True)
    simulation = simulate_portfolio(panel, np.arange(len(panel)), scores, options)
    equity = pd.DataFrame({"morrow": simulation.equity, "qlib": qlib_report["account"].to_numpy()})
    metrics = {
        "return": equity.iloc[-1] / INITIAL_CASH - 1,
        "costs": [simulation.trades["cost"].sum() / INITIAL_CASH, qlib_report["total_cost"].iloc[-1] / INITIAL_CASH],
        "turnover": [compute_daily_turnover(simulation).mean(), qlib_report["turnover"].mean() / 2],  # one-way
    }
    correlation = equity.pct_change().corr().iloc[0, 1]
    print(f"{swap_count} swaps a day: the correlation of daily returns is {correlation:.4f}")
    print(pd.DataFrame(metrics).round(4))


def main(bars_path, scores_path, qlib_python):
    with tempfile.TemporaryDirectory() as directory:
        panel, scores = prepare_inputs(Path(bars_path), Path(scores_path), Path(directory))
        subprocess.run([qlib_python, __file__, directory], check=True, capture_output=True)
        for swap_count in SWAP_COUNTS:
            qlib_report = pd.read_parquet(Path(directory, f"qlib{swap_count}.parquet"))
            compare_simulations(panel, scores, swap_count, qlib_report)


if __name__ == "__main__":
    if len(sys.argv) == 2:  # the subprocess that `main` starts
        run_qlib_backtests(Path(sys.argv[1]))
    else:
        main(*sys.argv[1:])
