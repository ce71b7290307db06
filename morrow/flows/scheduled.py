"""The flow that a schedule or Prefect's UI starts. It uses the workspace of the process that runs it."""

import datetime
import logging
import sys
from typing import Any

from prefect import task
from prefect.cache_policies import NO_CACHE
from prefect.runtime import flow_run

from morrow.components.domain import clock
from morrow.components.domain.batch_result import BatchResult
from morrow.components.domain.console import configure_console_logging, sanitize_terminal_text
from morrow.components.domain.errors import DataNotReadyError, InvalidInputError
from morrow.components.domain.language import Language
from morrow.components.domain.messages import Message
from morrow.components.ingestion.options import create_context
from morrow.components.ingestion.run_parameters import RunParameters
from morrow.components.ingestion.selection import RunSelection, select_runs
from morrow.components.ingestion.study_ingestion import ingest_study
from morrow.components.publishing.ledger_writes import read_past_forecasts
from morrow.components.reporting.crash_recovery import close_killed_runs
from morrow.components.reporting.forecast_formatting import sort_for_display
from morrow.components.reporting.forecast_report import RunResult
from morrow.components.reporting.notifications import Notifier
from morrow.components.storage.context import CommandContext
from morrow.components.training.preflight import resolve_device, validate_run_models
from morrow.expectations.bar_validation import check_study, require_current_peers
from morrow.flows import artifacts
from morrow.flows.daily import run_daily_pipeline
from morrow.flows.runtime import define_flow, forward_logs_to_prefect
from morrow.flows.studies import run_studies

log = logging.getLogger(__name__)


def _get_run_name() -> str:
    parameters = flow_run.parameters
    run_date = parameters.get("date") or clock.get_current_time().astimezone(clock.BEIJING_TIMEZONE).date()
    return f"{parameters.get('study') or 'all studies'} {run_date}"


def _notify_crash(flow: Any, flow_run: Any, state: Any) -> None:
    context = create_context(language=flow_run.parameters.get("language"))
    notifier = Notifier(context.settings, context.select_language())
    notifier.send_notification("failure", Message("a scheduled run crashed"), state.message or flow_run.name)


def _is_data_late(task: Any, task_run: Any, state: Any) -> bool:
    return isinstance(state.data, DataNotReadyError)


@task(
    name="wait for the day's bars",
    task_run_name="wait for the day's bars",
    cache_policy=NO_CACHE,
    persist_result=False,
    retry_condition_fn=_is_data_late,
)
def _poll_for_bars(runs: list[RunParameters]) -> None:
    """Raise an error, on which Prefect retries, while any bars are late. The write lock is free between attempts."""
    context = runs[0].create_context()
    with context.acquire_write_lock():
        for parameters in runs:
            ingestion = ingest_study(context, parameters)
            if ingestion.peers:
                require_current_peers(check_study(context, ingestion))


def _reject_future_date(context: CommandContext) -> None:
    if context.until and context.until > context.today:
        raise InvalidInputError(
            Message(
                "date={date} is after today, {today}. Give today's date or an earlier one, or leave it empty.",
                date=context.until,
                today=context.today,
            )
        )


def _try_show_past_forecasts(context: CommandContext, parameters: RunParameters) -> bool:
    """If a later run has already recorded the requested date, show it from the ledger and return True."""
    is_recorded = False
    for state in context.studies.find_forecasting_studies(parameters.child_name or parameters.name).states:
        if rows := read_past_forecasts(context.workspace, state.name, context.until):
            log.info("%s: the forecasts as of %s are already in the ledger.", state.name, context.until)
            artifacts.create_forecasts_artifact(state.name, sort_for_display(rows, None))
            is_recorded = True
    return is_recorded


def _run_once(context: CommandContext, runs: list[RunParameters]) -> BatchResult[RunResult]:
    """Run each study once under the write lock. A single study is not a subflow, so one page shows all its tasks."""
    with context.acquire_write_lock():
        close_killed_runs(context)
        if len(runs) > 1 or runs[0].resolve_study(context).config.each:
            return run_studies(runs)
        batch = BatchResult[RunResult]()
        try:
            batch.add_outcome(runs[0].name, run_daily_pipeline.fn(runs[0]))
        except Exception as error:
            batch.add_outcome(runs[0].name, error)
        return batch


def _run_with_retries(context: CommandContext, selection: RunSelection) -> None:
    """Run the studies, wait for any late bars and run those studies again. Raise an error if any study failed."""
    runs = [parameters for parameters in selection.runs if not _try_show_past_forecasts(context, parameters)]
    if not runs:
        return
    batch = _run_once(context, runs)
    schedule = context.settings.schedule
    late_runs = [parameters for parameters in runs if parameters.name in batch.late_studies]
    if late_runs and schedule.retries:
        log.info("%s Trying again every %g minutes.", batch.errors[late_runs[0].name], schedule.retry_minutes)
        _poll_for_bars.with_options(retries=schedule.retries, retry_delay_seconds=60 * schedule.retry_minutes)(
            late_runs
        )
        batch.merge_retry(_run_once(context, late_runs))
    batch.errors |= selection.errors
    batch.unwrap_or_raise()


@define_flow("morrow-evening", _get_run_name, on_crashed=[_notify_crash])
def run_scheduled_studies(
    study: str | None = None,
    date: datetime.date | None = None,
    work_pools: bool = False,
    language: Language | None = None,
) -> None:
    """`morrow run`, retried for as long as the day's bars are not published.

    Args:
        study: One study's name. Leave it empty for all.
        date: The date to run or to backfill, no later than today. Leave it empty for today.
        work_pools: Train on the gpu pool.
        language: Of pages and notifications. Leave it empty for each study's.
    """
    configure_console_logging()
    notifier = Notifier.from_environment()
    with forward_logs_to_prefect():
        try:
            context = create_context(until=date, language=language)
            notifier = Notifier(context.settings, context.select_language())
            _reject_future_date(context)
            device = resolve_device(context, work_pools=work_pools)
            selection = select_runs(context, (), study or None, {}, device=device, work_pools=work_pools)
            validate_run_models(context, selection.runs)
            _run_with_retries(context, selection)
        except Exception as error:
            print(f"morrow: {sanitize_terminal_text(str(error))}", file=sys.stderr)
            is_late = isinstance(error, DataNotReadyError)
            title = Message("the day's bars never came") if is_late else Message("a run failed")
            notifier.send_notification("failure", title, str(error))
            raise
