"""Walk-forward backtest from 2019 to April 2025 on the point-in-time constituents of the CSI 800.

Usage: recent_years.py DATA_DIRECTORY OUTPUT_DIRECTORY prepare|train|judge

prepare: Write the bars and the constituents to OUTPUT_DIRECTORY.
train: Write morrow's scores there. qlib_lightgbm.py writes qlib's.
judge: Simulate a portfolio for each scores file, with and without slippage.
"""

import sys
import tempfile
from pathlib import Path

import pandas as pd
from measurement import measure_morrow

from morrow.components.domain.bars import BAR_COLUMNS, get_symbols
from morrow.components.sources.files import merge_file_bars, read_bar_files

BARS_FILE_NAME = "bars.parquet"
MEMBERS_FILE_NAME = "members.csv"
RANGE_OPTIONS = ["--valid-from", "2017-01-01", "--test-from", "2019-01-01"]


def prepare_data(data_directory, output_directory):
    """Write the full history of the symbols in recent.parquet, and the CSI 300 and CSI 500 membership intervals."""
    tables = {name: read_bar_files(data_directory / f"{name}.parquet").bars for name in ("panel_a", "wide", "recent")}
    bars, _ = merge_file_bars(list(tables.values()))
    bars = bars.loc[bars["symbol"].isin(get_symbols(tables["recent"])), BAR_COLUMNS]
    output_directory.mkdir(exist_ok=True)
    bars.astype({"symbol": "str"}).to_parquet(output_directory / BARS_FILE_NAME)
    intervals = [pd.read_csv(data_directory / f"reference/{index_name}.csv") for index_name in ("csi300", "csi500")]
    pd.concat(intervals).to_csv(output_directory / MEMBERS_FILE_NAME, index=False)


def run_backtest(output_directory, *options):
    """Backtest the prepared data with the CLI `options`, and print the metrics."""
    data_arguments = [output_directory / BARS_FILE_NAME, "--members", output_directory / MEMBERS_FILE_NAME]
    with tempfile.TemporaryDirectory() as workspace:
        measurement = measure_morrow("backtest", *data_arguments, *RANGE_OPTIONS, *options, workspace=workspace)
    result = measurement.result
    print(*options, measurement, result["chosen"], result["ranking"], result["portfolio"], sep="\n  ")
    print(pd.DataFrame(result["by_year"]).filter(regex="year|(_ic|naive|coverage)$").round(4), flush=True)


def train_models(output_directory):
    """Write the walk-forward scores of the three recurrent networks to morrow.scores.parquet."""
    scores_path = output_directory / "morrow.scores.parquet"
    run_backtest(output_directory, "--refit-every", 500, "--models", "rnn,lstm,gru", "--predictions", scores_path)


def evaluate_scores(output_directory):
    """Backtest every *.scores.parquet file without slippage and with the default slippage."""
    for scores_path in sorted(output_directory.glob("*.scores.parquet")):
        run_backtest(output_directory, "--scores", scores_path, "--slippage", 0)
        run_backtest(output_directory, "--scores", scores_path)


def main(data_directory, output_directory, stage_name):
    pd.set_option("display.width", 200, "display.max_columns", 20)
    stages = {
        "prepare": lambda: prepare_data(Path(data_directory), Path(output_directory)),
        "train": lambda: train_models(Path(output_directory)),
        "judge": lambda: evaluate_scores(Path(output_directory)),
    }
    stages[stage_name]()


if __name__ == "__main__":
    main(*sys.argv[1:])
