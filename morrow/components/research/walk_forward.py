"""Walk-forward folds of a backtest. Each fold trains, validates and refits on earlier data, as a daily run does."""

import numpy as np

from morrow.components.features.panel import Panel
from morrow.components.features.spans import DataSplit, DateRange
from morrow.components.models.prediction import Prediction


def build_fold_splits(panel: Panel, first_split: DataSplit, refit_every: int | None) -> list[DataSplit]:
    """Return one split per `refit_every` trading days of the test range, or a single split if it is None.

    The training range expands. The validation range keeps its length and moves forward with the test range.
    """
    dates = panel.dates
    first_validation_index, first_test_index = np.searchsorted(dates, [first_split.valid.first, first_split.test.first])
    step = refit_every or len(dates)
    splits = []
    for offset in range(0, len(dates) - first_test_index, step):
        validation_start = first_validation_index + offset
        test_start = first_test_index + offset
        test_stop = min(test_start + step, len(dates))
        training_range = DateRange(first_split.train.first, dates[validation_start - 1])
        validation_range = DateRange(dates[validation_start], dates[test_start - 1])
        test_range = DateRange(dates[test_start], dates[test_stop - 1])
        splits.append(DataSplit(training_range, validation_range, test_range))
    return splits


def concat_fold_predictions(fold_rows: list[np.ndarray], predictions: list[Prediction]) -> Prediction:
    """Concatenate the folds' `predictions` in the panel's row order. `fold_rows` gives the panel rows of each.

    If only some folds have scores, those of the others are NaN.
    """
    quantiles = np.concatenate([prediction.quantiles for prediction in predictions])
    p_up = np.concatenate([prediction.p_up for prediction in predictions])
    scores = None
    if any(prediction.scores is not None for prediction in predictions):
        fold_scores = [
            np.full(len(prediction.quantiles), np.nan) if prediction.scores is None else prediction.scores
            for prediction in predictions
        ]
        scores = np.concatenate(fold_scores)
    row_order = np.argsort(np.concatenate(fold_rows))
    return Prediction(quantiles, p_up, scores).select_rows(row_order)
