"""Measure survivorship bias, and check that membership causes no look-ahead.

Usage: membership.py MEMBERS.csv PANEL...

Backtests with point-in-time constituents and with the last day's constituents. Then it randomizes the constituents from
`RANDOMIZED_FROM` and asserts that the earlier predictions are unchanged. It evaluates on the test range.
"""

import sys
import tempfile
from pathlib import Path

import pandas as pd
from measurement import measure_morrow

RANGE_OPTIONS = ["--since", "2015-01-01", "--valid-from", "2019-01-01", "--test-from", "2020-01-01"]
MODEL_OPTIONS = ["--models", "gru", "--refit-every", "never"]
LAST_UNCHANGED_DATE = "2021-06-30"
RANDOMIZED_FROM = "2021-07-01"
LAST_DATE = "2023-03-16"
OPEN_END_DATE = "9999-12-31"


def run_backtest(label, intervals, panel_paths):
    """Print a backtest on the membership `intervals`, and return its predictions before `RANDOMIZED_FROM`."""
    with tempfile.TemporaryDirectory() as workspace:
        members_path = Path(workspace, "members.csv")
        predictions_path = Path(workspace, "predictions.parquet")
        intervals.to_csv(members_path, index=False)
        options = [*RANGE_OPTIONS, *MODEL_OPTIONS, "--members", members_path, "--predictions", predictions_path]
        measurement = measure_morrow("backtest", *panel_paths, *options, workspace=workspace)
        result = measurement.result
        print(label, measurement, result["by_year"][-1], result["portfolio"], sep="\n  ", flush=True)
        predictions = pd.read_parquet(predictions_path).astype({"symbol": "str"})
    return predictions[predictions["as_of"] < RANDOMIZED_FROM].reset_index(drop=True)


def replace_later_members(intervals):
    """Return `intervals` with 500 random constituents from `RANDOMIZED_FROM` onward."""
    earlier_intervals = intervals[intervals["start"] < RANDOMIZED_FROM]
    earlier_intervals = earlier_intervals.assign(end=earlier_intervals["end"].clip(upper=LAST_UNCHANGED_DATE))
    random_intervals = intervals.drop_duplicates("symbol").sample(500, random_state=0)
    return pd.concat([earlier_intervals, random_intervals.assign(start=RANDOMIZED_FROM, end=OPEN_END_DATE)])


def main(members_path, *panel_paths):
    intervals = pd.read_csv(members_path).fillna(OPEN_END_DATE)
    expected = run_backtest("Point-in-time constituents", intervals, panel_paths)

    final_intervals = intervals[(intervals["start"] <= LAST_DATE) & (intervals["end"] >= LAST_DATE)]
    run_backtest("The last day's constituents on every date", final_intervals.assign(start="2005-01-01"), panel_paths)

    actual = run_backtest(f"Random constituents from {RANDOMIZED_FROM}", replace_later_members(intervals), panel_paths)
    pd.testing.assert_frame_equal(actual, expected, check_exact=True)
    print(f"The {len(expected):,} predictions before {RANDOMIZED_FROM} are identical.")


if __name__ == "__main__":
    main(*sys.argv[1:])
