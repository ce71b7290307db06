"""Listing, editing and deleting studies. No command here trains, or deletes bars, ledger rows or MLflow runs."""

import logging
from dataclasses import replace
from pathlib import Path

from morrow.api.results import StudyListResult, StudySummary
from morrow.components.domain.errors import InvalidInputError, MorrowError
from morrow.components.domain.messages import Message, join_messages
from morrow.components.domain.settings import StudyConfig
from morrow.components.ingestion.ingestor import BarIngestor
from morrow.components.ingestion.loader import MarketDataLoader
from morrow.components.ingestion.options import Input, create_context, parse_inputs
from morrow.components.ingestion.selection import read_file_symbols, select_runs
from morrow.components.ingestion.study_files import read_changed_files
from morrow.components.ingestion.study_ingestion import assign_default_peers
from morrow.components.market.securities import Security, find_symbols_by_name
from morrow.components.market.symbols import parse_mainland_symbol
from morrow.components.storage.context import CommandContext
from morrow.components.storage.study_state import StudyState
from morrow.components.tracking.registry_state import load_registry_state
from morrow.components.training.preflight import validate_run_models

log = logging.getLogger(__name__)


def _list_symbols(context: CommandContext, state: StudyState) -> list[str]:
    """Return the study's symbols, including those that are configured but not fetched yet."""
    symbols = set(state.symbols)
    if not state.parent:
        symbols.update(filter(None, map(parse_mainland_symbol, context.studies.resolve_config(state).symbols)))
    return sorted(symbols - set(state.removed_symbols))


def _summarize_study(context: CommandContext, state: StudyState) -> StudySummary:
    config = context.studies.resolve_config(state)
    securities = MarketDataLoader(context).load_securities(config)
    symbols = _list_symbols(context, state)
    return StudySummary(
        study=state.name,
        symbols=symbols,
        security_names=[securities.get(symbol, Security()).name for symbol in symbols],
        target=config.target,
        peer_group=config.peer_group,
        champion=load_registry_state(context.workspace, state.name).champion,
    )


def study_list(workspace: Input | None = None, securities: Input | None = None) -> StudyListResult:
    """Return every study with its symbols and its champion."""
    context = create_context(workspace, securities=securities)
    states, load_errors = context.studies.load_all_states()
    summaries = [_summarize_study(context, state) for state in states]
    return StudyListResult(summaries, {name: str(error) for name, error in load_errors.items()})


def _build_settings_file_error(context: CommandContext, name: str) -> InvalidInputError:
    return InvalidInputError(
        Message("{name} is set in {file}. Change it there.", name=name, file=context.workspace.settings_path)
    )


def _reject_child_study(state: StudyState) -> None:
    """Raise an error for a per-symbol study that `each` created, because its sources are those of its parent."""
    if state.parent:
        raise InvalidInputError(
            Message("{name} is part of {parent}. Change the study {parent}.", name=state.name, parent=state.parent)
        )


def _restore_removed_symbols(context: CommandContext, state: StudyState, inputs: tuple[Input, ...]) -> StudyState:
    """Undo the earlier removal of the symbols that the files among `inputs` contain."""
    files = parse_inputs(context.workspace, [value for value in inputs if Path(value).expanduser().exists()]).files
    return replace(state, removed_symbols=sorted(set(state.removed_symbols) - read_file_symbols(context, files)))


def _try_ingest(context: CommandContext, state: StudyState, config: StudyConfig, source: str | None) -> StudyState:
    """Store the study's bars and return its new state. If the provider is late or down, only log a warning."""
    file_data = read_changed_files(context, config, state.file_records)
    try:
        with BarIngestor(context, source) as ingestion:
            new_state, _ = ingestion.update_study(state, config, file_data)
            return new_state
    except InvalidInputError:
        raise
    except MorrowError as error:
        log.warning("The next run fetches the bars. %s", error)
        return state


def _reject_missing_symbols(state: StudyState, added_symbols: set[str]) -> None:
    errors = [
        join_messages([missing.symbol, missing.reason], ": ")
        for missing in state.missing_symbols
        if missing.symbol in added_symbols
    ]
    if errors:
        raise InvalidInputError(join_messages(errors))


def study_add(name: str, *inputs: Input, source: str | None = None, workspace: Input | None = None) -> StudyListResult:
    """Add symbols, security names or files to a study, creating it if necessary, and ingest their bars."""
    context = create_context(workspace)
    if not inputs:
        raise InvalidInputError(Message("Give the symbols, names or files to add."))
    with context.workspace.acquire_write_lock():
        previous_state = context.studies.load_state(name, reset_if_corrupt=True)
        _reject_child_study(previous_state)
        (parameters,) = select_runs(context, inputs, name, {}, source=source).runs
        validate_run_models(context, [parameters])
        state, config = parameters.resolve_study(context)
        if context.studies.resolve_config(state) != config:
            raise _build_settings_file_error(context, name)
        state = _restore_removed_symbols(context, state, inputs)
        state = _try_ingest(context, state, config, source)
        _reject_missing_symbols(state, set(config.symbols) - set(_list_symbols(context, previous_state)))
        context.studies.save_state(assign_default_peers(context, state, config, _list_symbols(context, state)))
    return study_list(workspace)


def _resolve_symbols(context: CommandContext, state: StudyState, queries: tuple[str, ...]) -> set[str]:
    """Return the study's symbols that `queries` name by code or security name. Each query must match."""
    study_symbols = {*_list_symbols(context, state), *(missing.symbol for missing in state.missing_symbols)}
    securities = MarketDataLoader(context).load_securities(context.studies.resolve_config(state))
    symbols: set[str] = set()
    for query in queries:
        matches = study_symbols & {
            query,
            query.upper(),
            parse_mainland_symbol(query),
            *find_symbols_by_name(query, securities),
        }
        if not matches:
            raise InvalidInputError(Message("{name} has no symbol {symbol}.", name=state.name, symbol=query))
        symbols |= matches
    return symbols


def study_remove(name: str, *symbols: str, workspace: Input | None = None) -> StudyListResult:
    """Remove symbols from a study, whichever of its sources provides them. Their ledger rows are kept."""
    context = create_context(workspace)
    with context.workspace.acquire_write_lock():
        (state,) = context.studies.find_studies(name).states
        _reject_child_study(state)
        removed_symbols = _resolve_symbols(context, state, symbols)
        if removed_symbols.issuperset(_list_symbols(context, state)):
            raise InvalidInputError(
                Message("That would leave {name} empty. Use `morrow study delete`.", name=state.name)
            )
        for child in context.studies.list_children(state.name):
            if removed_symbols.issuperset(child.symbols):
                context.studies.delete_study(child.name)
        context.studies.save_state(state.remove_symbols(removed_symbols))
    return study_list(workspace)


def study_delete(name: str, yes: bool = False, workspace: Input | None = None) -> StudyListResult:
    """Delete a study, its page and its CSV. A later study with the same name inherits its models and ledger rows."""
    context = create_context(workspace)
    with context.workspace.acquire_write_lock():
        if name not in context.studies.list_names():
            name = context.studies.find_studies(name).states[0].name
        if name in context.settings.studies:
            raise _build_settings_file_error(context, name)
        if not yes:
            raise InvalidInputError(Message("{name} was not deleted. Confirm it, or give --yes.", name=name))
        for child in context.studies.list_children(name):
            context.studies.delete_study(child.name)
        context.studies.delete_study(name)
    return study_list(workspace)
