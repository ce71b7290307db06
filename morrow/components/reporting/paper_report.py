"""The result and the page of a paper's reproduction."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from morrow.components.domain.messages import Message, join_messages
from morrow.components.evaluation.results import ModelMetrics
from morrow.components.features.panel import Panel
from morrow.components.reporting import metric_summaries, sections
from morrow.components.reporting.blocks import (
    DARK_COLOR,
    MUTED_COLOR,
    Section,
    Text,
    build_chart,
    build_section,
    build_series,
    build_table,
    format_number,
)
from morrow.components.reporting.page import Page
from morrow.components.reporting.translation import Translator
from morrow.components.research.paper import Paper
from morrow.components.research.reproduction import DEFAULT_NAME, ClaimEvaluation, LoggedModels
from morrow.components.training.session import TrainingSession

_PUBLISHED_METRICS = ("rmse", "mae", "mape")


@dataclass(frozen=True)
class ReproductionResult:
    """The result of `morrow reproduce`. `symbol` is that of the bars, which may differ from the paper's."""

    study: str
    paper: Paper
    symbol: str
    row_count: int
    test_row_count: int
    metrics: list[ModelMetrics]
    claim: ClaimEvaluation
    summary: str
    page_path: Path


def _build_published_section(paper: Paper, all_metrics: list[ModelMetrics]) -> Section:
    title = Message("Comparison with the paper")
    if not paper.published:
        return build_section(title)
    rows = []
    for name, published in paper.published.items():
        values = [format_number(published.get(metric)) for metric in _PUBLISHED_METRICS]
        rows.append([Message("{name}, as published", name=name), *values])
    for metrics in all_metrics:
        values = [format_number(getattr(metrics.errors, metric)) for metric in _PUBLISHED_METRICS]
        rows.append([Message("{name}, reproduced", name=metrics.model), *values])
    return build_section(title, build_table([Message("Model"), "RMSE", "MAE", "MAPE %"], rows), Text(paper.remark))


def _build_stationarity_section(panel: Panel, target: str, claim: ClaimEvaluation) -> Section:
    prices = panel.get_column(target)
    description = Message(
        "ADF over all rows: p = {level_p:.4f} for the price and p = {difference_p:.2g} for its first difference.",
        level_p=claim.adf_p,
        difference_p=claim.differenced_adf_p,
    )
    price_series = build_series(Message("price"), panel.date, prices, color=DARK_COLOR)
    difference_series = build_series(Message("difference"), panel.date[1:], np.diff(prices), color=MUTED_COLOR)
    return build_section(
        Message("Stationarity"),
        Text(description),
        build_chart(Message("The {target}", target=metric_summaries.get_value_label(target)), [price_series]),
        build_chart(Message("Its first difference"), [difference_series]),
    )


def _build_summary(paper: Paper, symbol: str, claim: ClaimEvaluation, peer_metrics: list[ModelMetrics]) -> str:
    sentences = [
        claim.finding.summary,
        *map(metric_summaries.describe_price_verdict, [claim.claimed_winner, *peer_metrics]),
    ]
    if symbol == paper.symbol:
        return join_messages(sentences)
    caveat = Message(
        "--data identifies its bars as {symbol}, not as the paper's symbol. Unless both are the same stock, these "
        "results are not comparable with the paper's.",
        symbol=symbol,
    )
    return join_messages([caveat, *sentences])


def _build_page(session: TrainingSession, result: ReproductionResult, logged: LoggedModels) -> Page:
    paper = result.paper
    title = paper.title
    if result.symbol != paper.symbol:
        title = Message("{symbol}, with the method of “{title}”", symbol=result.symbol, title=paper.title)
    subtitle = Message(
        "The {target} of {symbol}: {row_count:,} rows, the last {test_row_count} for testing · seed {seed}",
        target=metric_summaries.get_value_label(paper.target),
        symbol=result.symbol,
        row_count=result.row_count,
        test_row_count=result.test_row_count,
        seed=session.data.config.seed,
    )
    charts = []
    for name in *paper.recipes, DEFAULT_NAME:
        charts += sections.build_prediction_charts(name, logged.holdout.get_series(name))
    default_note = Text(Message("“default” is morrow's default recipe on the same rows."))
    body = [
        build_section(
            Message("Against naive"), metric_summaries.build_metrics_table(result.metrics, "naive"), default_note
        ),
        _build_published_section(paper, result.metrics),
        *sections.build_model_sections(logged.models, charts),
        _build_stationarity_section(session.training_data.dataset.panel, paper.target, result.claim),
        sections.build_data_section(session.data.issues, session.checks),
    ]
    errors = result.claim.claimed_winner.errors
    headline = metric_summaries.build_price_headline(errors.verdict, errors.mae_vs_naive)
    return Page(title, subtitle, errors.verdict, headline, [Text(result.summary)], body)


def write_paper_report(
    session: TrainingSession,
    paper: Paper,
    logged: LoggedModels,
    claim: ClaimEvaluation,
    peer_metrics: list[ModelMetrics],
) -> ReproductionResult:
    """Write the page and log it to the parent run. `peer_metrics` are those of the default model with peers."""
    context = session.context
    panel = session.training_data.dataset.panel
    (symbol,) = panel.symbols
    result = ReproductionResult(
        study=session.data.name,
        paper=paper,
        symbol=symbol,
        row_count=len(panel),
        test_row_count=paper.count_test_rows(panel),
        metrics=logged.metrics + peer_metrics,
        claim=claim,
        summary=_build_summary(paper, symbol, claim, peer_metrics),
        page_path=context.workspace.get_path("reports", f"{session.data.name} paper", ".html"),
    )
    page = _build_page(session, result, logged)
    page.write_html(result.page_path, Translator(context.select_language(session.data.config)))
    session.run.client.log_artifact(session.run.id, str(result.page_path))
    return result
