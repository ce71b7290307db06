"""Splits a positions file into rows of text cells under their headers. No row is dropped or shifted silently."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from rich.cells import cell_len

from morrow.components.domain.errors import InvalidInputError
from morrow.components.domain.messages import Message
from morrow.components.market.symbols import parse_mainland_symbol, parse_symbol_cell
from morrow.components.sources.readers import position_columns
from morrow.components.sources.readers.formats import (
    SEPARATORS,
    decode_table_text,
    read_parquet_table,
    read_sheets,
    split_delimited_line,
)
from morrow.components.sources.readers.symbol_tables import NULL_CELLS
from morrow.components.sources.readers.table_io import (
    HEADER_SEARCH_LINE_COUNT,
    FileFormat,
    detect_file_format,
)

_MAX_FILE_MIB = 16
_MAX_ROW_COUNT = 100_000
_MAX_LINE_LENGTH = 20_000
_MAX_QUOTED_ROW_LENGTH = 80
_SUMMARY_LABEL_PATTERN = re.compile(r"(合\s*计|汇\s*总|总\s*计|小\s*计).*|(sub|grand )?totals?\W*", re.IGNORECASE)
_REMARK_HEADER_PATTERN = re.compile(r"备注|remarks?|notes?", re.IGNORECASE)


class PositionRow(NamedTuple):
    """The text cells of one row. `number` is its 1-based position in the file."""

    number: int
    cells: list[str]

    def get_cell(self, index: int | None) -> str:
        """Return the cell at `index`, or an empty string if it is null or the row or the table lacks that column."""
        if index is None or index >= len(self.cells) or self.cells[index].lower() in NULL_CELLS:
            return ""
        return self.cells[index]

    def build_error(self, reason: str) -> InvalidInputError:
        """Return an error that gives the row's number and text before `reason`."""
        text = " ".join(filter(None, self.cells))[:_MAX_QUOTED_ROW_LENGTH]
        return InvalidInputError(
            Message("row {number} ({text}): {reason}", number=self.number, text=text, reason=reason)
        )


@dataclass(frozen=True)
class PositionTable:
    """The header and the data rows of a positions file."""

    header: list[str]
    rows: list[PositionRow]


_EMPTY_TABLE = PositionTable(["symbol", "shares"], [])


class _Token(NamedTuple):
    """A word of a line. `start` and `end` are display columns, in which a Chinese character counts as two."""

    text: str
    start: int
    end: int


def is_security_code(text: str) -> bool:
    """Whether `text` has the form of a ticker or a numeric code, on any exchange."""
    is_ticker = re.fullmatch(r"[0-9A-Z]{1,6}(\.[A-Z]{1,4})?", text)
    return bool(is_ticker or parse_mainland_symbol(parse_symbol_cell(text)) or parse_symbol_cell(text).isdecimal())


def read_position_table(path: Path) -> PositionTable:
    """Read a text, Excel or Parquet file, without its titles, repeated headers, blank rows and summary rows."""
    if path.stat().st_size > _MAX_FILE_MIB * 2**20:
        raise InvalidInputError(Message("too large: a positions file may have at most {size} MiB.", size=_MAX_FILE_MIB))
    content = path.read_bytes()
    if content.strip() == b"[]":  # easytrader's JSON for an account without positions
        return _EMPTY_TABLE
    file_format = detect_file_format(path)
    if file_format is FileFormat.PARQUET:
        table = read_parquet_table(path)
        if not table.header:  # an empty list or DataFrame
            return _EMPTY_TABLE
        return _build_table([PositionRow(0, table.header), *_convert_frame(table.rows)])
    if file_format.may_be_workbook:
        return _read_workbook(path)
    return _read_text(decode_table_text(content))


def _check_row_count(row_count: int) -> None:
    if row_count > _MAX_ROW_COUNT:
        raise InvalidInputError(
            Message("too large: a positions file may have at most {count} rows.", count=_MAX_ROW_COUNT)
        )


def _convert_frame(frame: pd.DataFrame) -> list[PositionRow]:
    _check_row_count(len(frame))
    records = frame.astype("str").fillna("").to_numpy().tolist()
    return [PositionRow(number, [cell.strip() for cell in cells]) for number, cells in enumerate(records, 1)]


def _find_header_index(rows: list[PositionRow]) -> int | None:
    """Find the first row that names a symbol and a total column, or else the first that names a symbol column."""
    candidates = enumerate(rows[:HEADER_SEARCH_LINE_COUNT])
    indices = [index for index, row in candidates if position_columns.is_position_header(row.cells)]
    return max(indices, key=lambda index: bool(position_columns.find_total_columns(rows[index].cells)), default=None)


def _build_table(rows: list[PositionRow]) -> PositionTable:
    header_index = _find_header_index(rows)
    if header_index is None:
        raise InvalidInputError(
            Message("it needs a header that names a symbol column (symbol, or 证券代码) and a share count.")
        )
    header = rows[header_index].cells
    symbol_index = position_columns.find_symbol_column(header)
    label_indices = (0, symbol_index, position_columns.find_name_column(header))
    data_rows = []
    for row in rows[header_index + 1 :]:
        if not any(row.cells) or row.cells == header:
            continue
        has_summary_label = any(_SUMMARY_LABEL_PATTERN.fullmatch(row.get_cell(index)) for index in label_indices)
        symbol_cell = row.get_cell(symbol_index)
        if has_summary_label and not parse_mainland_symbol(symbol_cell):
            continue
        if not is_security_code(symbol_cell) and position_columns.is_position_header(row.cells):
            raise row.build_error(Message("a second table with other columns starts here. Save one table per file."))
        data_rows.append(row)
    return PositionTable(header, data_rows)


def _read_workbook(path: Path) -> PositionTable:
    sheets = {name: _convert_frame(frame) for name, frame in read_sheets(path).items()}
    sheet_names = [name for name, rows in sheets.items() if _has_total_column(rows)]
    if len(sheet_names) > 1:
        raise InvalidInputError(
            Message(
                "the sheets {names} all contain share counts. Save the positions as a file with one sheet.",
                names=", ".join(sheet_names),
            )
        )
    return _build_table(sheets[(sheet_names or list(sheets))[0]])


def _has_total_column(rows: list[PositionRow]) -> bool:
    header_index = _find_header_index(rows)
    return header_index is not None and bool(position_columns.find_total_columns(rows[header_index].cells))


def _read_text(text: str) -> PositionTable:
    if not text.strip():
        raise InvalidInputError(Message("the file is empty. For an account without positions, keep the header line."))
    lines = re.split(r"\r\n|\r|\n", text)
    _check_row_count(len(lines))
    if max(map(len, lines)) > _MAX_LINE_LENGTH:
        raise InvalidInputError(
            Message("too large: a line may have at most {count} characters.", count=_MAX_LINE_LENGTH)
        )
    separator = _detect_separator(lines[:HEADER_SEARCH_LINE_COUNT])
    if separator == " ":
        return _read_space_separated(lines)
    table = _build_table(list(_parse_delimited(lines, separator)))
    for row in table.rows:
        _check_cell_count(row, table.header)
    if separator == ",":
        _check_thousands_separators(table)
    return table


def _detect_separator(lines: list[str]) -> str:
    """Return the header line's separator. Each line is split by the first separator that yields a symbol column."""
    separators = [_detect_header_separator(line) for line in lines]
    rows = [
        PositionRow(number, split_delimited_line(line, separator))
        for number, (line, separator) in enumerate(zip(lines, separators), 1)
    ]
    return separators[_find_header_index(rows) or 0]


def _detect_header_separator(line: str) -> str:
    matches = (
        separator
        for separator in SEPARATORS
        if position_columns.is_position_header(split_delimited_line(line, separator))
    )
    return next(matches, SEPARATORS[0])


def _parse_delimited(lines: list[str], separator: str) -> Iterator[PositionRow]:
    """Yield the CSV records. The csv module accepts an unclosed quote, so a blank line is appended to detect one."""
    reader = csv.reader(io.StringIO("\n".join(lines) + "\n\n"), delimiter=separator, skipinitialspace=True)
    number = 1
    try:
        for cells in reader:
            if cells and reader.line_num > len(lines):
                raise csv.Error  # the record consumed the blank line that was appended
            yield PositionRow(number, [" ".join(cell.split()) for cell in cells])
            number = reader.line_num + 1
    except csv.Error:
        row = PositionRow(number, [lines[number - 1]])
        raise row.build_error(Message("a quotation mark is not closed. Close it or remove it.")) from None


def _build_extra_cell_error(row: PositionRow) -> InvalidInputError:
    return row.build_error(
        Message("it has more cells than the header. Remove thousands separators, or quote cells that contain commas.")
    )


def _check_cell_count(row: PositionRow, header: list[str]) -> None:
    column_count = max(index for index, text in enumerate(header) if text) + 1
    if any(row.cells[column_count:]) and any(map(is_security_code, row.cells)):
        raise _build_extra_cell_error(row)


def _check_thousands_separators(table: PositionTable) -> None:
    """Reject an unquoted share count such as 1,000, whose last digits would be read as the next, blank, column."""
    min_cell_count = max(len(table.header), min((len(row.cells) for row in table.rows), default=0))
    for index in position_columns.find_total_columns(table.header):
        for row in table.rows:
            match = re.fullmatch(r"[1-9]\d{0,2},(\d{3})", ",".join(row.cells[index : index + 2]))
            if match and (match[1].startswith("0") or len(row.cells) > min_cell_count):
                raise _build_extra_cell_error(row)


def _read_space_separated(lines: list[str]) -> PositionTable:
    rows = [PositionRow(number, split_delimited_line(line, " ")) for number, line in enumerate(lines, 1)]
    table = _build_table(rows)
    header_line = next(line for line, row in zip(lines, rows) if row.cells == table.header)
    header_tokens = _split_tokens(header_line)
    aligned_rows = []
    for row in table.rows:
        if any(map(is_security_code, row.cells)):
            aligned_rows.append(_align_row(row, _split_tokens(lines[row.number - 1]), header_tokens))
    return PositionTable([token.text for token in header_tokens], aligned_rows)


def _split_tokens(line: str) -> list[_Token]:
    tokens = []
    end = 0
    for match in re.finditer(r'(\s*)("[^"]*"(?!\S)|\S+)', line.rstrip()):
        start = end + cell_len(match[1])
        end = start + cell_len(match[2])
        tokens.append(_Token(re.sub(r'^"(.*)"$', r"\1", match[2]), start, end))
    return tokens


def _join_name_tokens(tokens: list[_Token], header: list[str]) -> list[_Token]:
    """Merge the tokens of a security name that contains spaces, such as 万  科Ａ."""
    start = position_columns.find_name_column(header)
    if start is None or start >= len(tokens):
        return tokens
    is_next_column_text = start + 1 < len(header) and position_columns.is_text_column(header, start + 1)
    max_stop = start + 1 + len(tokens) - len(header) if is_next_column_text else len(tokens)
    stop = start + 1
    while stop < max_stop and _is_name_token(tokens[stop].text):
        stop += 1
    name = _Token(" ".join(token.text for token in tokens[start:stop]), tokens[start].start, tokens[stop - 1].end)
    return [*tokens[:start], name, *tokens[stop:]]


def _is_name_token(text: str) -> bool:
    is_number = re.fullmatch(r"[-+\d.,%]+[百千万亿]?[股手份张]?", text)
    return not (is_number or text.lower() in NULL_CELLS or parse_mainland_symbol(parse_symbol_cell(text)))


def _align_row(row: PositionRow, tokens: list[_Token], header_tokens: list[_Token]) -> PositionRow:
    """Assign `tokens` to columns. A blank cell has no token, so a short row must be aligned with the header."""
    header = [token.text for token in header_tokens]
    tokens = _join_name_tokens(tokens, header)
    indices = [_find_aligned_column(token, header_tokens) for token in tokens]
    cells_by_index = {index: token.text for index, token in zip(indices, tokens) if index is not None}
    if len(tokens) != len(header) and len(cells_by_index) == len(tokens) and _is_padded(header_tokens):
        return PositionRow(row.number, [cells_by_index.get(index, "") for index in range(len(header))])
    if len(tokens) <= len(header) and all(map(_REMARK_HEADER_PATTERN.fullmatch, header[len(tokens) :])):
        return PositionRow(row.number, [token.text for token in tokens])
    raise row.build_error(
        Message(
            "it has {cell_count} space-separated cells and the header has {column_count}, so its columns are "
            "ambiguous. Export the positions as CSV or Excel.",
            cell_count=len(tokens),
            column_count=len(header),
        )
    )


def _is_padded(tokens: list[_Token]) -> bool:
    """Whether all tokens are at least two spaces apart, as in a fixed-width table."""
    return all(right.start - left.end > 1 for left, right in pairwise(tokens))


def _find_aligned_column(token: _Token, header_tokens: list[_Token]) -> int | None:
    """Return the index of the only header token with which `token` is left-aligned or right-aligned."""
    indices = [
        index
        for index, header_token in enumerate(header_tokens)
        if token.start == header_token.start or token.end == header_token.end
    ]
    return indices[0] if len(indices) == 1 else None
