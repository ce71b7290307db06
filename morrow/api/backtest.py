"""Walk-forward evaluation with the same training code as the daily run."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from morrow.api.session import open_prefect_session
from morrow.components.domain.errors import InvalidInputError
from morrow.components.domain.messages import Message
from morrow.components.domain.settings import StudyConfig
from morrow.components.domain.transfer import Transfer
from morrow.components.ingestion.options import (
    DateOption,
    Input,
    create_context,
    derive_study_name,
    normalize_options,
    parse_inputs,
)
from morrow.components.ingestion.security_names import resolve_security_names
from morrow.components.models.catalogue import validate_model_names
from morrow.components.research.backtest_inputs import has_trained_models, load_backtest_inputs
from morrow.components.storage.context import CommandContext
from morrow.components.storage.study_state import StudyState
from morrow.components.training.preflight import approve_requested_modules, resolve_device

if TYPE_CHECKING:
    from morrow.components.reporting.backtest_report import BacktestResult


def _parse_refit_interval(refit_every: int | str) -> int | None:
    """Return the number of trading days between refits, or None for "never"."""
    if refit_every == "never":
        return None
    if not str(refit_every).isdecimal() or int(refit_every) <= 0:
        raise InvalidInputError(
            Message("--refit-every {value!r} must be a positive number of trading days, or `never`.", value=refit_every)
        )
    return int(refit_every)


def _validate_output_path(option: str, value: Input, suffix: str, base_directory: Path) -> None:
    if (base_directory / value).is_dir() or Path(value).suffix.lower() != suffix:
        raise InvalidInputError(
            Message("{option} {path} must name a {suffix} file.", option=option, path=value, suffix=suffix)
        )


def _validate_config(context: CommandContext, config: StudyConfig, has_inputs: bool) -> None:
    if not has_inputs and not config.members:
        raise InvalidInputError(Message("A backtest needs bars. Give symbols, files or --members."))
    if not config.scores and not (config.valid_from and config.test_from):
        raise InvalidInputError(
            Message("Give --valid-from and --test-from. A backtest without --scores needs both dates.")
        )
    if config.trades:
        _validate_output_path("--trades", config.trades, ".csv", context.workspace.root)


def backtest(
    *inputs: Input,
    valid_from: DateOption = None,
    test_from: DateOption = None,
    refit_every: int | str = 250,
    predictions: Input | None = None,
    source: str | None = None,
    device: str | None = None,
    workspace: Input | None = None,
    since: DateOption = None,
    until: DateOption = None,
    **settings: Any,
) -> "BacktestResult":
    """Evaluate every model on the days from `test_from`, refitting every `refit_every` trading days, or "never"."""
    context = create_context(workspace, since, until, settings.get("securities"), settings.get("language"))
    refit_interval = _parse_refit_interval(refit_every)
    predictions_path = Path(predictions) if predictions else None
    if predictions_path:
        _validate_output_path("--predictions", predictions_path, ".parquet", Path())
    inputs = tuple(resolve_security_names(context, inputs, source))
    overrides = normalize_options(context, valid_from=valid_from, test_from=test_from, since=since, **settings)
    overrides |= parse_inputs(context.workspace, inputs).to_overrides()
    name = derive_study_name(context.workspace, inputs, overrides.get("members"))
    device = resolve_device(context, device)
    config = context.studies.resolve_config(StudyState(name="backtest"), overrides)
    _validate_config(context, config, has_inputs=bool(inputs))
    approve_requested_modules(context, overrides.get("models", []))
    validate_model_names(config.models, context.recipes)
    if not has_trained_models(config):
        refit_interval = None
    with context.acquire_write_lock():
        backtest_inputs = Transfer(load_backtest_inputs(context, name, config, source))
        with open_prefect_session(context):
            from morrow.flows.backtest import run_backtest

            return run_backtest(name, backtest_inputs, device, refit_interval, predictions_path)
