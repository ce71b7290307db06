"""Features of a single symbol and of the trading calendar, as known at a day's close.

No feature changes when a symbol's prices are multiplied by a constant, reads a later bar, or looks back more than
`MAX_LOOKBACK_BARS`. A value that cannot be computed is NaN, and the `missing_` features indicate that to a model.

A saved model lists its features by name, so a changed formula needs a new name.
"""

from collections.abc import Iterator

import numpy as np

from morrow.components.features.panel import Panel
from morrow.components.market.boards import classify_limit_side
from morrow.components.market.calendars import TradingCalendar, infer_calendar

MAX_LOOKBACK_BARS = 270
_MAX_ABSOLUTE_RETURN = 0.3  # otherwise a listing day or a distorted price would dominate the volatility for months
_DEFAULT_VOLATILITY = 0.02  # until a symbol has an observed return
_VOLATILITY_WINDOW = 100
_RISKMETRICS_DECAY = 0.94
_WEEKEND_GAP_DAYS = 3  # from Friday to Monday; a longer gap is a holiday or a halt
_HOLIDAY_DECAY_DAYS = 4
_SENTINEL_DISTANCE = 1000  # trading days to the artificial holidays beyond both ends of a calendar
_EPOCH_WEEKDAY = 3  # 1970-01-01 was a Thursday

# (feature name, one value per panel row). Generators keep only one full-precision feature in memory at a time.
FeatureIterator = Iterator[tuple[str, np.ndarray]]


def clip_returns(log_returns: np.ndarray) -> np.ndarray:
    """Clip to ±0.3 and round, so that equal returns stay tied whatever the unit of the prices."""
    return log_returns.clip(-_MAX_ABSOLUTE_RETURN, _MAX_ABSOLUTE_RETURN).round(9)


def compute_ewma_volatility(panel: Panel) -> np.ndarray:
    """Return RiskMetrics' exponentially weighted daily volatility, truncated at 100 bars."""
    variance = panel.compute_ewm_mean(clip_returns(panel.log_return) ** 2, _VOLATILITY_WINDOW, _RISKMETRICS_DECAY)
    return np.sqrt(np.maximum(np.nan_to_num(variance, nan=_DEFAULT_VOLATILITY**2), 1e-8))


class BarReturns:
    """The components of each bar as clipped log price ratios, with its volatility and log traded value."""

    def __init__(self, panel: Panel) -> None:
        self._panel = panel
        self.volatility = compute_ewma_volatility(panel)
        close = panel.close
        open_price = panel.get_column("open")
        high = panel.get_column("high")
        low = panel.get_column("low")
        self.daily = clip_returns(panel.log_return)
        self.overnight = clip_returns(np.log(open_price / panel.get_column("pre_close")))
        self.intraday = clip_returns(np.log(close / open_price))
        self.upper_shadow = clip_returns(np.log(high / np.fmax(open_price, close)))
        self.lower_shadow = clip_returns(np.log(np.fmin(open_price, close) / low))
        self.range = clip_returns(np.log(high / low))
        # Traded value is continuous across a split, unlike the number of shares traded.
        traded_value = np.where(
            panel.get_column("amount") > 0, panel.get_column("amount"), panel.get_column("volume") * close
        )
        self.log_traded_value = np.log(np.where(traded_value > 0, traded_value, np.nan))

    @property
    def close_location(self) -> np.ndarray:
        """The position of the close in the day's range, from -1 at the low to 1 at the high."""
        return (self.lower_shadow - self.upper_shadow + self.intraday) / (self.range + 1e-4)

    def compute_abnormal_volume(self, window: int) -> np.ndarray:
        """Return the log traded value minus its mean over the last `window` bars."""
        return self.log_traded_value - self._panel.compute_rolling_mean(self.log_traded_value, window)


def _generate_bar_features(returns: BarReturns) -> FeatureIterator:
    """Yield the components of the current bar in units of volatility, and the unscaled return."""
    yield "return", returns.daily / returns.volatility
    yield "night", returns.overnight / returns.volatility
    yield "session", returns.intraday / returns.volatility
    yield "upper", returns.upper_shadow / returns.volatility
    yield "lower", returns.lower_shadow / returns.volatility
    yield "plain_return", returns.daily


def _generate_rolling_features(panel: Panel, returns: BarReturns) -> FeatureIterator:
    """Yield volatility, traded value and momentum, each relative to the symbol's own history."""
    volatility = returns.volatility
    yield "volatility", np.log(volatility)
    yield "range_5", np.log(panel.compute_rolling_mean(returns.range, 5) / volatility + 0.1)
    yield "volatility_120", np.log(np.sqrt(panel.compute_rolling_mean(returns.daily**2, 120) + 1e-8) / volatility)
    yield "close_in_range", returns.close_location
    for window in (5, 20, 120):
        yield f"turnover_{window}", returns.compute_abnormal_volume(window)
    for window in (5, 20, 60):
        yield f"momentum_{window}", panel.compute_rolling_mean(returns.daily, window) / volatility


def _generate_limit_features(panel: Panel, returns: BarReturns) -> FeatureIterator:
    """Yield whether the bar closed at a price limit, or reached the upper limit and closed below it."""
    close_side = np.where(
        np.isnan(returns.daily), np.nan, classify_limit_side(np.expm1(panel.log_return), panel.limit_ratio)
    )
    high_side = classify_limit_side(panel.get_column("high") / panel.get_column("pre_close") - 1, panel.limit_ratio)
    yield "limit_up", close_side.clip(0)
    yield "limit_ups_20", panel.compute_rolling_mean(close_side.clip(0), 20)
    yield "limit_broken", (1 - close_side.clip(0)) * (high_side == 1)
    yield "limit_down", (-close_side).clip(0)


def _count_non_trading_days(panel: Panel) -> np.ndarray:
    """Return the calendar days since the symbol's previous bar, beyond those of a weekend."""
    return np.maximum((panel.date - panel.shift_values(panel.date)).astype(int) - _WEEKEND_GAP_DAYS, 0)


def _generate_missing_data_features(panel: Panel, returns: BarReturns) -> FeatureIterator:
    """Yield the length of a preceding halt, and indicators of missing values."""
    yield "halted_before", np.log1p(_count_non_trading_days(panel))
    yield "missing_return", np.isnan(returns.daily)
    yield "missing_range", np.isnan(returns.range + returns.intraday)
    yield "missing_turnover", np.isnan(returns.log_traded_value)


def generate_symbol_features(panel: Panel, returns: BarReturns) -> FeatureIterator:
    """Yield the features that depend only on the symbol's own bars."""
    yield from _generate_bar_features(returns)
    yield from _generate_rolling_features(panel, returns)
    yield from _generate_limit_features(panel, returns)
    yield from _generate_missing_data_features(panel, returns)


def _compute_holiday_features(exchange: TradingCalendar, dates: np.ndarray) -> list[np.ndarray]:
    """Return, per date, the log lengths of the next two gaps and the proximity of the next and previous holiday."""
    gap_days = np.append(np.diff(exchange.days).astype(int), [1, 1])
    holiday_eves = np.concatenate(
        [[-_SENTINEL_DISTANCE], np.flatnonzero(gap_days > _WEEKEND_GAP_DAYS), [len(gap_days) + _SENTINEL_DISTANCE]]
    )
    session_index = (np.searchsorted(exchange.days, dates, "right") - 1).clip(0)
    next_holiday = np.searchsorted(holiday_eves, session_index)
    days_until_holiday = holiday_eves[next_holiday] - session_index
    days_since_holiday = session_index - holiday_eves[next_holiday - 1]
    return [
        np.log(gap_days[session_index]),
        np.log(gap_days[session_index + 1]),
        np.exp(-days_until_holiday / _HOLIDAY_DECAY_DAYS),
        np.exp(-days_since_holiday / _HOLIDAY_DECAY_DAYS),
    ]


def generate_calendar_features(panel: Panel) -> FeatureIterator:
    """Yield holiday and weekday features: speculative stocks tend to fall before a holiday and rise after it.

    This is not look-ahead, because exchanges publish their calendars a year in advance.
    """
    symbol_exchanges = [infer_calendar(symbol, panel.dates[:0]) for symbol in panel.symbols]
    exchanges = list(dict.fromkeys(symbol_exchanges))
    holiday_features = np.array([_compute_holiday_features(exchange, panel.dates) for exchange in exchanges])
    exchange_index = np.array([exchanges.index(exchange) for exchange in symbol_exchanges])[panel.symbol_index]
    for feature_index, name in enumerate(("days_to_next", "days_to_second", "break_ahead", "break_behind")):
        yield name, holiday_features[exchange_index, feature_index, panel.date_index]
    weekday = (panel.date.astype(int) + _EPOCH_WEEKDAY) % 7
    for weekday_index, name in enumerate(("monday", "tuesday", "wednesday", "thursday", "friday")):
        yield name, weekday == weekday_index
