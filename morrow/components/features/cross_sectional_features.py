"""Features that compare a stock with the other stocks of the same date, and features of the whole market.

The invariants stated in `base_features` hold here too.
"""

import numpy as np

from morrow.components.features.base_features import BarReturns, FeatureIterator
from morrow.components.features.neighbors import compute_neighbor_means
from morrow.components.features.panel import Panel

_BETA_WINDOW = 60
_BETA_PRIOR_VARIANCE = 2e-5  # shrinks beta toward 1


class MarketModel:
    """The decomposition of each bar's return into market and idiosyncratic parts, and series that features share."""

    def __init__(self, panel: Panel, returns: BarReturns) -> None:
        self.market_return = panel.cross_section.broadcast_daily_mean(returns.daily)
        self.beta = panel.compute_rolling_mean(returns.daily * self.market_return, _BETA_WINDOW) + _BETA_PRIOR_VARIANCE
        self.beta /= panel.compute_rolling_mean(self.market_return**2, _BETA_WINDOW) + _BETA_PRIOR_VARIANCE
        self.excess_return = returns.daily - self.market_return
        self.residual_return = returns.daily - self.beta * self.market_return
        self.residual_volatility = np.sqrt(panel.compute_rolling_mean(self.residual_return**2, 20) + 1e-7)
        self.abnormal_volume = returns.compute_abnormal_volume(20)
        self.log_price = panel.compute_cumulative_sum(returns.daily)


def _generate_market_features(panel: Panel, returns: BarReturns, market: MarketModel) -> FeatureIterator:
    """Yield the current bar relative to the market, and the state of the market."""
    cross_section = panel.cross_section
    market_volatility = np.sqrt(panel.compute_rolling_mean(market.market_return**2, 20) + 1e-6)
    dispersion = np.sqrt(cross_section.broadcast_daily_mean(market.excess_return**2)) + 1e-4
    yield "excess", market.excess_return / dispersion
    yield "residual", market.residual_return / market.residual_volatility
    yield (
        "excess_night",
        (returns.overnight - cross_section.broadcast_daily_mean(returns.overnight)) / returns.volatility,
    )
    yield "excess_turnover", market.abnormal_volume - cross_section.broadcast_daily_mean(market.abnormal_volume)
    yield "market", market.market_return / market_volatility
    yield "market_night", cross_section.broadcast_daily_mean(returns.overnight) / market_volatility
    yield "market_5", panel.compute_rolling_mean(market.market_return, 5) / market_volatility
    yield "market_risk", np.log(market_volatility)
    yield "market_spread", np.log(dispersion)
    yield "market_turnover", cross_section.broadcast_daily_mean(market.abnormal_volume)


def _generate_bar_factors(returns: BarReturns) -> FeatureIterator:
    """Yield the components of the current bar."""
    yield "return", returns.daily
    yield "night", returns.overnight
    yield "session", returns.intraday
    yield "range", returns.range
    yield "upper", returns.upper_shadow
    yield "lower", returns.lower_shadow


def _generate_risk_factors(panel: Panel, returns: BarReturns, market: MarketModel) -> FeatureIterator:
    """Yield total and idiosyncratic volatility, beta, and correlations with the market."""
    yield "volatility", returns.volatility
    yield "own_risk", market.residual_volatility
    yield "beta", market.beta
    yield "with_market", panel.compute_rolling_correlation(returns.daily, market.market_return, 20)
    yield "with_market_120", panel.compute_rolling_correlation(returns.daily, market.market_return, 120)


def _generate_abnormal_volume_factors(returns: BarReturns) -> FeatureIterator:
    """Yield the current traded value relative to its rolling means."""
    for window in (5, 20, 120):
        yield f"turnover_{window}", returns.compute_abnormal_volume(window)


def _generate_trend_factors(panel: Panel, returns: BarReturns, market: MarketModel) -> FeatureIterator:
    """Yield daily, overnight and intraday momentum, and the distances from rolling highs and lows."""
    rolling_mean = panel.compute_rolling_mean
    for window in (3, 5, 10, 20, 60, 120):
        yield f"momentum_{window}", rolling_mean(returns.daily, window)
    # Twelve months without the most recent one.
    yield "momentum_year", 12 * rolling_mean(returns.daily, 240) - rolling_mean(returns.daily, 20)
    yield "residual_5", rolling_mean(market.residual_return, 5) / market.residual_volatility
    for window in (20, 240):
        yield f"below_high_{window}", market.log_price - panel.compute_rolling_max(market.log_price, window)
    return_rank = panel.cross_section.compute_ranks(returns.daily)
    for window in (20, 120):
        yield f"above_low_{window}", market.log_price + panel.compute_rolling_max(-market.log_price, window)
        yield f"night_{window}", rolling_mean(returns.overnight, window)
        yield f"session_{window}", rolling_mean(returns.intraday, window)
        yield f"standing_{window}", rolling_mean(return_rank, window)


def _generate_distribution_factors(panel: Panel, returns: BarReturns, market: MarketModel) -> FeatureIterator:
    """Yield the extremes, skewness and autocorrelation of returns, and statistics conditional on the range."""
    rolling_mean = panel.compute_rolling_mean
    residual = market.residual_return
    yield "range_20", rolling_mean(returns.range, 20)
    yield "best_day_20", panel.compute_rolling_max(returns.daily, 20)
    yield "worst_day_20", panel.compute_rolling_max(-returns.daily, 20)
    yield "skew", rolling_mean(residual * residual * residual, 60) / (rolling_mean(residual**2, 60) + 1e-7) ** 1.5
    yield "persistence", panel.compute_rolling_correlation(residual, panel.shift_values(residual), 120)
    yield "night_with_session", panel.compute_rolling_correlation(returns.overnight, returns.intraday, 60)
    yield "close_in_range_20", rolling_mean(returns.close_location, 20)
    has_narrow_range = returns.range < rolling_mean(returns.range, 60) - 1e-8
    yield "calm_return", rolling_mean(market.excess_return * has_narrow_range, 120)
    del has_narrow_range
    side_of_moving_average = np.sign((market.log_price - rolling_mean(market.log_price, 20)).round(7))
    yield "range_when_high", rolling_mean(returns.range * side_of_moving_average, 20)


def _compute_volume_change(panel: Panel, returns: BarReturns) -> np.ndarray:
    return returns.log_traded_value - panel.shift_values(returns.log_traded_value)


def _generate_cost_basis_factors(panel: Panel, returns: BarReturns, market: MarketModel) -> FeatureIterator:
    """Yield the unrealized gain of recent buyers, and the mean squared daily change of the log traded value."""
    rolling_mean = panel.compute_rolling_mean
    volume_weight = np.exp(returns.compute_abnormal_volume(120))
    for window in (10, 60):
        cost_basis = rolling_mean(market.log_price * volume_weight, window) / rolling_mean(volume_weight, window)
        yield f"above_cost_{window}", market.log_price - cost_basis
    yield "surge_variance", rolling_mean(_compute_volume_change(panel, returns) ** 2, 20)


def _generate_neighbor_factors(panel: Panel, market: MarketModel, date_mask: np.ndarray) -> FeatureIterator:
    """Yield the returns and volume of the most correlated stocks, and the stock's difference from them."""
    series_by_name = {
        "1": market.excess_return,
        "5": panel.compute_rolling_mean(market.excess_return, 5),
        "20": panel.compute_rolling_mean(market.excess_return, 20),
        "turnover": market.abnormal_volume - panel.cross_section.broadcast_daily_mean(market.abnormal_volume),
    }
    standardized_returns = np.nan_to_num(market.residual_return / market.residual_volatility).clip(-3, 3)
    neighbor_means = compute_neighbor_means(panel, standardized_returns, list(series_by_name.values()), date_mask)
    for (name, series), neighbor_mean in zip(series_by_name.items(), neighbor_means):
        yield f"neighbours_{name}", neighbor_mean
        yield f"over_neighbours_{name}", series - neighbor_mean


def _generate_shadow_factors(panel: Panel, returns: BarReturns) -> FeatureIterator:
    """Yield the mean shadows and overnight gap in units of volatility: the movement outside the bar's body."""
    yield "upper_20", panel.compute_rolling_mean(returns.upper_shadow, 20) / returns.volatility
    yield "lower_20", panel.compute_rolling_mean(returns.lower_shadow, 20) / returns.volatility
    yield "night_size_20", panel.compute_rolling_mean(np.abs(returns.overnight), 20) / returns.volatility


def _generate_price_volume_factors(panel: Panel, returns: BarReturns, market: MarketModel) -> FeatureIterator:
    """Yield the co-movement of price and traded value, and the variance and trend of traded value."""
    rolling_correlation = panel.compute_rolling_correlation
    yield "price_with_turnover", rolling_correlation(market.log_price, returns.log_traded_value, 10)
    yield "return_with_turnover", rolling_correlation(returns.daily, returns.log_traded_value, 20)
    yield "return_with_surge", rolling_correlation(returns.daily, _compute_volume_change(panel, returns), 20)
    yield "night_after_turnover", rolling_correlation(returns.overnight, panel.shift_values(market.abnormal_volume), 20)
    yield "busy_return", panel.compute_rolling_mean(market.excess_return * market.abnormal_volume, 20)
    yield "turnover_variance", panel.compute_rolling_variance(returns.log_traded_value, 20)
    yield "turnover_trend", returns.compute_abnormal_volume(240) - market.abnormal_volume


def _generate_liquidity_factors(panel: Panel, returns: BarReturns) -> FeatureIterator:
    """Yield size, as mean log traded value, and Amihud-style illiquidity.

    Both need `amount`: volume times close includes each symbol's adjustment factor, so it is not comparable.
    """
    size = np.where(panel.get_column("amount") > 0, panel.compute_rolling_mean(returns.log_traded_value, 20), np.nan)
    yield "size", size
    yield "illiquidity", np.log(panel.compute_rolling_mean(np.abs(returns.daily), 20) + 1e-6) - size


def _generate_factors(panel: Panel, returns: BarReturns, market: MarketModel, date_mask: np.ndarray) -> FeatureIterator:
    """Yield the raw values that models receive only as ranks."""
    yield from _generate_bar_factors(returns)
    yield from _generate_risk_factors(panel, returns, market)
    yield from _generate_abnormal_volume_factors(returns)
    yield from _generate_trend_factors(panel, returns, market)
    yield from _generate_distribution_factors(panel, returns, market)
    yield from _generate_cost_basis_factors(panel, returns, market)
    yield from _generate_neighbor_factors(panel, market, date_mask)
    yield from _generate_shadow_factors(panel, returns)
    yield from _generate_price_volume_factors(panel, returns, market)
    yield from _generate_liquidity_factors(panel, returns)


def generate_cross_sectional_features(panel: Panel, returns: BarReturns, date_mask: np.ndarray) -> FeatureIterator:
    """Yield the market features, then each factor's rank within its date.

    Ranks are computed only for the dates in `date_mask`. They share one buffer, which the next iteration overwrites.
    """
    market = MarketModel(panel, returns)
    yield from _generate_market_features(panel, returns, market)
    rows = panel.select_rows(date_mask)
    cross_section = panel.get_cross_section(rows)
    ranks = np.zeros(len(panel), np.float32)
    for name, values in _generate_factors(panel, returns, market, date_mask):
        ranks[rows] = cross_section.compute_ranks(values[rows].round(7))
        yield f"rank_{name}", ranks
