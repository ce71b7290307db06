"""The card that the forecast page shows for each stock."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from morrow.components.domain.bars import get_dates
from morrow.components.evaluation.track_record import TRACK_RECORD_DAYS, HoldoutIntervals
from morrow.components.features.panel import Panel
from morrow.components.reporting.forecast_formatting import FormattedForecast
from morrow.components.reporting.interval_chart import IntervalChart, PriceIntervals, build_interval_chart


@dataclass(frozen=True)
class ForecastCard:
    """A symbol's forecast for its shortest horizon, those for longer horizons, and its recent history."""

    forecast: FormattedForecast
    later_forecasts: list[FormattedForecast]
    chart: IntervalChart
    chart_start_date: str


def _get_recorded_intervals(recorded_forecasts: pd.DataFrame, panel: Panel) -> np.ndarray:
    """Return the one-day interval that was forecast from each bar, as returns [bars, 2]; NaN if there is none."""
    forecasts = recorded_forecasts[recorded_forecasts["horizon"] == 1]
    bar_keys = pd.MultiIndex.from_arrays([panel.symbol_index, panel.date.astype(int)])
    symbol_indices = pd.Index(panel.symbols).get_indexer(forecasts["symbol"])
    rows = bar_keys.get_indexer(pd.MultiIndex.from_arrays([symbol_indices, get_dates(forecasts, "as_of").astype(int)]))
    returns = forecasts[["q05", "q95"]].to_numpy() / forecasts[["last_close"]].to_numpy() - 1
    is_in_panel = rows >= 0
    intervals = np.full((len(panel), 2), np.nan)
    intervals[rows[is_in_panel]] = returns[is_in_panel]
    return intervals


def _convert_to_prices(interval_returns: np.ndarray, start_prices: np.ndarray) -> PriceIntervals:
    return PriceIntervals(*(start_prices * (1 + interval_returns)).T)


def build_forecast_cards(
    forecasts: list[FormattedForecast],
    panel: Panel,
    target: str,
    recorded_forecasts: pd.DataFrame,
    test_intervals: HoldoutIntervals,
) -> list[ForecastCard]:
    """Build one card per symbol, in the order of `forecasts`. `panel` needs only the recent bars."""
    forecasts_by_symbol: dict[str, list[FormattedForecast]] = {}
    for forecast in forecasts:
        forecasts_by_symbol.setdefault(forecast.symbol, []).append(forecast)
    published_returns = _get_recorded_intervals(recorded_forecasts[~recorded_forecasts["late"]], panel)
    late_returns = _get_recorded_intervals(recorded_forecasts[recorded_forecasts["late"]], panel)
    target_to_close_ratio = panel.get_column(target) / panel.close
    symbol_indices = {symbol: index for index, symbol in enumerate(panel.symbols)}

    cards = []
    for symbol, (forecast, *later_forecasts) in forecasts_by_symbol.items():
        index = symbol_indices[symbol]
        rows = np.arange(panel.symbol_offsets[index], panel.symbol_offsets[index + 1])[-TRACK_RECORD_DAYS - 1 :]
        as_of_rows = rows[:-1]
        cumulative_return = np.nancumsum(panel.log_return[rows])
        adjusted_closes = forecast.row["last_close"] * np.exp(cumulative_return - cumulative_return[-1])
        # A forecast that is followed by a halt has no outcome, so its interval is not drawn.
        is_next_day_traded = np.diff(panel.session_index[rows]) == 1
        start_prices = np.where(is_next_day_traded, adjusted_closes[:-1], np.nan)[:, None]
        chart = build_interval_chart(
            (adjusted_closes * target_to_close_ratio[rows])[1:],
            published=_convert_to_prices(published_returns[as_of_rows], start_prices),
            late=_convert_to_prices(late_returns[as_of_rows], start_prices),
            test=_convert_to_prices(test_intervals.get_intervals(symbol, panel.date[as_of_rows]), start_prices),
            next_interval=(forecast.row["q05"], forecast.row["q95"]),
        )
        cards.append(ForecastCard(forecast, later_forecasts, chart, str(panel.date[rows[1]])))
    return cards
