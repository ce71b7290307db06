"""Publishing a forecast batch to the ledger, the page and the CSV, after a daily run or a change of champion."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from morrow.components.domain.data_quality import CheckResult, Severity
from morrow.components.domain.errors import FileLockedError
from morrow.components.domain.messages import join_messages
from morrow.components.evaluation.results import LiveRecord
from morrow.components.features.validated_data import ValidatedData
from morrow.components.publishing.forecast_batch import ForecastBatch
from morrow.components.publishing.ledger_writes import record_shadow_forecasts
from morrow.components.publishing.monitoring import measure_live_accuracy
from morrow.components.reporting.csv_export import write_csv
from morrow.components.reporting.forecast_page import build_forecast_page
from morrow.components.reporting.forecast_report import ForecastReport
from morrow.components.reporting.translation import Translator
from morrow.components.storage.context import CommandContext
from morrow.components.storage.ledger import Ledger

log = logging.getLogger(__name__)
_MAX_REJECTION_WARNINGS = 5


class Publication(NamedTuple):
    """A published batch. `live_accuracy` is None if the same content had been published before."""

    report: ForecastReport
    live_accuracy: LiveRecord | None


def _describe_rejected_sources(data: ValidatedData) -> list[str]:
    """Describe the rejected input of symbols that are forecast from their stored bars, and so are not excluded."""
    symbols = set(data.panel.symbols)
    issues = [issue for issue in data.issues if issue.kind is Severity.REJECTED and issue.symbol in symbols]
    return [
        join_messages([join_messages([issue.symbol, issue.date]), issue.message], ": ")
        for issue in issues[:_MAX_REJECTION_WARNINGS]
    ]


def _try_write_csv(path: Path, batch: ForecastBatch) -> bool:
    """Return False if another program has the file open."""
    rows = [row | {"flags": " ".join(row["flags"])} for row in batch.rows]
    try:
        write_csv(path, pd.DataFrame(rows))
    except FileLockedError as error:
        log.warning("%s", error)
        return False
    return True


def publish_batch(
    context: CommandContext,
    data: ValidatedData,
    batch: ForecastBatch,
    checks: list[CheckResult],
    failure: str | None = None,
) -> Publication:
    """Record `batch` in the ledger, and write the page and the CSV unless they are current.

    `checks` and the training `failure` are shown on the page.
    """
    studies = context.studies
    target = batch.champion.target
    ledger = Ledger(context.workspace, data.name)
    ledger.record_forecasts(batch.forecasts, target, context.now)
    record_shadow_forecasts(context, data)

    report = ForecastReport.from_batch(batch)
    warnings = [*filter(None, [failure]), *ledger.read_data_loss_events(), *_describe_rejected_sources(data)]
    published_digest = f"{batch.content_digest} {len(warnings)}"
    language = context.select_language(data.config)
    run_state = studies.load_run_state(data.name)
    is_repeat = run_state.published_digest == published_digest
    are_files_current = run_state.page_language == language and studies.has_current_outputs(data.name)
    if is_repeat and are_files_current and not data.ingestion_issue_count:
        return Publication(report, None)

    live = measure_live_accuracy(context, data.state, data.panel, target)
    page = build_forecast_page(context, data, report, live, checks, warnings)
    page.write_html(studies.get_page_path(data.name), Translator(language))
    is_csv_stale = not _try_write_csv(studies.get_csv_path(data.name), batch)
    run_state = replace(run_state, published_digest=published_digest, page_language=language, is_csv_stale=is_csv_stale)
    studies.save_run_state(data.name, run_state)
    return Publication(report, None if is_repeat else live)
