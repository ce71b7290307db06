"""Unit-root tests on the training range. They select exogenous transforms, and justify modeling returns."""

import math
import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from morrow.components.domain.messages import Message
from morrow.components.features.exogenous import Transform, transform_column
from morrow.components.features.panel import Panel
from morrow.components.features.spans import DateRange

_SIGNIFICANCE_LEVEL = 0.05
_MAX_TESTED_SYMBOLS = 10
_MIN_TESTED_BARS = 60


class StationarityResult(NamedTuple):
    """The p-values of one symbol's log price before and after differencing. The field names are stored keys.

    ADF's null hypothesis is a unit root, and KPSS's is stationarity. KPSS p-values are limited to [0.01, 0.1].
    """

    symbol: str
    adf_before: float
    kpss_before: float
    adf_after: float
    kpss_after: float


class TransformChoice(NamedTuple):
    """An exogenous column's transform, and its median p-values over symbols. The field names are stored keys."""

    extra: str
    adf_p: float
    kpss_p: float
    transform: Transform


def compute_adf_p_value(series: np.ndarray) -> float:
    """Return the p-value of the augmented Dickey-Fuller test; NaN for a constant series."""
    from statsmodels.tsa.stattools import adfuller  # the import takes a second, and most daily runs need no test

    with warnings.catch_warnings(action="ignore"):
        return float(adfuller(series, result_object=True).pvalue) if np.ptp(series) > 0 else float("nan")


def _compute_kpss_p_value(series: np.ndarray) -> float:
    from statsmodels.tsa.stattools import kpss

    with warnings.catch_warnings(action="ignore"):  # it warns whenever the statistic is outside its lookup table
        return float(kpss(series, result_object=True).pvalue) if np.ptp(series) > 0 else float("nan")


def iterate_training_rows(
    panel: Panel, train_range: DateRange, is_observed: np.ndarray | bool = True
) -> Iterator[np.ndarray]:
    """Yield the training rows of each of up to ten evenly spaced symbols that have at least 60 such rows."""
    is_in_range = (panel.date >= train_range.first) & (panel.date <= train_range.last)
    rows = np.flatnonzero(is_in_range & panel.is_member & is_observed)
    eligible_symbols = np.flatnonzero(np.bincount(panel.symbol_index[rows]) >= _MIN_TESTED_BARS)
    stride = max(1, math.ceil(len(eligible_symbols) / _MAX_TESTED_SYMBOLS))
    for symbol_index in eligible_symbols[::stride]:
        yield rows[panel.symbol_index[rows] == symbol_index]


def compute_log_prices(panel: Panel, target: str, rows: np.ndarray) -> np.ndarray:
    """Return one symbol's adjusted log `target` price, relative to the close before its first row."""
    offset_from_close = np.log(panel.get_column(target)[rows] / panel.close[rows])
    return np.nancumsum(panel.log_return[rows]) + np.nan_to_num(offset_from_close)


def run_stationarity_tests(panel: Panel, target: str, train_range: DateRange) -> list[StationarityResult]:
    """Run ADF and KPSS on the log prices and log returns of a sample of symbols."""
    results = []
    for rows in iterate_training_rows(panel, train_range):
        levels = compute_log_prices(panel, target, rows)
        differences = np.diff(levels)
        result = StationarityResult(
            symbol=panel.symbols[panel.symbol_index[rows[0]]],
            adf_before=compute_adf_p_value(levels),
            kpss_before=_compute_kpss_p_value(levels),
            adf_after=compute_adf_p_value(differences),
            kpss_after=_compute_kpss_p_value(differences),
        )
        results.append(result)
    return results


def choose_transform(panel: Panel, column: str, train_range: DateRange) -> TransformChoice:
    """Choose differencing unless ADF rejects a unit root; otherwise demeaning if KPSS rejects stationarity."""
    levels = transform_column(panel, column, Transform.LEVEL)
    samples = [levels[rows] for rows in iterate_training_rows(panel, train_range, ~np.isnan(levels))]
    # A series with at most two distinct values is an indicator, and has no trend to remove.
    varying_samples = [sample for sample in samples if len(np.unique(sample)) > 2]
    if not varying_samples:
        return TransformChoice(column, np.nan, np.nan, Transform.LEVEL)
    adf_p_value = float(np.median([compute_adf_p_value(sample) for sample in varying_samples]))
    kpss_p_value = float(np.median([_compute_kpss_p_value(sample) for sample in varying_samples]))
    if adf_p_value >= _SIGNIFICANCE_LEVEL:
        transform = Transform.DIFFERENCE
    elif kpss_p_value < _SIGNIFICANCE_LEVEL:
        transform = Transform.DEVIATION
    else:
        transform = Transform.LEVEL
    return TransformChoice(column, adf_p_value, kpss_p_value, transform)


def summarize_results(results: list[StationarityResult]) -> str:
    """Return a message with the number of series for which ADF rejects a unit root, before and after differencing."""
    return Message(
        "ADF rejects a unit root for {before} of {count} series as log prices, and for {after} after "
        "differencing. Models see the first difference of the log price, divided by trailing "
        "volatility.",
        before=sum(result.adf_before < _SIGNIFICANCE_LEVEL for result in results),
        count=len(results),
        after=sum(result.adf_after < _SIGNIFICANCE_LEVEL for result in results),
    )
