"""Updating the bar store from a study's sources: its files, its symbols, its index or the whole market."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from datetime import date
from typing import NamedTuple

from morrow.components.domain.bars import get_symbols
from morrow.components.domain.data_quality import DataIssue, Severity, sort_by_severity
from morrow.components.domain.errors import InvalidInputError
from morrow.components.domain.messages import Message, join_messages
from morrow.components.domain.settings import StudyConfig
from morrow.components.ingestion.bar_fetcher import BarFetcher
from morrow.components.ingestion.loader import MarketDataLoader
from morrow.components.ingestion.provider_router import ProviderRouter
from morrow.components.ingestion.reference_data import load_code_changes, refresh_index_members, refresh_security_master
from morrow.components.ingestion.study_files import FileBars
from morrow.components.market.membership import UNIVERSE_INDEX_SYMBOLS
from morrow.components.market.securities import Securities, find_symbols_by_name
from morrow.components.market.symbols import is_a_share, is_former_beijing_code, is_mainland, parse_mainland_symbol
from morrow.components.sources.readers.watchlists import Watchlist, read_watchlist
from morrow.components.storage.bar_store import BarStore
from morrow.components.storage.context import CommandContext
from morrow.components.storage.reference_store import ReferenceStore
from morrow.components.storage.study_state import MissingSymbol, StudyState

_MAX_ISSUES_IN_ERROR = 5


class ResolvedSymbols(NamedTuple):
    """The symbols that a study's sources other than files list, and the issues in resolving or fetching them."""

    symbols: list[str]
    issues: list[DataIssue]


def _resolve_entries(entries: list[str], watchlist: Watchlist, securities: Securities) -> ResolvedSymbols:
    """Convert the codes and security names in `entries` and `watchlist` to unique symbols."""
    symbols = list(watchlist.symbols)
    issues = []
    for entry in entries:
        is_code = parse_mainland_symbol(entry) or entry.isascii()
        matches = [] if is_code else find_symbols_by_name(entry, securities)
        if len(matches) == 1:
            symbols.append(matches[0])
        else:
            symbols.append(parse_mainland_symbol(entry) or entry)
    for line_issue in watchlist.unparsed_lines:
        matches = find_symbols_by_name(line_issue.symbol, securities)
        if len(matches) == 1:
            symbols.append(matches[0])
        else:
            issues.append(line_issue)
    return ResolvedSymbols(list(dict.fromkeys(symbols)), issues)


def _convert_rejections(issues: list[DataIssue], is_from_files: bool) -> list[MissingSymbol]:
    return [
        MissingSymbol(symbol=issue.symbol, reason=issue.message, is_from_files=is_from_files)
        for issue in issues
        if issue.kind is Severity.REJECTED
    ]


def _find_missing_symbols(
    previous: StudyState, updated: StudyState, file_issues: list[DataIssue], fetch_issues: list[DataIssue]
) -> list[MissingSymbol]:
    """Return the symbols that `previous` had or that a source lists, but that `updated` lacks."""
    candidates = []
    if updated.file_records == previous.file_records:
        candidates += [missing for missing in previous.missing_symbols if missing.is_from_files]
    reason = Message("It is no longer in the study's files or lists. Its record is kept.")
    candidates += [MissingSymbol(symbol=symbol, reason=reason, is_from_files=True) for symbol in previous.symbols]
    candidates += _convert_rejections(file_issues, is_from_files=True)
    candidates += _convert_rejections(fetch_issues, is_from_files=False)
    ignored_symbols = {*updated.symbols, *previous.removed_symbols}
    last_by_symbol = {missing.symbol: missing for missing in candidates if missing.symbol not in ignored_symbols}
    return list(last_by_symbol.values())


def _describe_empty_study(name: str, issues: list[DataIssue]) -> Message:
    if issues:
        return join_messages(sort_by_severity(issues)[:_MAX_ISSUES_IN_ERROR])
    return Message("The study {name} has no symbols. Give it symbols, a symbols_file, files or market.", name=name)


class BarIngestor(ExitStack):
    """Updates the store for one command. It connects to a provider only if data is missing.

    Args:
        source: The `--source` option.
        recheck: Whether to refetch the last few days even if nothing is missing.
        scratch: A temporary store for the bars. With it, security names and code changes are not saved either.
    """

    def __init__(
        self, context: CommandContext, source: str | None = None, recheck: bool = False, scratch: BarStore | None = None
    ) -> None:
        super().__init__()
        self._context = context
        self._should_recheck = recheck
        self._is_persistent = scratch is None
        self._router = self.enter_context(ProviderRouter(context.settings, source))
        self._store = scratch or BarStore(context.workspace)
        self._reference_store = ReferenceStore(context.workspace)
        self._loader = MarketDataLoader(context)

    def update_study(
        self, state: StudyState, config: StudyConfig, file_bars: FileBars, complete_from: date | None = None
    ) -> tuple[StudyState, list[DataIssue]]:
        """Store `file_bars` and fetch the study's other bars. Return the updated state, unsaved, and the issues.

        Raise an error if no symbol has bars. `complete_from` is passed to `fetch_study_bars`.
        """
        file_issues, rejected_symbols = self._store_file_bars(file_bars)
        fetched = self.fetch_study_bars(config, state.symbols, complete_from)
        issues = fetched.issues + file_issues
        stored_symbols = {symbol for symbol in (*fetched.symbols, *file_bars.symbols) if self._store.has_symbol(symbol)}
        usable_symbols = stored_symbols - rejected_symbols - set(state.removed_symbols)
        if not usable_symbols:
            raise InvalidInputError(_describe_empty_study(state.name, issues))
        usable_symbols |= rejected_symbols.intersection(state.symbols)  # their stored history is still valid
        file_records = {
            name: record._replace(signature="") if rejected_symbols.intersection(record.symbols) else record
            for name, record in file_bars.file_records.items()
        }
        updated_state = replace(state, symbols=sorted(usable_symbols), file_records=file_records)
        missing_symbols = _find_missing_symbols(state, updated_state, file_issues, fetched.issues)
        return replace(updated_state, missing_symbols=missing_symbols), issues

    def _store_file_bars(self, file_bars: FileBars) -> tuple[list[DataIssue], set[str]]:
        """Store the bars and security names. Return the issues, and the symbols whose new bars were rejected."""
        new_bars = file_bars.take_bars()
        issues = file_bars.issues + self._store.add_bars(new_bars)
        rejected_symbols = {issue.symbol for issue in issues if issue.kind is Severity.REJECTED} & set(
            get_symbols(new_bars)
        )
        accepted_names = {
            symbol: name for symbol, name in file_bars.security_names.items() if symbol not in rejected_symbols
        }
        self._reference_store.save_names(accepted_names)
        return issues, rejected_symbols

    def fetch_study_bars(
        self, config: StudyConfig, previous_symbols: Sequence[str] = (), complete_from: date | None = None
    ) -> ResolvedSymbols:
        """Resolve the symbols of the study's sources other than files, and fetch the bars that they lack.

        A whole-market study retains its `previous_symbols`. Members that left before `complete_from` are skipped.
        """
        watchlist = Watchlist([], {}, [])
        if config.symbols_file:
            watchlist = read_watchlist(self._context.workspace.root / config.symbols_file)
        has_universe = config.market or config.has_only_members
        needs_provider = has_universe or config.members in UNIVERSE_INDEX_SYMBOLS
        if not (config.symbols or config.symbols_file or needs_provider):
            return ResolvedSymbols([], [])
        securities = self._loader.load_securities(config)
        requested = self._resolve_symbols(config, watchlist, securities)
        has_symbols_to_fetch = any(
            is_mainland(symbol) or not self._store.has_symbol(symbol) for symbol in requested.symbols
        )
        if not (needs_provider or watchlist.unparsed_lines or has_symbols_to_fetch):
            return requested  # only stored symbols of other markets, which do not need the Shanghai calendar

        previous_universe = previous_symbols if has_universe else ()
        tracked_symbols = sorted(filter(is_mainland, {*requested.symbols, *previous_universe}))
        self._store.quarantine_truncated(tracked_symbols)
        fetcher = BarFetcher(self._context, self._router, self._store, config.since, config.extras)
        fetcher.discard_empty_ranges(requested.symbols)
        start_dates = fetcher.compute_start_dates(tracked_symbols, securities)
        stale_symbols = [
            symbol for symbol in fetcher.find_stale_symbols(tracked_symbols, securities) if symbol in start_dates
        ]
        # If most symbols already have the latest session, it is published, and the others are halted or new.
        if len(stale_symbols) > len(tracked_symbols) / 2 or (has_universe and not tracked_symbols):
            fetcher.require_latest_session(stale_symbols)

        has_unresolved_entries = requested.issues or not all(map(self._store.has_symbol, requested.symbols))
        if self._is_persistent and (start_dates or has_universe or has_unresolved_entries):
            self._reference_store.save_names(watchlist.names)
            refresh_security_master(self._reference_store, self._router, self._context.today)
            securities = self._loader.load_securities(config)
            requested = self._resolve_symbols(config, watchlist, securities)

        universe = self._load_universe(config, fetcher, previous_symbols, securities, complete_from)
        index_symbols = UNIVERSE_INDEX_SYMBOLS.get(config.members or "", []) if config.has_only_members else []
        symbols_to_fetch = sorted(filter(is_mainland, {*requested.symbols, *universe, *index_symbols}))
        fetcher.fetch_missing_bars(symbols_to_fetch, securities, self._should_recheck)
        issues = requested.issues + fetcher.issues
        issues += self._find_unknown_symbols(requested.symbols, issues)
        return ResolvedSymbols([*requested.symbols, *universe], issues)

    def _load_universe(
        self,
        config: StudyConfig,
        fetcher: BarFetcher,
        previous_symbols: Sequence[str],
        securities: Securities,
        complete_from: date | None,
    ) -> list[str]:
        """Refresh the index members, and return the implicit symbols: all past members, or the whole market."""
        for index_symbol in UNIVERSE_INDEX_SYMBOLS.get(config.members or "", []):
            refresh_index_members(
                self._reference_store, self._router, index_symbol, config.since, complete_from, fetcher.end_date
            )
        membership = self._loader.load_membership(config)
        if membership and config.has_only_members:
            return membership.select_date_range(complete_from or config.since, fetcher.end_date).symbols
        if not config.market:
            return []
        active_stocks = []
        if not previous_symbols or fetcher.find_stale_symbols(previous_symbols, securities):
            active_stocks = fetcher.latest_session.fetch_active_stocks()
        known_stocks = [
            symbol for symbol in self._reference_store.load_security_master().from_provider if is_a_share(symbol)
        ]
        return self._replace_former_codes([*previous_symbols, *known_stocks, *active_stocks])

    def _replace_former_codes(self, symbols: Sequence[str]) -> list[str]:
        if not any(map(is_former_beijing_code, symbols)):
            return list(symbols)
        code_changes = load_code_changes(self._reference_store, self._router, persist=self._is_persistent)
        return list(dict.fromkeys(code_changes.get(symbol, symbol) for symbol in symbols))

    def _resolve_symbols(self, config: StudyConfig, watchlist: Watchlist, securities: Securities) -> ResolvedSymbols:
        resolved = _resolve_entries(config.symbols, watchlist, securities)
        return ResolvedSymbols(self._replace_former_codes(resolved.symbols), resolved.issues)

    def _find_unknown_symbols(self, symbols: list[str], issues: list[DataIssue]) -> list[DataIssue]:
        """Return an issue for each of `symbols` that has neither stored bars nor an entry in `issues`."""
        reported_symbols = {issue.symbol for issue in issues}
        return [
            DataIssue(symbol, None, self._describe_unknown_symbol(symbol))
            for symbol in symbols
            if symbol not in reported_symbols and not self._store.has_symbol(symbol)
        ]

    def _describe_unknown_symbol(self, symbol: str) -> Message:
        if not is_mainland(symbol):
            return Message("Unknown symbol: only A-shares can be fetched. Give a file for others.")
        if is_former_beijing_code(symbol):
            return Message("Unknown symbol: Beijing stocks were renumbered in 2025. Give its 920 code.")
        return Message(
            "Unknown symbol: {provider} has no bars for it in the requested date range. Check the code.",
            provider=self._router.primary.name,
        )
