"""Running the daily pipeline for one study or for all."""

import logging
from typing import Any

from morrow.api.session import open_prefect_session
from morrow.components.domain.batch_result import BatchResult
from morrow.components.domain.errors import DataNotReadyError, MorrowError
from morrow.components.domain.messages import Message
from morrow.components.domain.transfer import Transfer
from morrow.components.ingestion.options import DateOption, Input, create_context, normalize_options
from morrow.components.ingestion.run_parameters import RunParameters
from morrow.components.ingestion.selection import RunSelection, select_runs
from morrow.components.publishing.idempotency import load_run_if_current
from morrow.components.reporting.forecast_report import ForecastReport, RunResult
from morrow.components.reporting.notifications import Notifier
from morrow.components.sources.readers.sample import SAMPLE_DATASETS, load_sample_bars
from morrow.components.storage.bar_store import BarStore
from morrow.components.storage.context import CommandContext
from morrow.components.training.preflight import preload_files, resolve_device, validate_run_models

log = logging.getLogger(__name__)
_MAX_STUDIES_IN_TITLE = 5


def _load_results_if_current(runs: list[RunParameters]) -> BatchResult[RunResult] | None:
    """Return the last results if every study is certainly up to date. Any error is left for the flow to report."""
    batch = BatchResult[RunResult]()
    for parameters in runs:
        try:
            context = parameters.create_context()
            completed_run = load_run_if_current(context, parameters)
        except MorrowError:
            return None
        if completed_run is None:
            return None
        report = ForecastReport.from_batch(completed_run.batch)
        page_path = context.studies.get_page_path(parameters.name)
        batch.add_outcome(parameters.name, RunResult(report, completed_run.issue_count, page_path))
    for name, result in batch.results.items():
        log.info("%s: nothing new since the run as of %s.", name, result.report.batch.as_of)
    return batch


def _run_selection(context: CommandContext, selection: RunSelection) -> RunResult | BatchResult[RunResult]:
    """Run the selected studies. If all are up to date, return their last results without importing Prefect."""
    runs = selection.runs
    current_results = None if selection.errors else _load_results_if_current(runs)
    if current_results:
        return current_results.unwrap_or_raise()
    files = Transfer(preload_files(context, runs[0])) if len(runs) == 1 else None
    with open_prefect_session(context):
        from morrow.flows.daily import run_daily_pipeline
        from morrow.flows.studies import run_study_batch

        if len(runs) == 1 and not selection.errors and not runs[0].resolve_study(context).config.each:
            return run_daily_pipeline(runs[0], files)
        names = ", ".join(parameters.name for parameters in runs[:_MAX_STUDIES_IN_TITLE])
        return run_study_batch(f"{names} {runs[0].run_date}", runs, Transfer(dict(selection.errors)), files)


def run(
    *inputs: Input,
    study: str | None = None,
    only: bool = False,
    source: str | None = None,
    device: str | None = None,
    workspace: Input | None = None,
    since: DateOption = None,
    until: DateOption = None,
    **settings: Any,
) -> RunResult | BatchResult[RunResult]:
    """Ingest, validate, train, evaluate, register, forecast and publish. `settings` are those of a study."""
    context = create_context(workspace, since, until, settings.get("securities"), settings.get("language"))
    notifier = Notifier(context.settings, context.select_language())
    device = resolve_device(context, device)
    try:
        with context.acquire_write_lock():
            overrides = normalize_options(context, since=since, **settings)
            selection = select_runs(
                context, inputs, study, overrides, replace_sources=only, source=source, device=device
            )
            validate_run_models(context, selection.runs)
            return _run_selection(context, selection)
    except DataNotReadyError:
        raise
    except Exception as error:
        notifier.send_notification("failure", Message("a run failed"), str(error) or type(error).__name__)
        raise


def demo(
    workspace: Input | None = None, since: DateOption = None, until: DateOption = None, **settings: Any
) -> RunResult | BatchResult[RunResult]:
    """Call `run` on the S&P 500 and the NASDAQ Composite, offline."""
    context = create_context(workspace, since, until)
    with context.workspace.acquire_write_lock():
        BarStore(context.workspace).add_bars(load_sample_bars())
    overrides: dict[str, Any] = {"horizons": [1, 5]} | normalize_options(context, **settings)
    return run(*SAMPLE_DATASETS, study="demo", workspace=workspace, since=since, until=until, **overrides)
