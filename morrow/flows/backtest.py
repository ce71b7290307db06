"""The flow of `morrow backtest`."""

import logging
from pathlib import Path

from morrow.components.domain.data_quality import CheckResult
from morrow.components.domain.transfer import Transfer
from morrow.components.features.panel import Panel
from morrow.components.ingestion.loader import MarketDataLoader
from morrow.components.reporting.backtest_report import BacktestResult, write_backtest_report
from morrow.components.reporting.training_report import log_model_charts
from morrow.components.research.backtest import BacktestEvaluation, Fold, evaluate_folds, fit_blend_weights
from morrow.components.research.backtest_inputs import BacktestInputs
from morrow.components.research.backtest_recording import record_backtest
from morrow.components.research.portfolio_backtest import PortfolioBacktest, backtest_portfolio
from morrow.components.research.walk_forward import build_fold_splits
from morrow.components.storage.file_io import write_atomically
from morrow.components.training.candidates import collect_fits, collect_refits
from morrow.components.training.jobs import create_fit_jobs, create_refit_jobs
from morrow.components.training.session import TrainingSession
from morrow.expectations.suite_runner import raise_on_failure
from morrow.expectations.suites import check_forecasts
from morrow.flows import artifacts, stages
from morrow.flows.runtime import define_flow, define_stage, open_flow_context
from morrow.flows.training.tasks import fit_model_groups

log = logging.getLogger(__name__)


def _train_folds(session: TrainingSession, refit_every: int | None) -> list[Fold]:
    training_data = session.training_data
    dataset = training_data.dataset
    splits = build_fold_splits(dataset.panel, training_data.split, refit_every)
    for split in splits:
        log.info("Training on %s, selecting on %s, forecasting %s.", split.train, split.valid, split.test)
    fit_jobs = [create_fit_jobs(training_data.recipes, split) for split in splits]
    fitted = [collect_fits(fits) for fits in fit_model_groups(session, fit_jobs)]
    fold_models = [fit_blend_weights(candidates, dataset, split.valid) for candidates, split in zip(fitted, splits)]
    refit_jobs = [create_refit_jobs(models, split, split.valid.last) for models, split in zip(fold_models, splits)]
    refitted = map(collect_refits, fold_models, fit_model_groups(session, refit_jobs))
    return list(map(Fold, splits, fitted, refitted))


@define_stage("evaluate")
def _evaluate_folds(session: TrainingSession, trained_folds: list[Fold], refit_every: int | None) -> BacktestEvaluation:
    evaluation = evaluate_folds(session, trained_folds, refit_every)
    log_model_charts(session, evaluation.candidates.models, evaluation.holdout, evaluation.metrics)
    return evaluation


@define_stage("forecast")
def _check_forecasts(
    session: TrainingSession, evaluation: BacktestEvaluation, output_path: Path | None
) -> list[CheckResult]:
    """Check the forecasts of the test range, and write them to `output_path` if it is set."""
    if output_path is None and session.training_data.evaluates_only_scores:
        return []
    config = session.data.config
    securities = MarketDataLoader(session.context).load_securities(config)
    forecasts = evaluation.build_forecast_table(config.horizons, securities)
    checks = raise_on_failure(check_forecasts(forecasts))
    if output_path:
        with write_atomically(output_path) as temporary_path:
            forecasts.drop(columns="last_close").to_parquet(temporary_path, index=False)
    return checks


@define_stage("trade")
def _simulate_portfolio(
    session: TrainingSession, evaluation: BacktestEvaluation, index: Panel | None
) -> PortfolioBacktest | None:
    config = session.data.config
    return backtest_portfolio(evaluation, config, MarketDataLoader(session.context).load_securities(config), index)


@define_stage("report")
def _report_backtest(
    session: TrainingSession,
    evaluation: BacktestEvaluation,
    portfolio: PortfolioBacktest | None,
    checks: list[CheckResult],
) -> BacktestResult:
    result = write_backtest_report(session, evaluation, portfolio, [*session.checks, *checks])
    record_backtest(session, evaluation, portfolio)
    artifacts.create_backtest_artifact(session.context.workspace, result)
    return result


@define_flow("morrow-backtest", "{name}")
def run_backtest(
    name: str, inputs: Transfer[BacktestInputs], device: str, refit_every: int | None, predictions_path: Path | None
) -> BacktestResult:
    """Walk forward, refitting every `refit_every` trading days, and simulate the portfolio."""
    context, ingestion, index = inputs.take()
    with open_flow_context(context.settings):
        data = stages.validate_bars(context, ingestion)
        del ingestion  # frees the bars from before validation
        training_data = stages.build_experiment_data(context, data)
        title = f"backtest from {training_data.split.test.first}"
        with stages.open_session(context, data, training_data, device, "backtest", title) as session:
            evaluation = _evaluate_folds(session, _train_folds(session, refit_every), refit_every)
            checks = _check_forecasts(session, evaluation, predictions_path)
            portfolio = _simulate_portfolio(session, evaluation, index)
            return _report_backtest(session, evaluation, portfolio, checks)
