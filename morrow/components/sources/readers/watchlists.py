"""Reader for watchlists: free-form text files of A-share codes. Every line yields a symbol or a data issue."""

import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from morrow.components.domain.data_quality import DataIssue
from morrow.components.domain.errors import InvalidInputError
from morrow.components.domain.messages import Message
from morrow.components.market.symbols import find_mainland_symbol, parse_mainland_symbol, parse_symbol_cell
from morrow.components.sources.readers.columns import match_header_fields
from morrow.components.sources.readers.formats import decode_table_text

_MAX_FILE_MIB = 16
_MAX_QUOTED_LENGTH = 80
_CHINESE_NAME_PATTERN = r"\D*[\u4e00-\u9fff]\D*"


class Watchlist(NamedTuple):
    """The symbols in file order, their names, and an issue per unparsed line, with the line's text as its `symbol`."""

    symbols: list[str]
    names: dict[str, str]
    unparsed_lines: list[DataIssue]


class _ParsedLine(NamedTuple):
    """The symbols of one line. `is_complete` is false if it has none, or has a code that was not recognized."""

    symbols: list[str]
    is_complete: bool


def _split_cells(line: str) -> list[str]:
    """Return the non-empty cells of `line`, without a trailing # comment."""
    line = re.sub(r"(^|\s)#.*", "", unicodedata.normalize("NFKC", line))
    cells = (cell.strip("\"'=") for cell in re.split(r"[\s,;|、]+", line))
    return [cell for cell in cells if cell]


def _parse_full_code(cell: str) -> str | None:
    """Return the symbol of a complete code, which may be joined to a name. A fractional number is not a code."""
    return None if re.fullmatch(r"\d+\.\d*[1-9]\d*", cell) else find_mainland_symbol(cell)


def _has_digits(cells: list[str]) -> bool:
    return any(character.isdigit() for cell in cells for character in cell)


def _has_full_code(cells: Iterable[str]) -> bool:
    return any(map(_parse_full_code, cells))


def _find_code_columns(header: list[str], rows: list[list[str]]) -> list[int]:
    """Return the indices of the code columns, or [] unless `rows` form a table.

    The other columns of a table are ignored, because a row number, a price or a share count can resemble a code.
    """
    line_count = len(rows) + 1 if header else len(rows)
    if not rows or line_count < 2 or len({len(row) for row in rows}) > 1:
        return []
    columns = list(zip(*rows))
    if any(_has_full_code(column) and not all(_has_digits([cell]) for cell in column) for column in columns):
        return []  # a column mixes names and codes, so the equal row lengths are a coincidence
    symbol_columns = match_header_fields(header).get("symbol")
    if symbol_columns and len(header) == len(columns):
        return [symbol_columns[0].column_index]
    code_counts = [sum(_parse_full_code(cell) is not None for cell in column) for column in columns]
    candidates = [index for index, count in enumerate(code_counts) if count and count == max(code_counts)]
    share_count_indices = [index for index in candidates[1:] if all(cell.endswith("00") for cell in columns[index])]
    return [index for index in candidates if index not in share_count_indices]


def _parse_line(cells: list[str], code_indices: list[int]) -> _ParsedLine:
    """Parse the cells at `code_indices` as codes or, if there are no code columns, every cell that is a full code."""
    if _has_digits(cells) and (code_indices or len(cells) == 1):
        # In a code position, a short number is a code whose leading zeros a spreadsheet removed.
        code_cells = [cells[index] for index in code_indices or [0]]
        symbols = [_parse_full_code(cell) or parse_mainland_symbol(parse_symbol_cell(cell)) for cell in code_cells]
        is_complete = None not in symbols
    else:
        symbols = list(map(_parse_full_code, cells))
        has_unparsed_number = any(cell.isdigit() and not symbol for cell, symbol in zip(cells, symbols))
        is_complete = any(symbols) and not has_unparsed_number
    return _ParsedLine(list(filter(None, symbols)), is_complete)


def _build_line_issue(file_name: str, cells: list[str], symbols: list[str]) -> DataIssue:
    if symbols:
        message = Message(
            "Only {symbols} was read from this line of {file}.", symbols=", ".join(symbols), file=file_name
        )
    else:
        message = Message("This line of {file} contains no A-share code.", file=file_name)
    return DataIssue(" ".join(cells)[:_MAX_QUOTED_LENGTH], None, message)


def _read_lines(path: Path) -> list[list[str]]:
    """Return the cells of each non-empty line."""
    if not path.is_file():
        raise InvalidInputError(
            Message("symbols_file {path} does not exist. A relative path starts at the workspace.", path=path)
        )
    if path.stat().st_size > _MAX_FILE_MIB * 2**20:
        raise InvalidInputError(
            Message("symbols_file {path} is too large: the limit is {size} MiB.", path=path, size=_MAX_FILE_MIB)
        )
    return [cells for cells in map(_split_cells, decode_table_text(path.read_bytes()).splitlines()) if cells]


def read_watchlist(path: Path) -> Watchlist:
    """Read a list or a table of codes, with optional header, Chinese names and # comments."""
    lines = _read_lines(path)
    header = next(
        (cells for cells in lines if "symbol" in match_header_fields(cells) and not _has_full_code(cells)), []
    )
    rows = [cells for cells in lines if cells != header]
    code_indices = _find_code_columns(header, list(filter(_has_digits, rows)))
    symbols: list[str] = []
    names: dict[str, str] = {}
    issues = []
    for cells in rows:
        line = _parse_line(cells, code_indices)
        symbols += line.symbols
        line_names = [cell for cell in cells if re.fullmatch(_CHINESE_NAME_PATTERN, cell)]
        if len(line.symbols) == len(line_names):
            names.update(zip(line.symbols, line_names))
        if not line.is_complete:
            issues.append(_build_line_issue(path.name, cells, line.symbols))
    # A non-ASCII line may be a security name, which the caller can resolve.
    if not symbols and all(issue.symbol.isascii() for issue in issues):
        raise InvalidInputError(
            Message("{path} contains no A-share symbol. Write one code per line, such as 601857.", path=path)
        )
    return Watchlist(symbols, names, issues)
