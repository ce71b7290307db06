"""Storing a backtest's daily metrics for `morrow compare`, and completing its MLflow run."""

from dataclasses import asdict, replace

import numpy as np

from morrow.components.domain.bars import to_json_safe
from morrow.components.domain.digest import compute_digest
from morrow.components.portfolio.performance import compute_daily_excess_returns
from morrow.components.research.backtest import BacktestEvaluation
from morrow.components.research.portfolio_backtest import PortfolioBacktest
from morrow.components.storage.backtest_records import BacktestRecord, DailySeries, save_backtest_record
from morrow.components.training.run_logging import log_model_metrics
from morrow.components.training.session import TrainingSession


def _to_daily_series(dates: np.ndarray, values: np.ndarray) -> DailySeries:
    is_finite = np.isfinite(values)
    return DailySeries(dates=dates[is_finite].astype(str).tolist(), values=values[is_finite].tolist())


def _collect_daily_metrics(
    evaluation: BacktestEvaluation, portfolio: PortfolioBacktest | None
) -> dict[str, DailySeries]:
    result = evaluation.result
    dates = evaluation.evaluator.dates
    relative_excess_errors = (result.daily_errors.error - result.daily_errors.naive_error) / np.nanmean(
        result.daily_errors.naive_error
    )
    metrics = {"mae_vs_naive": _to_daily_series(dates, 1 + relative_excess_errors)}
    if result.correlations:
        metrics["tradable_ic"] = _to_daily_series(dates, result.correlations.tradable_ic)
        metrics["rank_ic"] = _to_daily_series(dates, result.correlations.rank_ic)
    if portfolio:
        excess_returns = compute_daily_excess_returns(portfolio.simulation, portfolio.benchmark)
        metrics["excess_return"] = _to_daily_series(portfolio.simulation.dates[1:], excess_returns)
    return metrics


def record_backtest(
    session: TrainingSession, evaluation: BacktestEvaluation, portfolio: PortfolioBacktest | None
) -> None:
    """Save the backtest's record, and log its metrics to the parent run."""
    data = session.data
    recipes = session.training_data.recipes.values()
    settings = data.config.model_dump(exclude={"seed", "trades", "language"})
    identities = [recipe.identity for recipe in recipes]
    record = BacktestRecord(
        run_id=session.run.id,
        model_run_ids=[metrics.run_id for metrics in evaluation.metrics],
        study=data.name,
        config_digest=compute_digest(data.fingerprints.all_bars, settings, identities, evaluation.refit_every),
        seed=data.config.seed,
        is_stochastic=any(recipe.is_network or recipe.model == "lightgbm" for recipe in recipes),
        daily_metrics=_collect_daily_metrics(evaluation, portfolio),
    )
    save_backtest_record(session.context.workspace, record)
    log_model_metrics(session.run, replace(evaluation.price_metrics, skill=evaluation.result.skill))
    if portfolio:
        performance = to_json_safe(asdict(portfolio.performance))
        metrics = {f"portfolio_{name}": value for name, value in performance.items() if isinstance(value, int | float)}
        session.run.log(metrics=metrics, tags={"portfolio_verdict": portfolio.performance.verdict})
