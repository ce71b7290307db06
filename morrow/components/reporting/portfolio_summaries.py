"""The sentences, tables and sections of a portfolio backtest: performance, holdings and ranking quality."""

import numpy as np
import pandas as pd

from morrow.components.domain.messages import Message
from morrow.components.evaluation.evaluator import Evaluator
from morrow.components.evaluation.results import DailyCorrelations
from morrow.components.market.securities import Securities, Security
from morrow.components.portfolio.benchmark import Benchmark
from morrow.components.portfolio.performance import PerformanceMetrics, compute_daily_turnover, compute_drawdown
from morrow.components.portfolio.simulation import SimulationResult
from morrow.components.reporting.blocks import (
    DARK_COLOR,
    MUTED_COLOR,
    Section,
    Table,
    build_chart,
    build_section,
    build_series,
    build_table,
    format_number,
)

_IC_WINDOW_DAYS = 60
_MIN_IC_WINDOW_DAYS = 10
_TURNOVER_WINDOW_DAYS = 20
_DECILE_COUNT = 10
_VERDICT_SENTENCES = {
    "beats-benchmark": Message("The outperformance is statistically significant."),
    "ties-benchmark": Message("The difference is not statistically significant."),
    "trails-benchmark": Message("The underperformance is statistically significant."),
}
_UNFILLED_REASON_LABELS = {
    "halted": Message("Orders blocked by a halt"),
    "doubted_price": Message("Orders blocked by an unconfirmed price"),
    "limit_up": Message("Buy orders blocked by the upper limit"),
    "limit_down": Message("Sell orders blocked by the lower limit"),
    "no_room": Message("Buy orders canceled after an unfilled sale"),
    "cut_by_cash": Message("Buy orders reduced for lack of cash"),
    "cut_by_turnover": Message("Orders capped at 10% of the day's traded value"),
}


def build_performance_headline(performance: PerformanceMetrics) -> str:
    """Compare the portfolio's annual return with the benchmark's, and state the verdict."""
    return Message(
        "After costs it returned {portfolio_return:+.1%} a year, against {benchmark_return:+.1%} for {benchmark}: "
        "an excess return of {excess_return:+.1%} ± {margin}. {verdict}",
        portfolio_return=performance.annual_return,
        benchmark_return=performance.benchmark_annual_return,
        benchmark=performance.benchmark,
        excess_return=performance.excess_return,
        margin=format_number(performance.excess_margin, ".1%"),
        verdict=_VERDICT_SENTENCES[performance.verdict],
    )


def describe_strategy(performance: PerformanceMetrics) -> str:
    """Describe the strategy's parameters."""
    return Message(
        "It held the top {holdings}, and swapped at most {swaps} at a time. Trading days between swaps: {every}.",
        holdings=performance.holdings,
        swaps=performance.swaps_a_day,
        every=performance.rebalance_every,
    )


def build_performance_table(performance: PerformanceMetrics) -> Table:
    """Build the table of risk, cost, exposure and execution statistics."""
    values = {
        Message("Information ratio"): format_number(performance.information_ratio, ".2f"),
        Message("Sharpe ratio"): format_number(performance.sharpe, ".2f"),
        Message("Maximum drawdown"): f"{performance.max_drawdown:.1%}",
        Message("Benchmark's maximum drawdown"): f"{performance.benchmark_max_drawdown:.1%}",
        Message("Daily turnover"): f"{performance.daily_turnover:.1%}",
        Message("Costs paid"): f"{performance.costs:,.0f}",
        Message("Dividends received"): f"{performance.dividends:,.0f}",
        Message("Dividend tax, included in the costs"): f"{performance.dividend_tax:,.0f}",
        Message("The holdings' percentile in volatility"): format_number(performance.volatility_percentile, ".0f"),
        Message("The holdings' percentile in size"): format_number(performance.size_percentile, ".0f"),
        Message("Active share by industry"): format_number(performance.industry_active_share, ".0%"),
        Message("Orders filled"): f"{performance.filled:,}",
    }
    values |= {_UNFILLED_REASON_LABELS[reason]: f"{count:,}" for reason, count in performance.unfilled.items()}
    return build_table([Message("Portfolio"), ""], values.items())


def build_yearly_returns_table(performance: PerformanceMetrics) -> Table:
    """Build the table of portfolio, benchmark and excess returns by calendar year."""
    columns = [Message("Year"), Message("Days"), Message("Portfolio"), Message("Benchmark"), Message("Excess")]
    rows = [
        [year.year, year.days, f"{year.portfolio:+.1%}", f"{year.benchmark:+.1%}", f"{year.excess:+.1%}"]
        for year in performance.by_year
    ]
    return build_table(columns, rows)


def build_portfolio_section(
    simulation: SimulationResult, benchmark: Benchmark, performance: PerformanceMetrics
) -> Section:
    """Show equity, drawdown and turnover over time, with the performance tables."""
    dates = simulation.dates
    portfolio_label = Message("Portfolio")
    benchmark_label = Message("Benchmark")
    equity_series = [
        build_series(portfolio_label, dates, simulation.equity / simulation.equity[0]),
        build_series(benchmark_label, dates, benchmark.values, color=DARK_COLOR),
    ]
    drawdown_series = [
        build_series(portfolio_label, dates, 100 * compute_drawdown(simulation.equity)),
        build_series(benchmark_label, dates, 100 * compute_drawdown(benchmark.values), color=DARK_COLOR),
    ]
    mean_turnover = pd.Series(compute_daily_turnover(simulation)).rolling(_TURNOVER_WINDOW_DAYS, min_periods=1).mean()
    turnover_series = build_series(portfolio_label, dates, 100 * mean_turnover, color=MUTED_COLOR)
    return build_section(
        portfolio_label,
        build_chart(Message("Equity"), equity_series, is_wide=True),
        build_yearly_returns_table(performance),
        build_performance_table(performance),
        build_chart(Message("Drawdown"), drawdown_series, y_label="%"),
        build_chart(Message("Daily turnover"), [turnover_series], y_label="%"),
    )


def build_holdings_section(performance: PerformanceMetrics, securities: Securities) -> Section:
    """List every stock that the portfolio held."""
    rows = []
    for holding in performance.held:
        security = securities.get(holding.symbol, Security())
        rows.append([holding.symbol, security.name, security.industry, holding.days, f"{holding.last_weight:.1%}"])
    columns = [Message("Symbol"), Message("Name"), Message("Industry"), Message("Days"), Message("Final weight")]
    return build_section(Message("Holdings"), build_table(columns, rows, is_searchable=True))


def _compute_decile_returns(evaluator: Evaluator, scores: np.ndarray) -> np.ndarray:
    """Return the mean tradable return in excess of the day's mean, for each score decile from lowest to highest."""
    returns = evaluator.holding_returns.tradable
    excess_returns = returns - evaluator.cross_section.broadcast_daily_mean(returns)
    is_observed = ~np.isnan(returns) & ~np.isnan(scores)
    # The ranks have zero mean and unit variance; a uniform variable on [0, 1] has a variance of 1/12.
    rank_fractions = evaluator.cross_section.compute_ranks(scores)[is_observed] / 12**0.5 + 0.5
    deciles = (rank_fractions * _DECILE_COUNT).astype(int).clip(0, _DECILE_COUNT - 1)
    totals = np.bincount(deciles, excess_returns[is_observed], _DECILE_COUNT)
    return totals / np.maximum(np.bincount(deciles, minlength=_DECILE_COUNT), 1)


def build_ranking_section(
    evaluator: Evaluator, scores: np.ndarray, correlations: DailyCorrelations, ic_decay: list[float]
) -> Section:
    """Chart returns by score decile, IC decay and rolling IC. `scores` has one value per evaluated row."""
    has_ic = ~np.isnan(correlations.rank_ic)
    rolling_series = []
    for label, daily_ic in ("Rank IC", correlations.rank_ic), (Message("Tradable IC"), correlations.tradable_ic):
        rolling_ic = pd.Series(daily_ic[has_ic]).rolling(_IC_WINDOW_DAYS, min_periods=_MIN_IC_WINDOW_DAYS).mean()
        rolling_series.append(build_series(label, evaluator.dates[has_ic], rolling_ic))
    decile_returns = _compute_decile_returns(evaluator, scores)
    decile_series = build_series(Message("Excess"), range(1, _DECILE_COUNT + 1), 100 * decile_returns, "bars")
    decay_series = build_series("IC", range(1, len(ic_decay) + 1), ic_decay, "bars")
    decile_title = Message("Tradable excess return by score decile")
    decay_title = Message("IC with each single day's return")
    return build_section(
        Message("Ranking"),
        build_chart(decile_title, [decile_series], x_label=Message("worst to best"), y_label="%"),
        build_chart(decay_title, [decay_series], x_label=Message("days after the next close")),
        build_chart(Message("IC, mean of {days} days", days=_IC_WINDOW_DAYS), rolling_series, is_wide=True),
    )
