"""A backtest's result and its page."""

from dataclasses import dataclass
from pathlib import Path

from morrow.components.domain.data_quality import CheckResult
from morrow.components.domain.messages import Message, join_messages
from morrow.components.evaluation.results import ModelMetrics, PeriodMetrics, RankingVerdict
from morrow.components.ingestion.loader import MarketDataLoader
from morrow.components.portfolio.performance import PerformanceMetrics
from morrow.components.reporting import metric_summaries, portfolio_summaries, sections
from morrow.components.reporting.blocks import Section, Text, build_section, build_table, format_number
from morrow.components.reporting.csv_export import write_csv
from morrow.components.reporting.evaluation_report import EvaluationReport, PeerVerdict
from morrow.components.reporting.page import Page
from morrow.components.reporting.training_report import build_stationarity_section
from morrow.components.reporting.translation import Translator
from morrow.components.research.backtest import BacktestEvaluation
from morrow.components.research.feature_importance import FeatureImportance
from morrow.components.research.portfolio_backtest import PortfolioBacktest
from morrow.components.training.session import TrainingSession


@dataclass(frozen=True)
class BacktestResult:
    """The result of `morrow backtest`. Without a ranking, `performance` is None and the lists after it are empty."""

    study: str
    run_id: str
    price_metrics: ModelMetrics
    rank_model: str | None
    selection_reason: str
    summary: str
    peer_verdict: PeerVerdict | None
    warnings: list[str]
    ranking: RankingVerdict | None
    metrics: list[ModelMetrics]
    yearly_metrics: list[PeriodMetrics]
    page_path: Path
    performance: PerformanceMetrics | None
    ic_decay: list[float]
    feature_importances: list[FeatureImportance]

    @property
    def verdicts(self) -> list[str]:
        """The verdicts on the price and the ranking, with their figures."""
        peer_summaries = [self.peer_verdict.summary] if self.peer_verdict else []
        return [self.summary, *peer_summaries, *metric_summaries.describe_ranking(self.ranking)]


def _build_result(
    session: TrainingSession, evaluation: BacktestEvaluation, portfolio: PortfolioBacktest | None
) -> BacktestResult:
    data = session.data
    report = EvaluationReport(
        evaluation.metrics, peer_metrics=evaluation.holdout.compute_peer_metrics(evaluation.metrics)
    )
    summary = metric_summaries.describe_price_verdict(evaluation.price_metrics)
    if session.training_data.evaluates_only_scores:
        summary = Message("Only the given scores were evaluated, and no model was trained.")
    warnings = [data.state.peers_warning] if data.state.peers_warning else []
    if portfolio:
        warnings += portfolio.warnings
    elif data.config.trades:
        warnings.append(Message("There is no ranking to trade, so no trades were written."))
    return BacktestResult(
        study=data.name,
        run_id=session.run.id,
        price_metrics=evaluation.price_metrics,
        rank_model=evaluation.rank_model,
        selection_reason=evaluation.selection_reason,
        summary=summary,
        peer_verdict=report.get_peer_verdict(data.peer_group, evaluation.price_model),
        warnings=warnings,
        ranking=report.get_ranking(evaluation.rank_model),
        metrics=evaluation.metrics,
        yearly_metrics=evaluation.evaluator.compute_yearly_metrics(evaluation.result),
        page_path=session.context.workspace.get_path("reports", f"{data.name} backtest {session.run.id[:8]}", ".html"),
        performance=portfolio.performance if portfolio else None,
        ic_decay=portfolio.ic_decay if portfolio else [],
        feature_importances=portfolio.feature_importances if portfolio else [],
    )


def _build_importance_section(importances: list[FeatureImportance]) -> Section:
    title = Message("Feature importance")
    if not importances:
        return build_section(title)
    rows = [[item.group, f"{item.tradable_ic_lost:+.4f} ± {format_number(item.margin)}"] for item in importances]
    method = Message(
        "The tradable IC that is lost over the last 120 days when a feature group is fixed at its training mean."
    )
    return build_section(title, Text(method), build_table([Message("Feature group"), Message("IC lost")], rows))


def _build_portfolio_sections(
    session: TrainingSession, evaluation: BacktestEvaluation, portfolio: PortfolioBacktest
) -> list[Section]:
    securities = MarketDataLoader(session.context).load_securities(session.data.config)
    correlations = evaluation.result.correlations
    assert correlations
    return [
        portfolio_summaries.build_portfolio_section(portfolio.simulation, portfolio.benchmark, portfolio.performance),
        portfolio_summaries.build_holdings_section(portfolio.performance, securities),
        portfolio_summaries.build_ranking_section(
            evaluation.evaluator, evaluation.evaluated_scores, correlations, portfolio.ic_decay
        ),
        _build_importance_section(portfolio.feature_importances),
    ]


def _build_forecast_sections(
    session: TrainingSession, evaluation: BacktestEvaluation, result: BacktestResult
) -> list[Section]:
    price_model = evaluation.price_model
    holdout = evaluation.holdout
    notes = [Message("The errors and the band are those of {model}.", model=price_model)]
    if result.performance:
        notes.append(Message("The ICs are those of {model}.", model=evaluation.rank_model))
    yearly_table = metric_summaries.build_yearly_metrics_table(result.yearly_metrics)
    prediction_charts = sections.build_prediction_charts(price_model, holdout.get_series(price_model))
    failures = evaluation.candidates.failures
    return [
        build_section(Message("By year, with 95% intervals"), Text(join_messages(notes)), yearly_table),
        sections.build_comparison_section(evaluation.metrics, price_model, session.training_data.split, failures),
        sections.build_peers_section(holdout.compute_peer_metrics(evaluation.metrics), price_model),
        *sections.build_model_sections(evaluation.first_fold.refitted.models, prediction_charts),
        build_stationarity_section(session.training_data),
    ]


def _build_page(session: TrainingSession, result: BacktestResult, refit_every: int | None, body: list[Section]) -> Page:
    test_range = session.training_data.split.test
    subtitle = Message("A backtest on {date_range}, fitted once.", date_range=test_range)
    if refit_every:
        subtitle = Message(
            "A backtest on {date_range}, refitted every {days} days.", date_range=test_range, days=refit_every
        )
    if performance := result.performance:
        verdict = performance.verdict
        headline = portfolio_summaries.build_performance_headline(performance)
        sentences = [portfolio_summaries.describe_strategy(performance), *result.verdicts]
        warnings = list(filter(None, [performance.warning, *result.warnings]))
    else:
        verdict = result.price_metrics.errors.verdict
        headline = metric_summaries.build_price_headline(verdict, result.price_metrics.errors.mae_vs_naive)
        sentences = result.verdicts
        warnings = result.warnings
    introduction = [*map(Text, sentences), *(Text(warning, is_warning=True) for warning in warnings)]
    return Page(result.study, subtitle, verdict, headline, introduction, body)


def write_backtest_report(
    session: TrainingSession,
    evaluation: BacktestEvaluation,
    portfolio: PortfolioBacktest | None,
    checks: list[CheckResult],
) -> BacktestResult:
    """Write the page, log it to the parent run, and write the `trades` file if one is set."""
    context = session.context
    data = session.data
    result = _build_result(session, evaluation, portfolio)
    body = [
        *(_build_portfolio_sections(session, evaluation, portfolio) if portfolio else []),
        *_build_forecast_sections(session, evaluation, result),
        sections.build_data_section(data.issues, checks),
    ]
    page = _build_page(session, result, evaluation.refit_every, body)
    page.write_html(result.page_path, Translator(context.select_language(data.config)))
    session.run.client.log_artifact(session.run.id, str(result.page_path))
    if portfolio and data.config.trades:
        write_csv(context.workspace.root / data.config.trades, portfolio.simulation.trades)
    return result
