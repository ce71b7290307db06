"""The first stage of the pipeline: reading a study's files and fetching its symbols and peers."""

import logging
from dataclasses import dataclass, field, replace
from datetime import date
from typing import Self

import pandas as pd

from morrow.components.domain.bars import filter_bars_by_date
from morrow.components.domain.data_quality import DataIssue, sort_by_severity
from morrow.components.domain.errors import DataNotReadyError, InvalidInputError, MorrowError
from morrow.components.domain.messages import Message, join_messages
from morrow.components.domain.settings import PEER_GROUPS, StudyConfig
from morrow.components.ingestion.ingestor import BarIngestor
from morrow.components.ingestion.loader import BarVisibility, LoadedBars, MarketDataLoader
from morrow.components.ingestion.options import sanitize_study_name
from morrow.components.ingestion.peer_universe import PeerUniverse, select_default_peers
from morrow.components.ingestion.run_parameters import RunParameters
from morrow.components.ingestion.study_files import FileBars, read_changed_files
from morrow.components.market.incomplete_bars import drop_incomplete_bars
from morrow.components.sources.files import merge_file_bars
from morrow.components.storage.bar_store import BarStore
from morrow.components.storage.context import CommandContext
from morrow.components.storage.study_state import StudyState

log = logging.getLogger(__name__)
_MAX_ISSUES_IN_ERROR = 5


@dataclass(frozen=True)
class IngestionResult:
    """A study after ingestion.

    Attributes:
        issues: What reading, fetching and storing the bars reported.
        bars: The bars of a command that does not store its files. None means that they are in the store.
        security_names: By symbol, the names in files that were not stored.
    """

    state: StudyState
    config: StudyConfig
    issues: list[DataIssue] = field(default_factory=list)
    peers: "IngestionResult | None" = None
    bars: pd.DataFrame | None = None
    security_names: dict[str, str] = field(default_factory=dict)

    def load_bars(self, context: CommandContext) -> LoadedBars:
        """Return `bars`, or load the study's stored bars."""
        if self.bars is not None:
            return LoadedBars(self.bars, BarVisibility())
        return MarketDataLoader(context).load_bars(self.state.symbols, self.config)

    def drop_peers(self, error: MorrowError) -> Self:
        """Continue without fetched peers after `error`. If the peers are the user's files, raise it instead."""
        name = self.config.peer_group
        if name not in PEER_GROUPS:
            raise type(error)(Message("The peers: {error}", error=error)) from None
        warning = Message(
            "The peers, {name}, are unavailable, so the forecast is made without them. {error}", name=name, error=error
        )
        log.warning("%s", warning)
        return replace(self, peers=None, state=replace(self.state, peers_warning=warning))


def assign_default_peers(
    context: CommandContext, state: StudyState, config: StudyConfig, symbols: list[str]
) -> StudyState:
    """Choose the default peers of a new study. An existing study is returned unchanged."""
    if context.studies.has_state(state.name):
        return state
    return replace(state, default_peers=select_default_peers(config, symbols))


def ingest_peers(context: CommandContext, result: IngestionResult, ingestion: BarIngestor) -> IngestionResult:
    """Update the stored bars of the study's peers, and return `result` with them."""
    universe = PeerUniverse.from_config(context, result.config)
    if universe is None:
        return result
    state, config = universe.resolve_study()
    if universe.is_fetched and not state.symbols:
        log.info("Fetching the peers, %s, for the first time. `--peers none` skips them.", universe.name)
    try:
        files = read_changed_files(context, config, state.file_records)
        updated_state, issues = ingestion.update_study(state, config, files, state.complete_from)
    except DataNotReadyError:
        raise
    except MorrowError as error:
        if state.symbols:  # a temporary failure must not replace the champion with a model that has no peers
            raise type(error)(Message("The peers, {name}: {error}", name=universe.name, error=error)) from None
        return result.drop_peers(error)
    universe.save_state(updated_state)
    return replace(result, peers=IngestionResult(updated_state, config, issues))


def ingest_study(context: CommandContext, parameters: RunParameters, files: FileBars | None = None) -> IngestionResult:
    """Store the new bars of a study and its peers. `files` holds the study's files if they were already read."""
    state, config = parameters.resolve_study(context)
    with BarIngestor(context, parameters.source) as ingestion:
        state, issues = ingestion.update_study(
            state, config, files or read_changed_files(context, config, state.file_records)
        )
        state = assign_default_peers(context, state, config, state.symbols)
        state = replace(state, peers_warning=None)
        config = context.studies.resolve_config(state, parameters.overrides)
        return ingest_peers(context, IngestionResult(state, config, issues), ingestion)


def describe_stored_study(context: CommandContext, state: StudyState) -> IngestionResult:
    """Return a result for the bars that are already stored, without reading any source."""
    config = context.studies.resolve_config(state)
    universe = PeerUniverse.from_config(context, config)
    peers = IngestionResult(*universe.resolve_study()) if universe else None
    return IngestionResult(state, config, peers=peers if peers and peers.state.symbols else None)


def split_by_symbol(context: CommandContext, parent: IngestionResult, child_name: str | None) -> list[IngestionResult]:
    """Save a study with `each`, and return one child for each of its symbols, or only the child `child_name`.

    A child is named after its symbol, with the parent's name as a prefix if another study has that name.
    """
    parent_name = parent.state.name
    other_states = context.studies.load_all_states().states
    used_names = {parent_name, *(state.name for state in other_states if state.parent != parent_name)}
    context.studies.save_state(parent.state)
    children = []
    for symbol in parent.state.symbols:
        name = sanitize_study_name(symbol)
        if name in used_names:
            name = sanitize_study_name(f"{parent_name}-{symbol}")
        if child_name not in (None, name):
            continue
        state = context.studies.load_state(name, reset_if_corrupt=True)
        state = replace(state, parent=parent_name, symbols=[symbol], peers_warning=parent.state.peers_warning)
        issues = [issue for issue in parent.issues if issue.symbol == symbol]
        children.append(replace(parent, state=state, issues=issues))
    return children


def load_study_bars(
    context: CommandContext,
    name: str,
    config: StudyConfig,
    source: str | None,
    *,
    temporary_store: BarStore | None = None,
    complete_from: date | None = None,
    convert_adjustment: bool = True,
) -> IngestionResult:
    """Read the files of `config` without storing them, and load or fetch its symbols.

    Args:
        temporary_store: Receives fetched bars in place of the workspace's store.
        complete_from: Index members that left before this date are not fetched.
        convert_adjustment: Whether prices that a file adjusts by subtraction are converted to ratio adjustment.
    """
    files = read_changed_files(context, config, {}, convert_adjustment)
    with BarIngestor(context, source, scratch=temporary_store) as ingestion:
        symbols, fetch_issues = ingestion.fetch_study_bars(config, (), complete_from)
    stored_bars = (temporary_store or BarStore(context.workspace)).read_bars(symbols, config.extras)
    stored_bars, _ = drop_incomplete_bars(filter_bars_by_date(stored_bars, config.since, context.until), context.now)
    bars, merge_issues = merge_file_bars([files.take_bars(), stored_bars])
    issues = fetch_issues + files.issues + merge_issues
    if bars.empty:
        raise InvalidInputError(
            join_messages(sort_by_severity(issues)[:_MAX_ISSUES_IN_ERROR]) or Message("There are no bars.")
        )
    bars = MarketDataLoader(context).add_reference_columns(bars, config)
    return IngestionResult(StudyState(name), config, issues, bars=bars, security_names=files.security_names)


def load_peer_bars(
    context: CommandContext, result: IngestionResult, source: str | None, convert_adjustment: bool = True
) -> IngestionResult:
    """Apply `load_study_bars` to the study's peers, and return `result` with them."""
    universe = PeerUniverse.from_config(context, result.config)
    if universe is None:
        return result
    state, config = universe.resolve_study()
    try:
        peers = load_study_bars(
            context,
            state.name,
            config,
            source,
            complete_from=state.complete_from,
            convert_adjustment=convert_adjustment,
        )
    except DataNotReadyError:
        raise
    except MorrowError as error:
        return result.drop_peers(error)
    return replace(result, peers=peers)
