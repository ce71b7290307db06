"""The commands that validate and store bars without training."""

import dataclasses
from collections.abc import Sequence
from tempfile import TemporaryDirectory
from typing import NamedTuple

import pandas as pd

from morrow.api.results import BarCheckResult, BarSummary, SymbolSummary
from morrow.components.domain.bars import (
    BAR_COLUMNS,
    Json,
    get_dates,
    get_exogenous_columns,
    get_last_row_mask,
    get_symbol_offsets,
    get_symbols,
)
from morrow.components.domain.data_quality import DataIssue
from morrow.components.domain.errors import InvalidInputError
from morrow.components.domain.messages import Message
from morrow.components.ingestion.ingestor import BarIngestor
from morrow.components.ingestion.loader import MarketDataLoader
from morrow.components.ingestion.options import DateOption, Input, create_context, normalize_options, parse_inputs
from morrow.components.ingestion.peer_universe import PeerUniverse
from morrow.components.ingestion.security_names import resolve_security_names
from morrow.components.ingestion.study_files import read_changed_files
from morrow.components.ingestion.study_ingestion import (
    IngestionResult,
    assign_default_peers,
    ingest_peers,
    load_study_bars,
)
from morrow.components.market.securities import Security, merge_securities
from morrow.components.storage.bar_store import BarStore
from morrow.components.storage.context import CommandContext
from morrow.components.storage.fetch_log import FetchLog
from morrow.components.storage.reference_store import ReferenceStore
from morrow.components.storage.study_state import StudyState
from morrow.components.storage.workspace import Workspace

_UNASSIGNED_STUDY = "(loose symbols)"  # the name of an unsaved study for the sources that belong to no study


class _IngestionJob(NamedTuple):
    state: StudyState
    overrides: Json


def _summarize_bars(context: CommandContext, bars: pd.DataFrame, issues: list[DataIssue]) -> BarSummary:
    securities = MarketDataLoader(context).load_securities()
    dates = get_dates(bars)
    offsets = get_symbol_offsets(bars)
    last_closes = bars["close"][get_last_row_mask(bars)]
    summaries = [
        SymbolSummary(
            symbol=symbol,
            name=securities.get(symbol, Security()).name,
            bar_count=int(end - start),
            first_date=str(dates[start]),
            last_date=str(dates[end - 1]),
            last_close=last_close,
        )
        for symbol, start, end, last_close in zip(get_symbols(bars), offsets, offsets[1:], last_closes)
    ]
    return BarSummary(summaries, issues)


def _build_extras_override(context: CommandContext, states: list[StudyState]) -> Json:
    """Return the override that reads the exogenous columns of all `states`, so that any study's model has its own."""
    columns = [column for state in states for column in context.studies.resolve_config(state).extras]
    return {"extras": columns} if columns else {}


def _get_peer_symbols(context: CommandContext, state: StudyState) -> list[str]:
    peer_universe = PeerUniverse.from_config(context, context.studies.resolve_config(state))
    return peer_universe.resolve_study().state.symbols if peer_universe else []


def _describe_study_with_peers(context: CommandContext, name: str) -> IngestionResult:
    """Return a description of the stored bars of the study `name` and of its peers."""
    state = context.studies.find_single_study(name)
    symbols = [*state.symbols, *_get_peer_symbols(context, state)]
    return IngestionResult(dataclasses.replace(state, symbols=symbols), context.studies.resolve_config(state))


def _load_without_storing(
    context: CommandContext, inputs: Sequence[Input], extras: Sequence[str] | str | None, source: str | None
) -> IngestionResult:
    """Read or fetch `inputs` into a temporary copy of their stored bars."""
    overrides = normalize_options(context, since=context.since, extras=extras)
    overrides |= parse_inputs(context.workspace, resolve_security_names(context, inputs, source)).to_overrides()
    overrides["members"] = None
    if extras is None:
        overrides |= _build_extras_override(context, context.studies.load_all_states()[0])
    config = context.studies.resolve_config(StudyState(name="check"), overrides)
    with TemporaryDirectory() as temporary_directory:
        temporary_workspace = Workspace(temporary_directory)
        BarStore(temporary_workspace).add_bars(BarStore(context.workspace).read_bars(config.symbols, None))
        return load_study_bars(context, "check", config, source, temporary_store=BarStore(temporary_workspace))


def check(
    *inputs: Input,
    source: str | None = None,
    extras: Sequence[str] | str | None = None,
    with_bars: bool = False,
    study: str | None = None,
    securities: Input | None = None,
    workspace: Input | None = None,
    since: DateOption = None,
    until: DateOption = None,
) -> BarCheckResult:
    """Read and validate bars without storing them. `with_bars` adds `bars`, the table that a loaded model takes.

    `study`, in place of `inputs`, selects the stored bars of its symbols and its peers.
    """
    context = create_context(workspace, since, until, securities)
    if bool(inputs) == bool(study):
        raise InvalidInputError(Message("Give either INPUT or --study."))
    if study:
        ingestion_result = _describe_study_with_peers(context, study)
    else:
        ingestion_result = _load_without_storing(context, inputs, extras, source)
    from morrow.expectations.bar_validation import check_bar_table  # imports Great Expectations

    bars = ingestion_result.load_bars(context).bars
    validation = check_bar_table(bars, ingestion_result.issues, context.effective_time)
    summary = _summarize_bars(context, bars, validation.issues)
    return BarCheckResult(
        summary, validation.checks, bars[[*BAR_COLUMNS, *get_exogenous_columns(bars)]] if with_bars else None
    )


def _find_unassigned_symbols(context: CommandContext, states: list[StudyState]) -> list[str]:
    """Return the symbols that were fetched earlier and belong to none of `states` or their peers."""
    fetch_log = FetchLog(BarStore(context.workspace))
    symbols = {symbol for symbol, fetched_range in fetch_log.ranges.items() if not fetched_range.is_empty}
    for state in states:
        symbols.difference_update(state.symbols, _get_peer_symbols(context, state))
    return sorted(symbols)


def _plan_ingestion(context: CommandContext, overrides: Json, sources: Json | None) -> list[_IngestionJob]:
    """Return one job for `sources` or, if that is None, one for each study and one for the unassigned symbols."""
    states = [state for state in context.studies.load_all_states()[0] if not state.parent]
    jobs = []
    if sources is None:
        jobs = [_IngestionJob(state, overrides) for state in states]
        symbols = _find_unassigned_symbols(context, states)
        sources = {"symbols": symbols} if symbols else None
    if sources:
        source_overrides = _build_extras_override(context, states) | overrides | sources
        jobs.append(_IngestionJob(StudyState(name=_UNASSIGNED_STUDY), source_overrides))
    return jobs


def _run_ingestion_job(
    context: CommandContext, ingestion: BarIngestor, job: _IngestionJob, replace: bool
) -> tuple[list[str], list[DataIssue]]:
    """Store the bars of `job` and of its peers. Return the job's symbols and data issues."""
    config = context.studies.resolve_config(job.state, job.overrides)
    file_data = read_changed_files(context, config, job.state.file_records)
    if replace:
        BarStore(context.workspace).archive_symbols([*config.symbols, *get_symbols(file_data.bars)])
    state, issues = ingestion.update_study(job.state, config, file_data)
    if job.state.name != _UNASSIGNED_STUDY:
        state = assign_default_peers(context, state, config, state.symbols)
        ingest_peers(context, IngestionResult(state, context.studies.resolve_config(state, job.overrides)), ingestion)
        context.studies.save_state(state)
    return state.symbols, issues


def _store_securities(context: CommandContext) -> None:
    """Add the names and industries of `--securities` to the workspace's security master."""
    reference_store = ReferenceStore(context.workspace)
    security_master = reference_store.load_security_master()
    security_master.overrides = merge_securities(security_master.overrides, context.securities)
    reference_store.save_security_master(security_master)


def ingest(
    *inputs: Input,
    members: Input | None = None,
    securities: Input | None = None,
    replace: bool = False,
    source: str | None = None,
    workspace: Input | None = None,
    since: DateOption = None,
    until: DateOption = None,
) -> BarSummary:
    """Update the stored bars of `inputs`, of all past and present `members`, or by default of the whole workspace.

    With `replace`, the bars of `inputs` replace the stored series of their symbols, whose files are quarantined.
    """
    if replace and not inputs:
        raise InvalidInputError(Message("--replace needs the files or symbols whose stored bars are to be replaced."))
    context = create_context(workspace, since, until, securities)
    with context.workspace.acquire_write_lock():
        if securities:
            _store_securities(context)
        sources = parse_inputs(context.workspace, resolve_security_names(context, inputs, source)).to_overrides()
        sources |= normalize_options(context, members=members)
        jobs = _plan_ingestion(context, normalize_options(context, since=since), sources if inputs or members else None)
        if not jobs and not securities:
            raise InvalidInputError(
                Message(
                    "Nothing to ingest: the workspace has no study. "
                    "Give symbols or files, as in `morrow ingest 601857`."
                )
            )
        _, load_errors = context.studies.load_all_states()
        issues = [DataIssue(study, None, str(error)) for study, error in load_errors.items()]
        symbols: set[str] = set()
        with BarIngestor(context, source, recheck=True) as ingestion:
            for job in jobs:
                job_symbols, job_issues = _run_ingestion_job(context, ingestion, job, replace)
                symbols.update(job_symbols)
                issues += job_issues
        bars = BarStore(context.workspace).read_closes(sorted(symbols))
    return _summarize_bars(context, bars, issues)
