"""Resolving a command's INPUT and `--study` to the studies that it runs."""

import itertools
import logging
from collections.abc import Sequence
from typing import NamedTuple

from morrow.components.domain.bars import Json
from morrow.components.domain.errors import CorruptFileError
from morrow.components.domain.messages import Message
from morrow.components.domain.settings import StudyConfig
from morrow.components.ingestion.options import WATCHLIST, Input, StudySources, derive_study_name, parse_inputs
from morrow.components.ingestion.run_parameters import RunParameters
from morrow.components.ingestion.security_names import resolve_security_names
from morrow.components.ingestion.study_files import read_changed_files
from morrow.components.market.symbols import parse_mainland_symbol
from morrow.components.storage.context import CommandContext
from morrow.components.storage.study_state import StudyState

log = logging.getLogger(__name__)


class RunSelection(NamedTuple):
    """The runs of a command, and by name the errors of the studies whose file is corrupt."""

    runs: list[RunParameters]
    errors: dict[str, CorruptFileError]


def read_file_symbols(context: CommandContext, files: list[str]) -> set[str]:
    """Return the symbols in `files`. It parses them, so it is only called when a study's sources change."""
    return set(read_changed_files(context, StudyConfig.parse({"files": files}, Message("the options")), {}).symbols)


def _contains_study_sources(sources: StudySources, config: StudyConfig) -> bool:
    if config.symbols_file or config.market:
        return False
    symbols = {parse_mainland_symbol(symbol) or symbol for symbol in config.symbols}
    return symbols <= set(sources.symbols) and set(config.files) <= set(sources.files)


def _choose_watchlist_name(context: CommandContext, sources: StudySources) -> str:
    """Return the first numbered name that is unused, or whose study would lose no symbol."""
    used_names = context.studies.list_names()
    for number in itertools.count(1):
        name = WATCHLIST if number == 1 else f"{WATCHLIST}-{number}"
        if name not in used_names:
            break
        state = context.studies.load_state(name, reset_if_corrupt=True)
        if _contains_study_sources(sources, context.studies.resolve_config(state)):
            break
        if set(state.symbols) <= {*sources.symbols, *read_file_symbols(context, sources.files)}:
            break
    return name


def _merge_sources(context: CommandContext, state: StudyState, sources: StudySources) -> StudySources:
    """Add `sources` to the study's. A new file replaces an earlier one that has any of its symbols."""
    config = context.studies.resolve_config(state)
    if _contains_study_sources(sources, config):
        return sources
    earlier_files = [path for path in config.files if path not in sources.files]
    new_file_symbols = read_file_symbols(context, sources.files) if earlier_files else set()
    records = state.file_records
    retained_files = [
        path for path in earlier_files if path not in records or new_file_symbols.isdisjoint(records[path].symbols)
    ]
    if retained_files or config.symbols_file or config.market or set(config.symbols) - set(sources.symbols):
        log.info("%s keeps the symbols that it had. --only would replace them with INPUT.", state.name)
    return StudySources(
        symbols=list(dict.fromkeys([*config.symbols, *sources.symbols])),
        files=[*retained_files, *sources.files],
        symbols_file=config.symbols_file,
        market=config.market,
    )


def select_runs(
    context: CommandContext,
    inputs: Sequence[Input],
    name: str | None,
    overrides: Json,
    *,
    replace_sources: bool = False,
    source: str | None = None,
    device: str = "auto",
    work_pools: bool = False,
) -> RunSelection:
    """Return one run for `inputs`, for `--members` alone or for study `name`; otherwise one for every study.

    `inputs` are added to the study's sources, or replace them with `replace_sources`.
    """

    def create_run(study: str, **values: object) -> RunParameters:
        return RunParameters.from_context(context, study, source=source, device=device, work_pools=work_pools, **values)

    inputs = resolve_security_names(context, inputs, source)
    if inputs:
        sources = parse_inputs(context.workspace, inputs)
        if name is None:
            name = derive_study_name(context.workspace, inputs)
            name = _choose_watchlist_name(context, sources) if name == WATCHLIST else name
        state = context.studies.load_state(name, reset_if_corrupt=True)
        if not replace_sources:
            sources = _merge_sources(context, state, sources)
        return RunSelection([create_run(name, overrides=overrides | sources.to_overrides(), has_new_sources=True)], {})

    members = overrides.get("members")
    if members and members.lower() != "none" and name not in context.studies.list_names():
        name = name or derive_study_name(context.workspace, (), members)
        return RunSelection([create_run(name, overrides=overrides, has_new_sources=True)], {})

    states, errors = context.studies.find_studies(name)
    runs = [
        create_run(state.parent or state.name, overrides=overrides, child_name=state.parent and state.name)
        for state in states
        if name or not state.parent
    ]
    return RunSelection(runs, errors)
