"""Detecting, without starting a flow or a server, that a daily run is complete and none of its inputs has changed."""

from dataclasses import replace
from importlib.metadata import version
from typing import NamedTuple

from morrow.components.domain.bars import to_day
from morrow.components.domain.digest import compute_digest
from morrow.components.domain.settings import StudyConfig
from morrow.components.features.validated_data import ValidatedData
from morrow.components.ingestion.peer_universe import PeerUniverse
from morrow.components.ingestion.run_parameters import ResolvedStudy, RunParameters
from morrow.components.ingestion.study_files import has_unchanged_files
from morrow.components.market.calendars import get_calendar
from morrow.components.market.membership import UNIVERSE_INDEX_SYMBOLS
from morrow.components.market.symbols import parse_mainland_symbol
from morrow.components.publishing.forecast_batch import ForecastBatch, build_forecast_batch
from morrow.components.publishing.inference import ForecastCache
from morrow.components.storage.context import CommandContext
from morrow.components.storage.ledger import Ledger
from morrow.components.storage.run_state import IdempotencyKeys
from morrow.components.storage.study_state import StudyState, serialize_study_state
from morrow.components.tracking.registry_state import load_registry_state


class CompletedRun(NamedTuple):
    """The forecasts of a completed daily run, and the number of issues in its bars."""

    batch: ForecastBatch
    issue_count: int


def _compute_request_digest(context: CommandContext, state: StudyState, config: StudyConfig) -> str:
    return compute_digest(
        version("morrow"),
        serialize_study_state(state),
        config.model_dump(),
        {name: recipe.identity for name, recipe in context.recipes.items()},
        context.select_language(config),
        Ledger(context.workspace, state.name).read_data_loss_events(),
    )


def mark_run_complete(context: CommandContext, data: ValidatedData, batch: ForecastBatch) -> None:
    """Store the run's idempotency keys. It must be the last write, so that an interrupted run is repeated."""
    keys = IdempotencyKeys(
        request_digest=_compute_request_digest(context, context.studies.load_state(data.name), data.config),
        data_fingerprint=data.fingerprints.all_bars,
        batch_digest=batch.content_digest,
        as_of=str(data.as_of),
        issue_count=len(data.issues) - data.ingestion_issue_count,
    )
    run_state = context.studies.load_run_state(data.name)
    context.studies.save_run_state(data.name, replace(run_state, idempotency_keys=keys))


def _can_have_new_bars(context: CommandContext, study: ResolvedStudy, as_of: str) -> bool:
    state, config = study
    has_fetched_symbols = any(not symbol.isascii() or parse_mainland_symbol(symbol) for symbol in config.symbols)
    uses_provider = config.market or config.members in UNIVERSE_INDEX_SYMBOLS or has_fetched_symbols
    if config.symbols_file or state.peers_warning:
        return True
    if uses_provider and (
        state.missing_symbols or get_calendar().count_days_behind(to_day(as_of), context.effective_time)
    ):
        return True
    return not has_unchanged_files(context, config, state.file_records)


def load_run_if_current(context: CommandContext, parameters: RunParameters) -> CompletedRun | None:
    """Return the last run's result if running again would certainly change nothing; otherwise None."""
    name = parameters.name
    study = parameters.resolve_study(context)
    run_state = context.studies.load_run_state(name)
    keys = run_state.idempotency_keys
    if keys is None or run_state.training_key is None or study.config.each:
        return None
    if keys.request_digest != _compute_request_digest(context, study.state, study.config):
        return None
    universe = PeerUniverse.from_config(context, study.config)
    ingested_studies = [study, universe.resolve_study()] if universe else [study]
    if any(_can_have_new_bars(context, ingested, keys.as_of) for ingested in ingested_studies):
        return None

    registry_state = load_registry_state(context.workspace, name)
    champion = registry_state.champion
    if champion is None or registry_state.is_alias_changed_externally or champion.find_load_error():
        return None
    cached = ForecastCache(context, study.state, champion).load_result()
    if not cached or cached.data_fingerprint != keys.data_fingerprint or not context.studies.has_current_outputs(name):
        return None
    batch = build_forecast_batch(context, study.state, cached.result, champion, registry_state.pin_reason)
    can_get_late_bars = batch.forecasts["stale"].any() and not study.config.files
    if can_get_late_bars or batch.content_digest != keys.batch_digest:
        return None
    return CompletedRun(batch, keys.issue_count)
