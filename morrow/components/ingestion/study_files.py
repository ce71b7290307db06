"""Reading the input files of a study that changed since they were last stored."""

import logging
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from morrow.components.domain.bars import create_empty_bars, filter_bars_by_date, get_dates, get_symbols
from morrow.components.domain.data_quality import DataIssue, Severity
from morrow.components.domain.errors import InvalidInputError
from morrow.components.domain.messages import Message
from morrow.components.domain.settings import StudyConfig
from morrow.components.sources import files
from morrow.components.storage.bar_store import BarStore
from morrow.components.storage.context import CommandContext
from morrow.components.storage.study_state import FileRecord

log = logging.getLogger(__name__)


@dataclass
class FileBars:
    """The content of a study's new and changed files.

    Attributes:
        file_records: A record of each of the study's files, changed or not, by path.
        security_names: The security names in the files, by symbol.
    """

    bars: pd.DataFrame
    issues: list[DataIssue]
    file_records: dict[str, FileRecord]
    security_names: dict[str, str]

    @property
    def symbols(self) -> list[str]:
        """The symbols of all of the study's files, including the unchanged ones."""
        return [symbol for record in self.file_records.values() for symbol in record.symbols]

    def take_bars(self) -> pd.DataFrame:
        """Return the bars and drop the reference to them, so that they can be freed as soon as they are stored."""
        bars = self.bars
        self.bars = create_empty_bars()
        return bars


def _compute_signature(context: CommandContext, config: StudyConfig, path: Path) -> str:
    """Return a string that changes with the file and with the options that affect what is read from it."""
    return f"{files.compute_path_signature(path)} {config.since} {context.until} {','.join(config.extras)}"


def has_unchanged_files(context: CommandContext, config: StudyConfig, stored_records: dict[str, FileRecord]) -> bool:
    """Return whether the study's files are exactly those of `stored_records`, with the same signatures."""
    paths = {name: context.workspace.root / name for name in config.files}
    signatures = {
        name: _compute_signature(context, config, path) if path.exists() else None for name, path in paths.items()
    }
    return signatures == {name: record.signature for name, record in stored_records.items()}


def _apply_date_filter(context: CommandContext, config: StudyConfig, path: Path, bars: pd.DataFrame) -> pd.DataFrame:
    """Return the bars within `--since` and `--until`. Raise an error if that excludes all of them."""
    visible_bars = filter_bars_by_date(bars, config.since, context.until)
    if len(bars) and visible_bars.empty:
        raise InvalidInputError(
            Message(
                "{path} has bars from {first_date} to {last_date}, and --since and --until exclude all of them.",
                path=path,
                first_date=get_dates(bars).min(),
                last_date=get_dates(bars).max(),
            )
        )
    return visible_bars


def _filter_visible_issues(context: CommandContext, issues: list[DataIssue]) -> list[DataIssue]:
    return [issue for issue in issues if context.until is None or (issue.date or "") <= str(context.until)]


def read_changed_files(
    context: CommandContext, config: StudyConfig, stored_records: dict[str, FileRecord], convert_adjustment: bool = True
) -> FileBars:
    """Read the study's files that differ from `stored_records`. An unchanged or deleted file keeps its record."""
    store = BarStore(context.workspace)
    store.quarantine_truncated([symbol for record in stored_records.values() for symbol in record.symbols])
    tables = []
    issues = []
    file_records = {}
    security_names: dict[str, str] = {}
    rejected_files: set[str] = set()
    for name in config.files:
        path = context.workspace.root / name
        stored_record = stored_records.get(name)
        if stored_record and not path.exists():
            log.warning("%s no longer exists. Using the bars that were stored from it.", path)
            file_records[name] = stored_record
            continue
        signature = _compute_signature(context, config, path)
        if stored_record and stored_record.signature == signature and all(map(store.has_symbol, stored_record.symbols)):
            file_records[name] = stored_record
            continue
        bars, file_issues, names_in_file = files.read_bar_files(path, config.extras, convert_adjustment)
        security_names |= names_in_file
        bars = _apply_date_filter(context, config, path, bars)
        tables.append(bars)
        file_issues = _filter_visible_issues(context, file_issues)
        issues += file_issues
        severities = {issue.kind for issue in file_issues}
        if Severity.REJECTED in severities:
            rejected_files.add(name)
        # Without a signature, every run reads the file again: until its session closes, or until it is repaired.
        needs_rereading = Severity.INCOMPLETE in severities or Severity.REJECTED in severities
        file_records[name] = FileRecord("" if needs_rereading else signature, get_symbols(bars))

    # An unreadable file may hold any symbol, so all keep their stored history. With no usable input, the run fails.
    has_other_sources = config.symbols or config.symbols_file or config.market
    if has_other_sources or any(record.symbols for record in file_records.values()):
        for name in rejected_files & stored_records.keys():
            symbols = sorted({*file_records[name].symbols, *stored_records[name].symbols})
            file_records[name] = file_records[name]._replace(symbols=symbols)
    bars, merge_issues = files.merge_file_bars(tables)
    return FileBars(bars, issues + merge_issues, file_records, security_names)
