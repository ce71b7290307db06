"""Reading of bars from a file or a directory of files."""

import hashlib
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from pyarrow import ArrowException, default_memory_pool
from python_calamine import CalamineError

from morrow.components.domain.bars import compute_row_keys, concat_bars, get_dates, get_symbols, sort_bars
from morrow.components.domain.data_quality import DataIssue
from morrow.components.domain.errors import InvalidInputError
from morrow.components.domain.messages import Message, join_messages
from morrow.components.market.merging import merge_bars
from morrow.components.market.symbols import infer_symbol_from_file_name
from morrow.components.sources.readers.bar_parser import parse_bar_table, read_security_names
from morrow.components.sources.readers.formats import read_table

DATA_FILE_SUFFIXES = (
    ".csv",
    ".tsv",
    ".txt",
    ".dat",
    ".xls",
    ".xlsx",
    ".xlsm",
    ".xlsb",
    ".ods",
    ".parquet",
    ".pq",
    ".day",
    ".gz",
    ".zip",
)
_READ_ERRORS = (OSError, EOFError, ValueError, ArrowException, CalamineError, zipfile.BadZipFile, zlib.error)
_IGNORED_PREFIXES = (".", "~$")  # hidden files and Excel's lock files
_MAX_QUOTED_ISSUES = 3


class ParsedBarFile(NamedTuple):
    """The bars of a file or directory, their data issues, and the security names by symbol."""

    bars: pd.DataFrame
    issues: list[DataIssue]
    names: dict[str, str]


def list_data_files(path: Path) -> list[Path]:
    """Return `path` if it is a file, or else the files below it that have one of `DATA_FILE_SUFFIXES`, sorted.

    Hidden entries, symbolic links to directories and nested workspaces are skipped.
    """
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise InvalidInputError(
            Message("{path} does not exist. Give a file, a directory, or a symbol such as 601857.", path=path)
        )
    file_paths = []
    for entry in sorted(path.iterdir()):
        if entry.name.startswith(_IGNORED_PREFIXES) or (entry.is_symlink() and entry.is_dir()):
            continue
        if entry.is_dir() and not (entry / "workspace.json").exists():
            file_paths += list_data_files(entry)
        elif entry.is_file() and entry.suffix.lower() in DATA_FILE_SUFFIXES:
            file_paths.append(entry)
    return file_paths


def compute_path_signature(path: Path) -> str:
    """Return a hash of the name, size and modification time of each data file at or below `path`."""
    metadata = [(entry.name, entry.stat().st_size, entry.stat().st_mtime_ns) for entry in list_data_files(path)]
    return hashlib.sha256(repr(metadata).encode()).hexdigest()[:16]


def get_data_file_stem(path: Path) -> str:
    """Return the name of `path` without its trailing `DATA_FILE_SUFFIXES`: `600000.SH.csv.gz` gives `600000.SH`."""
    name = path.resolve().name
    while Path(name).suffix.lower() in DATA_FILE_SUFFIXES:
        name = Path(name).stem
    return name


@contextmanager
def wrap_read_errors(path: Path) -> Iterator[None]:
    """Re-raise an input, I/O or parser error as an `InvalidInputError` whose message starts with `path`."""
    try:
        yield
    except InvalidInputError as error:
        raise InvalidInputError(Message("{path}: {error}", path=path, error=error)) from None
    except _READ_ERRORS as error:
        raise InvalidInputError(
            Message("{path} cannot be read ({cause}). Export it again.", path=path, cause=str(error).strip())
        ) from None


def _parse_bar_file(path: Path, extras: Sequence[str], convert_adjustment: bool = True) -> ParsedBarFile:
    with wrap_read_errors(path):
        modified_at = datetime.fromtimestamp(path.stat().st_mtime, UTC)
        table = read_table(path)
        bars, issues = parse_bar_table(
            table, get_data_file_stem(path), f"file:{path.name}", extras, modified_at, convert_adjustment
        )
        names = read_security_names(table, get_symbols(bars))
    del table
    default_memory_pool().release_unused()  # otherwise Arrow retains as much memory as the bars occupy
    if bars.empty and not issues:
        raise InvalidInputError(
            Message("{path} has no traded bars: every row is empty, halted or without volume.", path=path)
        )
    return ParsedBarFile(bars, issues, names)


def read_file(path: Path, extras: Sequence[str] = ()) -> tuple[pd.DataFrame, list[DataIssue]]:
    """Return the bars of one file and their data issues. `extras` names further numeric columns to keep.

    This is a public function: see docs/notebook.md.
    """
    parsed_file = _parse_bar_file(path, extras)
    return parsed_file.bars, parsed_file.issues


def read_bar_files(path: Path, extras: Sequence[str] = (), convert_adjustment: bool = True) -> ParsedBarFile:
    """Read a file or a directory. In a directory, an unreadable file is a data issue unless no file is readable."""
    if not path.is_dir():
        return _parse_bar_file(list_data_files(path)[0], extras, convert_adjustment)
    parsed_files = []
    issues = []
    for file_path in list_data_files(path):
        try:
            parsed_file = _parse_bar_file(file_path, extras, convert_adjustment)
        except InvalidInputError as error:
            issues.append(DataIssue(infer_symbol_from_file_name(get_data_file_stem(file_path)), None, str(error)))
        else:
            parsed_files.append(parsed_file)
            issues += parsed_file.issues
    if not parsed_files:
        raise InvalidInputError(
            Message(
                "{path} contains no readable file of bars ({suffixes}). {causes}",
                path=path,
                suffixes=", ".join(DATA_FILE_SUFFIXES),
                causes=join_messages(issue.message for issue in issues[:_MAX_QUOTED_ISSUES]),
            )
        )
    bars, conflicts = merge_file_bars([parsed_file.bars for parsed_file in parsed_files])
    names = {symbol: name for parsed_file in parsed_files for symbol, name in parsed_file.names.items()}
    return ParsedBarFile(bars, issues + conflicts, names)


def merge_file_bars(tables: list[pd.DataFrame]) -> tuple[pd.DataFrame, list[DataIssue]]:
    """Merge the bars of several files. On overlapping dates, the table with the latest end date takes precedence.

    A symbol whose overlapping bars conflict is dropped and reported.
    """
    tables = sorted((table for table in tables if len(table)), key=lambda table: get_dates(table).max())
    if not tables:
        return concat_bars([]), []
    if len(tables) == 1:
        return tables[0], []
    bars = concat_bars(tables)
    # For each row, the number of earlier rows with the same symbol and date.
    occurrences = pd.Series(compute_row_keys(bars)).groupby(compute_row_keys(bars)).cumcount().to_numpy()
    merged, conflicts = merge_bars(bars[occurrences == 0], bars[occurrences == 1])
    for occurrence in range(2, occurrences.max() + 1):
        merged, new_conflicts = merge_bars(merged, bars[occurrences == occurrence])
        conflicts += new_conflicts
    conflicting_symbols = {conflict.symbol for conflict in conflicts}
    return sort_bars(merged[~merged["symbol"].isin(conflicting_symbols)]), conflicts
