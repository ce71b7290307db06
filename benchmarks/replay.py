"""Compare the skill of daily fine-tuning with that of daily retraining from scratch.

Usage: replay.py PANEL.parquet

Replays 60 daily runs with a GRU on the panel's first 150 stocks. The reference is a backtest that trains, validates and
refits for every day.
"""

import os
import sys
import tempfile
from pathlib import Path
from unittest import mock

import pandas as pd

import morrow

RUN_COUNT = 60
SYMBOL_COUNT = 150
FIRST_DATE = 20160101
LAST_DATE = 20230316
LABEL_HORIZON_DAYS = 2


def format_date(trade_date):
    """Convert 20230316 to "2023-03-16"."""
    return str(pd.Timestamp(str(trade_date)).date())


def replay_daily_runs(bars_path, run_dates, workspace):
    """Return the forecasts, except stale ones, of one daily run on each of `run_dates`."""
    forecasts = []
    for date in run_dates:
        with mock.patch.dict(os.environ, MORROW_NOW=f"{date}T19:00"):
            forecasts += morrow.run(bars_path, models="gru", workspace=workspace)["forecasts"]
    return pd.DataFrame(forecasts).query("not stale")


def run_retraining_backtest(bars_path, dates, first_test_index, workspace):
    """Return the predictions of a backtest that retrains daily. Like a daily run, it validates on 20% of `dates`."""
    predictions_path = workspace / "predictions.parquet"
    morrow.backtest(
        bars_path,
        models="gru",
        refit_every=1,
        valid_from=dates[first_test_index - len(dates) // 5],
        test_from=dates[first_test_index],
        predictions=predictions_path,
        workspace=workspace,
    )
    return pd.read_parquet(predictions_path).astype({"symbol": str, "as_of": str})


def compute_outcomes(bars):
    """Return, by as-of date and symbol, the close, the next day's return and the return of the day after that."""
    closes = bars.pivot(index="trade_date", columns="ts_code", values="close").rename(index=format_date)
    tables = {
        "close": closes,
        "next_return": closes.shift(-1) / closes - 1,
        "holding_return": closes.shift(-2) / closes.shift(-1) - 1,
    }
    return pd.concat({name: table.stack() for name, table in tables.items()}, axis=1).rename_axis(["as_of", "symbol"])


def compute_cross_section_metrics(rows):
    """Return the metrics of one as-of date's forecasts, joined with their outcomes."""
    actual_prices = rows["close"] * (1 + rows["next_return"])
    mean_absolute_error = ((actual_prices - rows["price"]).abs() / rows["close"]).mean()
    return pd.Series(
        {
            "IC": rows["score"].corr(rows["holding_return"]),
            "Rank IC": rows["score"].corr(rows["holding_return"], "spearman"),
            "MAE ÷ naive MAE": mean_absolute_error / rows["next_return"].abs().mean(),
            "Interval coverage": actual_prices.between(rows["q05"], rows["q95"]).mean(),
        }
    )


def compute_daily_metrics(forecasts, outcomes):
    """Return one row of metrics for each as-of date."""
    rows = forecasts.join(outcomes, on=["as_of", "symbol"]).dropna(subset=["next_return", "holding_return"])
    return rows.groupby("as_of").apply(compute_cross_section_metrics)


def main(panel_path):
    bars = pd.read_parquet(panel_path).query(f"{FIRST_DATE} <= trade_date <= {LAST_DATE}")
    bars = bars[bars["ts_code"].isin(sorted(bars["ts_code"].unique())[:SYMBOL_COUNT])]
    dates = [format_date(trade_date) for trade_date in sorted(bars["trade_date"].unique())]
    first_run_index = len(dates) - LABEL_HORIZON_DAYS - RUN_COUNT
    with tempfile.TemporaryDirectory() as directory:
        bars_path = Path(directory, "panel.parquet")
        bars.to_parquet(bars_path)
        run_dates = dates[first_run_index:-LABEL_HORIZON_DAYS]
        fine_tuned_forecasts = replay_daily_runs(bars_path, run_dates, Path(directory, "daily"))
        retrained_forecasts = run_retraining_backtest(bars_path, dates, first_run_index, Path(directory, "backtest"))

    outcomes = compute_outcomes(bars)
    fine_tuned_metrics = compute_daily_metrics(fine_tuned_forecasts, outcomes)
    retrained_metrics = compute_daily_metrics(retrained_forecasts, outcomes)
    differences = (fine_tuned_metrics - retrained_metrics).dropna()
    summary = {
        "Fine-tuned": fine_tuned_metrics.mean(),
        "Retrained": retrained_metrics.mean(),
        "Difference": differences.mean(),
        "±95%": 1.96 * differences.sem(),
    }
    print(f"{len(bars):,} bars, {len(differences)} daily runs\n{pd.DataFrame(summary).round(4)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
