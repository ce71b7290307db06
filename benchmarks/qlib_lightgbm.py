"""Train qlib's LightGBM on Alpha158 with its published hyperparameters, on the folds of recent_years.py.

Usage: qlib_lightgbm.py OUTPUT_DIRECTORY

Run it in an environment with pyqlib, after `recent_years.py DATA OUTPUT_DIRECTORY prepare`.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from qlib_store import initialize_qlib

HYPERPARAMETERS = {
    "colsample_bytree": 0.8879,
    "learning_rate": 0.2,
    "subsample": 0.8789,
    "max_depth": 8,
    "num_leaves": 210,
    "lambda_l1": 205.6999,
    "lambda_l2": 580.9768,
}
FOLD_DAYS = 500
LABEL_HORIZON_DAYS = 2


def iterate_folds(calendar):
    """Yield each fold's inclusive (first date, last date) by segment. No label overlaps the next segment."""
    first_validation_index, first_test_index = calendar.searchsorted(["2017-01-01", "2019-01-01"])
    for offset in range(0, len(calendar) - first_test_index, FOLD_DAYS):
        validation_index = first_validation_index + offset
        test_index = first_test_index + offset
        yield {
            "train": (calendar[0], calendar[validation_index - LABEL_HORIZON_DAYS - 1]),
            "valid": (calendar[validation_index], calendar[test_index - LABEL_HORIZON_DAYS - 1]),
            "test": (calendar[test_index], calendar[min(test_index + FOLD_DAYS, len(calendar)) - 1]),
        }


def write_scores(output_directory, store_directory):
    """Write the test predictions of all folds to qlib.scores.parquet in `output_directory`."""
    from qlib.contrib.data.handler import Alpha158
    from qlib.contrib.model.gbdt import LGBModel
    from qlib.data.dataset import DatasetH
    from qlib.workflow import R

    bars = pd.read_parquet(output_directory / "bars.parquet")
    initialize_qlib(bars, store_directory, pd.read_csv(output_directory / "members.csv"))
    calendar = pd.DatetimeIndex(np.unique(bars["date"]))
    handler = Alpha158("all", calendar[0], calendar[-1])
    predictions = []
    for segments in iterate_folds(calendar):
        dataset = DatasetH(handler, segments)
        model = LGBModel(num_threads=1, **HYPERPARAMETERS)
        with R.start(experiment_name="baseline"):
            model.fit(dataset)
        predictions.append(model.predict(dataset))
    scores = pd.concat(predictions).rename("score").rename_axis(["date", "symbol"]).reset_index()
    scores.to_parquet(output_directory / "qlib.scores.parquet")


def main(output_directory):
    with tempfile.TemporaryDirectory() as temporary_directory:
        write_scores(Path(output_directory).resolve(), Path(temporary_directory, "store"))


if __name__ == "__main__":
    main(*sys.argv[1:])
