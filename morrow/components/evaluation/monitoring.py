"""Monitoring of deployed models: published forecasts against realized returns, and feature drift.

`forecasts` are rows of the ledger, with at least `symbol`, `as_of`, `date` and `last_close`.
"""

import numpy as np
import pandas as pd

from morrow.components.domain.bars import get_dates
from morrow.components.evaluation.daily_metrics import aggregate_price_errors
from morrow.components.evaluation.evaluator import ForecastOutcomes, compute_daily_errors
from morrow.components.evaluation.results import LiveRecord
from morrow.components.features.feature_statistics import FeatureStatistics
from morrow.components.features.panel import CrossSection, Panel
from morrow.components.storage.run_state import Drift

_DRIFT_EXEMPT_PREFIXES = ("days_to", "break_", "missing_")  # calendar features, and those that data validation checks
_RATIO_TOLERANCE = 0.002
_MIN_FEATURE_STD = 1e-6


def _is_price_rescaled(forecasts: pd.DataFrame, close_ratio: np.ndarray) -> np.ndarray:
    """Return, for each forecast, whether the stored prices have been adjusted by a common factor since it was made.

    `close_ratio` is the stored close over the forecast's `last_close`. A ratio other than 1 is an adjustment if an
    adjacent as-of date has the same ratio; otherwise that one close was corrected.
    """
    table = pd.DataFrame(
        {"symbol": forecasts["symbol"].to_numpy(), "as_of": get_dates(forecasts, "as_of"), "ratio": close_ratio}
    )
    ratios = table.groupby(["symbol", "as_of"])["ratio"].first()
    matches_previous = (ratios / ratios.groupby("symbol").shift(1) - 1).abs() < _RATIO_TOLERANCE
    matches_next = (ratios / ratios.groupby("symbol").shift(-1) - 1).abs() < _RATIO_TOLERANCE
    has_changed = (ratios - 1).abs() >= _RATIO_TOLERANCE
    is_rescaled = (matches_previous | matches_next) & has_changed
    return is_rescaled.reindex(pd.MultiIndex.from_frame(table[["symbol", "as_of"]])).to_numpy()


def _find_bar_rows(forecasts: pd.DataFrame, panel: Panel, *date_columns: str) -> list[np.ndarray]:
    """For each of `date_columns`, return the row of `panel` with each forecast's symbol and date; -1 if missing."""
    keys = pd.MultiIndex.from_arrays([panel.symbol_index, panel.date.astype(int)])
    symbol_indices = pd.Index(panel.symbols).get_indexer(forecasts["symbol"])
    return [
        keys.get_indexer(pd.MultiIndex.from_arrays([symbol_indices, get_dates(forecasts, column).astype(int)]))
        for column in date_columns
    ]


def get_bar_prices(forecasts: pd.DataFrame, panel: Panel, target: str) -> np.ndarray:
    """Return the `target` price on each forecast's date as its bar states it, with no adjustment; NaN without a bar."""
    (rows,) = _find_bar_rows(forecasts, panel, "date")
    return np.where(rows >= 0, panel.get_column(target)[rows], np.nan)


def compute_realized_returns(forecasts: pd.DataFrame, panel: Panel, target: str) -> np.ndarray:
    """Return the dividend-adjusted simple return from each forecast's `last_close` to the `target` price on its date.

    It is NaN if that date has no bar, because it is in the future or the symbol was halted, or if a return in between
    is missing.
    """
    if forecasts.empty:
        return np.empty(0)
    start_rows, end_rows = _find_bar_rows(forecasts, panel, "as_of", "date")
    cumulative_log_return = np.nancumsum(panel.log_return)
    missing_return_count = np.cumsum(np.isnan(panel.log_return))
    close_growth = np.exp(cumulative_log_return[end_rows] - cumulative_log_return[start_rows])
    growth = close_growth * panel.get_column(target)[end_rows] / panel.close[end_rows]
    close_ratio = np.where(start_rows >= 0, panel.close[start_rows] / forecasts["last_close"].to_numpy(), np.nan)
    # If the close was corrected later, the return must still lead from the forecast's `last_close` to the true price.
    growth *= np.where(_is_price_rescaled(forecasts, close_ratio), 1, close_ratio)
    has_all_returns = missing_return_count[end_rows] == missing_return_count[start_rows]
    return np.where((start_rows >= 0) & (end_rows >= 0) & has_all_returns, growth - 1, np.nan)


def join_outcomes(forecasts: pd.DataFrame, panel: Panel, target: str) -> ForecastOutcomes:
    """Convert the forecast prices to returns and pair them with the realized returns."""
    last_close = forecasts["last_close"].to_numpy()
    _, date_indices = np.unique(get_dates(forecasts, "as_of"), return_inverse=True)
    return ForecastOutcomes(
        cross_section=CrossSection(date_indices),
        last_close=last_close,
        quantiles=forecasts[["q05", "price", "q95"]].to_numpy() / last_close[:, None] - 1,
        p_up=forecasts["p_up"].to_numpy(),
        actual_returns=compute_realized_returns(forecasts, panel, target),
    )


def compute_live_record(forecasts: pd.DataFrame, panel: Panel, target: str) -> LiveRecord:
    """Evaluate the published `forecasts` of the shortest horizon that were made before their session opened."""
    forecast_count = len(forecasts)
    late_count = int(forecasts["late"].sum())
    is_shortest_horizon = forecasts["horizon"] == forecasts["horizon"].min()
    on_time_forecasts = forecasts[~forecasts["late"] & is_shortest_horizon]
    joined = join_outcomes(on_time_forecasts, panel, target)
    if np.isnan(joined.actual_returns).all():
        return LiveRecord(forecast_count, late_count)
    horizon = int(on_time_forecasts["horizon"].iloc[0])
    errors = aggregate_price_errors(compute_daily_errors(joined), horizon)
    return LiveRecord(forecast_count, late_count, horizon, errors)


def compute_loss_differentials(
    champion_forecasts: pd.DataFrame, challenger_forecasts: pd.DataFrame, panel: Panel, target: str
) -> np.ndarray:
    """Return the champion's daily pinball loss minus the challenger's, on the forecasts that both made.

    Only the challenger's shortest horizon is compared. Days without an outcome are omitted.
    """
    key_columns = ["symbol", "as_of", "horizon"]
    is_shortest_horizon = challenger_forecasts["horizon"] == challenger_forecasts["horizon"].min()
    challenger_forecasts = challenger_forecasts[is_shortest_horizon]
    shared_keys = challenger_forecasts[key_columns].merge(champion_forecasts[key_columns])
    if shared_keys.empty:
        return np.empty(0)

    def compute_daily_losses(forecasts: pd.DataFrame) -> np.ndarray:
        return compute_daily_errors(join_outcomes(shared_keys.merge(forecasts), panel, target)).pinball

    differentials = compute_daily_losses(champion_forecasts) - compute_daily_losses(challenger_forecasts)
    horizon = int(shared_keys["horizon"].iloc[0])
    differentials = differentials[::horizon]  # forecasts that overlap in time are not independent
    return differentials[~np.isnan(differentials)]


def measure_feature_drift(
    feature_names: list[str],
    training_statistics: FeatureStatistics,
    recent_statistics: FeatureStatistics,
    max_features: int = 5,
) -> list[Drift]:
    """Return the features whose recent mean differs most from the training mean, in training standard deviations."""
    mean_changes = np.where(
        recent_statistics.missing_fraction == 1, 0, recent_statistics.mean - training_statistics.mean
    )
    shifts = mean_changes / (training_statistics.std + _MIN_FEATURE_STD)
    drifts = [
        Drift(input=name, shift=float(shift))
        for name, shift in zip(feature_names, shifts)
        if not name.startswith(_DRIFT_EXEMPT_PREFIXES)
    ]
    return sorted(drifts, key=lambda feature_drift: -abs(feature_drift.shift))[:max_features]
