"""The artifacts that a flow run's page shows beside its logs."""

import os
import re
import zlib
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from prefect.artifacts import create_markdown_artifact, create_table_artifact

from morrow.components.domain.data_quality import CheckResult
from morrow.components.reporting import forecast_formatting, metric_summaries, portfolio_summaries
from morrow.components.reporting.backtest_report import BacktestResult
from morrow.components.reporting.forecast_formatting import FormattedForecast
from morrow.components.reporting.forecast_report import RunResult
from morrow.components.reporting.paper_report import ReproductionResult
from morrow.components.storage.workspace import Workspace
from morrow.components.tracking.database import open_client

_MAX_FORECAST_ROWS = 200
_MAX_EXCLUDED_SYMBOLS = 20


class _VerdictSummary(NamedTuple):
    study: str
    verdict: str | None
    sentences: list[str]
    page_path: Path
    run_id: str


def _build_artifact_key(study: str, suffix: str) -> str:
    """Prefect allows only lowercase letters, digits and dashes. A checksum keeps other names distinct."""
    slug = re.sub("[^a-z0-9]+", "-", study.lower()).strip("-")
    if slug == study:
        return f"{slug}-{suffix}"
    return f"{slug}-{zlib.crc32(study.encode()):x}-{suffix}".lstrip("-")


def _escape_markdown(text: str) -> str:
    """Prefect renders table cells as Markdown too."""
    return re.sub(r"([\\`*_\[\]<>|&])", r"\\\1", text)


def create_checks_artifact(study: str, checks: list[CheckResult]) -> None:
    """Show the result of each expectation."""
    rows = [check._asdict() for check in checks]
    create_table_artifact(rows, _build_artifact_key(study, "gate"), "The validation of the bars")


def create_forecasts_artifact(study: str, forecasts: list[FormattedForecast]) -> None:
    """Show the first rows of the forecast table."""
    table = forecast_formatting.build_forecasts_table(forecasts)
    rows = [dict(zip(table.columns, map(_escape_markdown, row))) for row in table.rows[:_MAX_FORECAST_ROWS]]
    description = f"Forecasts: {len(rows)} of {len(table.rows)}"
    create_table_artifact(rows, _build_artifact_key(study, "forecasts"), description)


def _format_links(workspace: Workspace, page_path: Path, run_id: str) -> list[str]:
    client = open_client(workspace)
    has_server = client.tracking_uri.startswith("http")
    mlflow_url = client.tracking_uri.rstrip("/") if has_server else "http://127.0.0.1:5000"
    run_url = f"{mlflow_url}/#/experiments/{client.get_run(run_id).info.experiment_id}/runs/{run_id}"
    # A browser does not follow a link from a web page to a file, so morrow's own Prefect server serves the reports.
    reports_url = os.environ.get("MORROW_REPORTS_URL") or f"{run_url}/artifacts"
    return [
        f"[Report]({reports_url}/{quote(page_path.name)}): {_escape_markdown(str(page_path))}",
        f"[MLflow run]({run_url})" + ("" if has_server else ", while `morrow ui` runs"),
    ]


def _create_verdict_artifact(workspace: Workspace, summary: _VerdictSummary) -> None:
    title = f"## {_escape_markdown(summary.study)}" + (f": {summary.verdict}" if summary.verdict else "")
    links = _format_links(workspace, summary.page_path, summary.run_id)
    markdown = "\n\n".join([title, *map(_escape_markdown, summary.sentences), *links])
    key = _build_artifact_key(summary.study, "verdict")
    create_markdown_artifact(markdown, key, "The verdict, the report and the MLflow run")


def create_run_artifacts(workspace: Workspace, result: RunResult, run_id: str) -> None:
    """Show a daily run's verdict and forecasts, with a link to the MLflow run `run_id`."""
    report = result.report
    batch = report.batch
    sentences = [
        report.summary,
        *([report.peer_verdict.summary] if report.peer_verdict else []),
        *metric_summaries.describe_ranking(report.ranking),
        *batch.warnings,
        *(f"Left out: {symbol}. {reason}" for symbol, reason in batch.excluded_symbols[:_MAX_EXCLUDED_SYMBOLS]),
    ]
    verdict = batch.champion.tags.get("verdict")
    _create_verdict_artifact(workspace, _VerdictSummary(batch.study, verdict, sentences, result.page_path, run_id))
    create_forecasts_artifact(batch.study, report.stocks)


def create_backtest_artifact(workspace: Workspace, result: BacktestResult) -> None:
    """Show a backtest's verdict."""
    headlines = [portfolio_summaries.build_performance_headline(result.performance)] if result.performance else []
    sentences = [*headlines, *result.verdicts, *result.warnings]
    verdict = result.price_metrics.errors.verdict
    summary = _VerdictSummary(result.study, verdict, sentences, result.page_path, result.run_id)
    _create_verdict_artifact(workspace, summary)


def create_reproduction_artifact(workspace: Workspace, result: ReproductionResult, run_id: str) -> None:
    """Show whether a paper's claim holds."""
    _create_verdict_artifact(workspace, _VerdictSummary(result.study, None, [result.summary], result.page_path, run_id))
