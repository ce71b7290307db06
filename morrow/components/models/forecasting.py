"""Converts bars and a model to price forecasts. The daily run, backtests, the server and MLflow models all use it."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from morrow.components.domain.bars import (
    MEMBER_COLUMN,
    Day,
    get_dates,
    get_last_row_mask,
    get_symbol_offsets,
    get_symbols,
)
from morrow.components.domain.data_quality import ExcludedSymbol
from morrow.components.domain.errors import InvalidInputError
from morrow.components.domain.messages import Message, join_messages
from morrow.components.features.dataset import MIN_HISTORY_BARS, Dataset
from morrow.components.features.dataset_cache import DatasetCache
from morrow.components.features.kernels import RANK_SCALE
from morrow.components.features.panel import Panel
from morrow.components.features.spans import DateRange
from morrow.components.market.calendars import TradingCalendar, infer_calendars
from morrow.components.market.screening import MAX_STALE_DAYS, MIN_CROSS_SECTION_SIZE, ScreenedBars
from morrow.components.models.model import Model
from morrow.components.models.prediction import Prediction, Predictor

_MIN_PEERS_PER_DATE = MIN_CROSS_SECTION_SIZE // 2
_RECENT_DATE_WINDOW = np.timedelta64(60, "D")  # limits the search for the last few trading days
_MAX_REPORTED_EXCLUSIONS = 3


class LatestForecasts(NamedTuple):
    """The forecasts from each symbol's last bar. `undated_horizons` extend past the end of a trading calendar."""

    table: pd.DataFrame
    excluded_symbols: list[ExcludedSymbol]
    undated_horizons: list[int]


def _compute_scores_and_percentiles(
    panel: Panel, rows: np.ndarray, scores: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the scores and their percentiles in [0, 100]; NaN for an index or a date with fewer than two peers."""
    is_ranked = (panel.cross_section.peer_counts[panel.date_index[rows]] >= 2) & panel.is_stock[rows]
    published_scores = np.where(is_ranked, np.nan if scores is None else scores, np.nan)
    ranks = panel.get_cross_section(rows).compute_ranks(published_scores).astype(float)
    return published_scores, (100 * (ranks / RANK_SCALE + 0.5)).round(3).clip(0, 100)


def build_price_table(dataset: Dataset, rows: np.ndarray, prediction: Prediction, horizons: list[int]) -> pd.DataFrame:
    """Return one row per member bar and horizon, without those whose target date is past the end of the calendar.

    Prices are on the scale of the as-of close, and are clipped to what the price limits allow.
    """
    panel = dataset.panel
    scores, percentiles = _compute_scores_and_percentiles(panel, rows, prediction.scores)
    is_member = panel.is_member[rows]
    rows = rows[is_member]
    prediction = prediction.select_rows(is_member)
    scores = scores[is_member]
    percentiles = percentiles[is_member]

    symbols = pd.Categorical.from_codes(panel.symbol_index[rows], panel.symbols).remove_unused_categories()
    as_of = panel.date[rows].astype("datetime64[s]")
    close = panel.close[rows]
    limit_down, limit_up = panel.compute_price_bounds(rows, 1)
    has_limit = np.isfinite(limit_up)
    limit_down = np.where(has_limit, limit_down, np.nan)
    limit_up = np.where(has_limit, limit_up, np.nan)
    horizon_tables = []
    for horizon in horizons:
        horizon_index = dataset.task_spec.horizons.index(horizon)
        unclipped_prices = close * np.exp(prediction.quantiles[:, horizon_index].T.astype(float))
        lower, median, upper = unclipped_prices.clip(*panel.compute_price_bounds(rows, horizon))
        columns = {
            "symbol": symbols,
            "as_of": as_of,
            "date": panel.get_future_dates(rows, horizon).astype("datetime64[s]"),
            "horizon": horizon,
            "price": median,
            "q05": lower,
            "q95": upper,
            "score": scores,
            "stale": False,
            "last_close": close,
            "change": median / close - 1,
            "p_up": prediction.p_up[:, horizon_index].astype(float),
            "percentile": percentiles,
            "limit_up": limit_up,
            "limit_down": limit_down,
        }
        horizon_tables.append(pd.DataFrame(columns))
    return pd.concat(horizon_tables).sort_index(kind="stable").dropna(subset="date").reset_index(drop=True)


def get_min_symbol_count(model: Model) -> int:
    """Return the number of symbols that `model` needs: half its training universe if it is cross-sectional."""
    return max(_MIN_PEERS_PER_DATE, model.symbol_count // 2) if model.task_spec.is_cross_sectional else 1


def build_short_history_error(bars: pd.DataFrame) -> InvalidInputError:
    """Return the error for `bars` in which no symbol has enough history for a forecast."""
    return InvalidInputError(
        Message(
            "Too little history: a forecast needs {needed} bars of a symbol, and the most here is "
            "{count}. Give a longer history.",
            needed=MIN_HISTORY_BARS,
            count=np.diff(get_symbol_offsets(bars)).max(),
        )
    )


def _filter_rows_with_enough_peers(model: Model, panel: Panel, rows: np.ndarray) -> np.ndarray:
    """Drop dates with too few peers. Raise `InvalidInputError` if none remains, or if there are too few symbols."""
    symbol_count = len(np.unique(panel.symbol_index[rows[panel.is_peer[rows]]]))
    required_count = get_min_symbol_count(model)
    rows = rows[panel.cross_section.peer_counts[panel.date_index[rows]] >= _MIN_PEERS_PER_DATE]
    if symbol_count < required_count or not len(rows):
        raise InvalidInputError(
            Message(
                "Too few symbols: this model compares about {symbols} each day and needs {needed} with recent "
                "bars; there are {present}. Give the whole panel.",
                symbols=model.symbol_count,
                needed=required_count,
                present=symbol_count,
            )
        )
    return rows


def predict_prices_since(model: Model, dataset_cache: DatasetCache, first_date: Day) -> pd.DataFrame:
    """Return the forecasts from every clean bar on or after `first_date` that has enough history and peers."""
    dataset = dataset_cache.get_dataset(first_date, model.task_spec, model.feature_names)
    panel = dataset.panel
    missing_columns = [name for name in model.task_spec.exogenous_columns if np.isnan(panel.get_column(name)).all()]
    if missing_columns:
        raise InvalidInputError(
            Message("The model needs the columns {missing}, which the bars lack.", missing=", ".join(missing_columns))
        )
    if not panel.is_member[panel.date >= first_date].any():
        raise InvalidInputError(
            Message("None of the symbols is a member from {first} on. Check --members.", first=first_date)
        )
    rows = dataset.rows(DateRange(first_date, panel.dates[-1]))
    if not panel.is_member[rows].any():
        raise build_short_history_error(dataset_cache.screened.bars)
    if model.task_spec.is_cross_sectional:
        rows = _filter_rows_with_enough_peers(model, panel, rows)
    return build_price_table(dataset, rows, Predictor(dataset, rows).predict(model), model.published_horizons)


def find_non_members(screened: ScreenedBars) -> set[str]:
    """Return the symbols outside the universe at their last bar. They get neither a forecast nor an exclusion."""
    last_bars = screened.bars[get_last_row_mask(screened.bars)]
    return set(last_bars["symbol"][~last_bars[MEMBER_COLUMN]]) if MEMBER_COLUMN in last_bars else set()


def _explain_exclusion(
    last_date: Day, bar_count: int, exchange: TradingCalendar, oldest_as_of: Day, horizon: int
) -> str:
    """Return the reason why a member with `bar_count` bars through `last_date` has no forecast."""
    if last_date < oldest_as_of:
        return Message(
            "Its last bar, of {day}, is over {stale_days} trading days old.", day=last_date, stale_days=MAX_STALE_DAYS
        )
    if bar_count < MIN_HISTORY_BARS:
        return Message(
            "It has {count} usable bars, and a forecast needs {needed}.", count=bar_count, needed=MIN_HISTORY_BARS
        )
    if np.isnat(exchange.add_trading_days(last_date, horizon)):
        return str(exchange.build_out_of_range_error())
    return Message("Too few of its peers traded on {day}.", day=last_date)


def _list_exclusions(
    screened: ScreenedBars, last_dates: dict[str, Day], forecast_symbols: set[str], oldest_as_of: Day, horizon: int
) -> list[ExcludedSymbol]:
    """Return the members without a forecast: first those that screening excluded, then the rest."""
    bars = screened.bars
    non_member_symbols = find_non_members(screened)
    exclusions = [exclusion for exclusion in screened.excluded_symbols if exclusion.symbol not in non_member_symbols]
    handled_symbols = forecast_symbols | non_member_symbols | {exclusion.symbol for exclusion in exclusions}
    for symbol, bar_count, exchange in zip(get_symbols(bars), np.diff(get_symbol_offsets(bars)), infer_calendars(bars)):
        if symbol not in handled_symbols:
            reason = _explain_exclusion(last_dates[symbol], bar_count, exchange, oldest_as_of, horizon)
            exclusions.append(ExcludedSymbol(symbol, reason))
    return exclusions


def _describe_empty_result(exclusions: list[ExcludedSymbol]) -> Message:
    reasons = [join_messages([symbol, reason], ": ") for symbol, reason in exclusions[:_MAX_REPORTED_EXCLUSIONS]]
    return join_messages([Message("No symbol can be forecast."), *reasons])


def predict_latest_prices(model: Model, dataset_cache: DatasetCache) -> LatestForecasts:
    """Return each symbol's forecast from its last bar, and the reason for each member that has none."""
    screened = dataset_cache.screened
    dates = get_dates(screened.bars)
    recent_dates = np.unique(dates[dates >= screened.as_of - _RECENT_DATE_WINDOW])
    oldest_as_of = recent_dates[-1 - MAX_STALE_DAYS :][0]
    recent_forecasts = predict_prices_since(model, dataset_cache, oldest_as_of).astype({"symbol": "str"})

    last_dates = dict(zip(get_symbols(screened.bars), dates[get_last_row_mask(screened.bars)]))
    is_from_last_bar = recent_forecasts["as_of"] == recent_forecasts["symbol"].map(pd.Series(last_dates))
    is_excluded = recent_forecasts["symbol"].isin({exclusion.symbol for exclusion in screened.excluded_symbols})
    latest_forecasts = recent_forecasts[is_from_last_bar & ~is_excluded].reset_index(drop=True)
    latest_forecasts["stale"] = get_dates(latest_forecasts, "as_of") < dates.max()

    horizons = model.published_horizons
    exclusions = _list_exclusions(screened, last_dates, set(latest_forecasts["symbol"]), oldest_as_of, horizons[0])
    if latest_forecasts.empty:
        raise InvalidInputError(_describe_empty_result(exclusions))
    count_by_horizon = latest_forecasts["horizon"].value_counts()
    undated_horizons = [horizon for horizon in horizons if count_by_horizon.get(horizon, 0) < count_by_horizon.max()]
    return LatestForecasts(latest_forecasts, sorted(exclusions), undated_horizons)
