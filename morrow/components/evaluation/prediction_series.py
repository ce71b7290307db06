"""One symbol's predictions beside its outcomes, for charts."""

from dataclasses import dataclass

import numpy as np

from morrow.components.domain.arrays import StoredFloatArray
from morrow.components.evaluation.evaluator import Evaluator
from morrow.components.models.prediction import Prediction


@dataclass(frozen=True)
class PredictionSeries:
    """One value for each test day. `actual`, `lower`, `median` and `upper` are simple returns from `last_close`."""

    symbol: str
    dates: list[str]
    last_close: StoredFloatArray
    actual: StoredFloatArray
    lower: StoredFloatArray
    median: StoredFloatArray
    upper: StoredFloatArray


def extract_prediction_series(evaluator: Evaluator, prediction: Prediction) -> PredictionSeries | None:
    """Return the series of the symbol with the most observed outcomes, or None if there is no outcome."""
    panel = evaluator.dataset.panel
    is_observed = ~np.isnan(evaluator.actual_returns)
    if not is_observed.any():
        return None
    symbol_indices = panel.symbol_index[evaluator.rows]
    symbol_index = np.bincount(symbol_indices[is_observed]).argmax()
    is_selected = is_observed & (symbol_indices == symbol_index)
    rows = evaluator.rows[is_selected]
    lower, median, upper = evaluator.get_published_quantiles(prediction)[is_selected].T.astype(float)
    return PredictionSeries(
        symbol=panel.symbols[symbol_index],
        dates=panel.date[rows + 1].astype(str).tolist(),
        last_close=panel.close[rows].astype(float),
        actual=evaluator.actual_returns[is_selected].astype(float),
        lower=lower,
        median=median,
        upper=upper,
    )
