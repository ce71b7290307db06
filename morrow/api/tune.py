"""Hyperparameter search on validation data."""

from typing import Any

from morrow.api.session import open_prefect_session
from morrow.components.domain.errors import InvalidInputError
from morrow.components.domain.messages import Message
from morrow.components.domain.transfer import Transfer
from morrow.components.ingestion.options import DateOption, Input, create_context, normalize_options
from morrow.components.ingestion.selection import select_runs
from morrow.components.reporting.forecast_report import RunResult
from morrow.components.training.preflight import preload_files, resolve_device, validate_run_models


def tune(
    *inputs: Input,
    study: str | None = None,
    trials: int = 30,
    minutes: float = 10,
    source: str | None = None,
    device: str | None = None,
    workspace: Input | None = None,
    since: DateOption = None,
    until: DateOption = None,
    **settings: Any,
) -> RunResult:
    """Search until `trials` have ended or `minutes` have passed, then run the study with the best recipe added."""
    if trials < 1 or not minutes > 0:
        raise InvalidInputError(
            Message("--trials {trials} and --minutes {minutes:g} must both be above 0.", trials=trials, minutes=minutes)
        )
    context = create_context(workspace, since, until, settings.get("securities"), settings.get("language"))
    device = resolve_device(context, device)
    with context.acquire_write_lock():
        overrides = normalize_options(context, since=since, **settings)
        runs = select_runs(context, inputs, study, overrides, source=source, device=device).runs
        validate_run_models(context, runs)
        if len(runs) > 1 or runs[0].resolve_study(context).config.each:
            raise InvalidInputError(
                Message("Tune one pooled study at a time: select it with --study, and do not set `each`.")
            )
        files = Transfer(preload_files(context, runs[0]))
        with open_prefect_session(context):
            from morrow.flows.tuning import run_tuning

            return run_tuning(runs[0], files, trials, minutes)
