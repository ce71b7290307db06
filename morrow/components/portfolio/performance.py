"""Performance metrics of a simulated portfolio against its benchmark.

The field names of the three dataclasses are keys of the backtest's JSON output, and must not change.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from morrow.components.domain.bars import Json
from morrow.components.evaluation.significance import compute_hac_half_width
from morrow.components.features.kernels import RANK_SCALE
from morrow.components.features.styles import StyleExposures
from morrow.components.portfolio.benchmark import Benchmark
from morrow.components.portfolio.caveats import describe_survivorship_bias
from morrow.components.portfolio.simulation import SimulationResult

TRADING_DAYS_PER_YEAR = 243
_MAX_LISTED_HOLDINGS = 50  # plus any others that are held on the last day


@dataclass(frozen=True)
class YearlyReturn:
    """Simple returns over the `days` trading days of one calendar year; not annualized."""

    year: str
    days: int
    portfolio: float
    benchmark: float
    excess: float


@dataclass(frozen=True)
class HoldingSummary:
    """The number of days on which a symbol was held, and its portfolio weight on the last day."""

    symbol: str
    days: int
    last_weight: float


@dataclass(frozen=True)
class PerformanceMetrics:
    """A strategy's parameters and results. Returns are fractions, and costs and dividends are in currency units."""

    holdings: int
    swaps_a_day: int
    rebalance_every: int
    benchmark: str
    annual_return: float
    benchmark_annual_return: float
    excess_return: float
    excess_margin: float  # the half-width of the 95% confidence interval of `excess_return`
    verdict: str
    information_ratio: float
    sharpe: float
    max_drawdown: float
    benchmark_max_drawdown: float
    daily_turnover: float
    costs: float  # includes `dividend_tax`
    dividends: float
    dividend_tax: float
    filled: int  # the number of trades
    unfilled: dict[str, int]  # the number of blocked or reduced orders, by reason code
    volatility_percentile: float  # of the holdings among the peers; 50 is neutral
    size_percentile: float
    industry_active_share: float  # the fraction of the portfolio whose industry allocation differs from the peers'
    by_year: list[YearlyReturn]
    held: list[HoldingSummary]
    warning: str | None  # about survivorship bias

    @classmethod
    def from_json(cls, document: Json) -> "PerformanceMetrics":
        """Build the metrics from their JSON form, in which null stands for NaN."""
        values: Json = {name: np.nan if value is None else value for name, value in document.items()}
        values["warning"] = document["warning"]
        values["by_year"] = [YearlyReturn(**year) for year in document["by_year"]]
        values["held"] = [HoldingSummary(**holding) for holding in document["held"]]
        return cls(**values)


def compute_drawdown(equity: np.ndarray) -> np.ndarray:
    """Return each day's decline from the running maximum of `equity`, as a non-positive fraction."""
    return equity / np.maximum.accumulate(equity) - 1


def compute_daily_turnover(simulation: SimulationResult) -> np.ndarray:
    """Return each day's one-way turnover: half of the traded value, divided by the equity."""
    trades = simulation.trades
    date_indices = np.searchsorted(simulation.dates, trades["date"].to_numpy().astype("datetime64[D]"))
    trade_values = (trades["shares"] * trades["price"]).astype(float)
    return np.bincount(date_indices, trade_values, len(simulation.dates)) / 2 / simulation.equity


def compute_daily_excess_returns(simulation: SimulationResult, benchmark: Benchmark) -> np.ndarray:
    """Return the portfolio's daily log return minus the benchmark's, from the second day on."""
    return np.diff(np.log(simulation.equity / benchmark.values))


def _compute_simple_returns(values: np.ndarray) -> np.ndarray:
    return np.diff(values) / values[:-1]


def _compute_annual_return(values: np.ndarray) -> float:
    return float((values[-1] / values[0]) ** (TRADING_DAYS_PER_YEAR / (len(values) - 1)) - 1)


def _compute_sharpe_ratio(daily_returns: np.ndarray) -> float:
    """Return the annualized ratio of the mean to the standard deviation; NaN for constant returns."""
    std = daily_returns.std()
    return float(daily_returns.mean() / std * TRADING_DAYS_PER_YEAR**0.5) if std > 0 else np.nan


def _compute_excess_half_width(excess_log_returns: np.ndarray, annual_excess: float, benchmark_return: float) -> float:
    """Return the confidence half-width of the mean daily log excess return, rescaled to the unit of `annual_excess`."""
    mean_excess = excess_log_returns.mean()
    scale = annual_excess / mean_excess if abs(mean_excess) > 1e-12 else TRADING_DAYS_PER_YEAR * (1 + benchmark_return)
    return scale * compute_hac_half_width(excess_log_returns)


def _classify_excess_return(excess_return: float, half_width: float) -> str:
    if excess_return > half_width:
        return "beats-benchmark"
    return "trails-benchmark" if -excess_return > half_width else "ties-benchmark"


def _compute_yearly_returns(simulation: SimulationResult, benchmark: Benchmark) -> list[YearlyReturn]:
    log_returns = pd.DataFrame(
        {"portfolio": np.diff(np.log(simulation.equity)), "benchmark": np.diff(np.log(benchmark.values))}
    )
    by_year = log_returns.groupby(simulation.dates[1:].astype("datetime64[Y]").astype(str))
    day_counts = by_year.size()
    yearly_returns = []
    for year, portfolio_return, benchmark_return in np.expm1(by_year.sum()).itertuples():
        excess = portfolio_return - benchmark_return
        yearly_returns.append(
            YearlyReturn(str(year), int(day_counts[year]), portfolio_return, benchmark_return, excess)
        )
    return yearly_returns


def _summarize_holdings(simulation: SimulationResult) -> list[HoldingSummary]:
    """Return the symbols that were held longest, and all that are held on the last day, longest first."""
    panel = simulation.market.panel
    positions = simulation.position_history
    positions = positions.assign(symbol=np.array(panel.symbols, object)[panel.symbol_index[positions["row"]]])
    last_date_index = simulation.market.first_date_index + len(simulation.dates) - 1
    last_weights = positions[positions["date_index"] == last_date_index].set_index("symbol")["weight"]
    day_counts = positions["symbol"].value_counts()
    is_listed = day_counts.index.isin(last_weights.index) | (np.arange(len(day_counts)) < _MAX_LISTED_HOLDINGS)
    return [
        HoldingSummary(str(symbol), int(day_count), float(last_weights.get(symbol, 0)))
        for symbol, day_count in day_counts[is_listed].items()
    ]


def _compute_exposure_percentile(simulation: SimulationResult, styles: StyleExposures, exposures: np.ndarray) -> float:
    """Return the weighted mean cross-sectional percentile of the holdings. `exposures` has one value per bar."""
    ranks = np.full(len(styles.panel), np.nan)
    ranks[styles.rows] = styles.cross_section.compute_ranks(exposures[styles.rows])
    position_ranks = ranks[simulation.position_history["row"]]
    weights = simulation.position_history["weight"].to_numpy()
    total_weight = weights[~np.isnan(position_ranks)].sum()
    if not total_weight:
        return np.nan
    mean_rank = np.nansum(position_ranks * weights) / total_weight
    return float(100 * (mean_rank / RANK_SCALE + 0.5))


def _compute_industry_active_share(simulation: SimulationResult, styles: StyleExposures) -> float:
    """Return the active share of the industry weights averaged over all dates, which shows only a persistent tilt."""
    industry = styles.panel.industry
    positions = simulation.position_history
    if positions.empty or not industry[styles.rows].any():
        return np.nan
    portfolio_weights = positions["weight"].groupby(industry[positions["row"]]).sum()
    peer_weights = pd.Series(industry[styles.rows]).value_counts(normalize=True)
    return float((portfolio_weights / portfolio_weights.sum()).sub(peer_weights, fill_value=0).abs().sum() / 2)


def compute_performance_metrics(
    simulation: SimulationResult, benchmark: Benchmark, styles: StyleExposures
) -> PerformanceMetrics:
    """Compute all metrics of `simulation`. `styles` has the exposures of the same panel."""
    annual_return = _compute_annual_return(simulation.equity)
    benchmark_return = _compute_annual_return(benchmark.values)
    excess_return = annual_return - benchmark_return
    half_width = _compute_excess_half_width(
        compute_daily_excess_returns(simulation, benchmark), excess_return, benchmark_return
    )
    returns = _compute_simple_returns(simulation.equity)
    return PerformanceMetrics(
        holdings=simulation.strategy.holdings,
        swaps_a_day=simulation.strategy.swaps,
        rebalance_every=simulation.strategy.rebalance_every,
        benchmark=benchmark.name,
        annual_return=annual_return,
        benchmark_annual_return=benchmark_return,
        excess_return=excess_return,
        excess_margin=half_width,
        verdict=_classify_excess_return(excess_return, half_width),
        information_ratio=_compute_sharpe_ratio(returns - _compute_simple_returns(benchmark.values)),
        sharpe=_compute_sharpe_ratio(returns),
        max_drawdown=float(compute_drawdown(simulation.equity).min()),
        benchmark_max_drawdown=float(compute_drawdown(benchmark.values).min()),
        daily_turnover=float(compute_daily_turnover(simulation).mean()),
        costs=float(simulation.trades["cost"].sum()),
        dividends=float(simulation.dividends.sum()),
        dividend_tax=float(simulation.trades["dividend_tax"].sum()),
        filled=len(simulation.trades),
        unfilled=simulation.unfilled_counts,
        volatility_percentile=_compute_exposure_percentile(simulation, styles, styles.factors.volatility),
        size_percentile=_compute_exposure_percentile(simulation, styles, styles.factors.size),
        industry_active_share=_compute_industry_active_share(simulation, styles),
        by_year=_compute_yearly_returns(simulation, benchmark),
        held=_summarize_holdings(simulation),
        warning=describe_survivorship_bias(simulation.market.panel),
    )
