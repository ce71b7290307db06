"""Trading a backtest's scores, and attributing their skill."""

from dataclasses import dataclass

import numpy as np

from morrow.components.domain.bars import EXTERNAL_SCORE_COLUMN
from morrow.components.domain.settings import EXTERNAL_SCORES, StudyConfig
from morrow.components.features.panel import Panel
from morrow.components.market.securities import Securities
from morrow.components.portfolio.benchmark import (
    Benchmark,
    build_equal_weight_benchmark,
    build_index_benchmark,
    validate_benchmark_bars,
)
from morrow.components.portfolio.caveats import collect_warnings
from morrow.components.portfolio.performance import PerformanceMetrics, compute_performance_metrics
from morrow.components.portfolio.simulation import SimulationResult, simulate_portfolio
from morrow.components.portfolio.special_treatment import add_st_flags, estimate_st_flags
from morrow.components.research.backtest import BacktestEvaluation
from morrow.components.research.feature_importance import (
    FeatureImportance,
    compute_feature_importances,
    compute_ic_decay,
)


@dataclass(frozen=True)
class PortfolioBacktest:
    """A simulated portfolio and its benchmark. `ic_decay` has the IC for each single day ahead."""

    simulation: SimulationResult
    benchmark: Benchmark
    performance: PerformanceMetrics
    warnings: list[str]
    ic_decay: list[float]
    feature_importances: list[FeatureImportance]


def _get_traded_scores(evaluation: BacktestEvaluation, config: StudyConfig) -> np.ndarray:
    """Return a score or NaN for each row of the test panel.

    The user's scores need no model history, so they also cover rows without a forecast, as they do in `orders`.
    """
    evaluator = evaluation.evaluator
    panel = evaluator.dataset.panel
    if evaluation.rank_model == EXTERNAL_SCORES and not config.neutral:
        return np.where(
            panel.is_member & (panel.date >= evaluator.date_range.first),
            panel.get_column(EXTERNAL_SCORE_COLUMN),
            np.nan,
        )
    scores = np.full(len(panel), np.nan)
    scores[evaluator.rows] = evaluation.evaluated_scores
    return scores


def backtest_portfolio(
    evaluation: BacktestEvaluation, config: StudyConfig, securities: Securities, index: Panel | None
) -> PortfolioBacktest | None:
    """Simulate the strategy against `index` or the equal-weighted universe. Return None if there is no ranking."""
    if evaluation.rank_model is None or evaluation.result.skill is None:
        return None
    evaluator = evaluation.evaluator
    st_flags = estimate_st_flags(evaluator.dataset.panel, securities)
    scores = _get_traded_scores(evaluation, config)
    rows = np.flatnonzero(np.isfinite(scores))
    simulation = simulate_portfolio(add_st_flags(evaluator.dataset.panel, st_flags), rows, scores[rows], config)
    if index:
        validate_benchmark_bars(index, simulation.dates)
        benchmark = build_index_benchmark(index, simulation, config.trade_at)
    else:
        benchmark = build_equal_weight_benchmark(simulation, config.trade_at)
    last_fold = evaluation.last_fold
    return PortfolioBacktest(
        simulation=simulation,
        benchmark=benchmark,
        performance=compute_performance_metrics(simulation, benchmark, evaluator.style_exposures),
        warnings=collect_warnings(simulation, benchmark, st_flags),
        ic_decay=compute_ic_decay(evaluator, evaluation.evaluated_scores),
        feature_importances=compute_feature_importances(
            last_fold.refitted.models[evaluation.rank_model], evaluator, last_fold.split.test
        ),
    )
