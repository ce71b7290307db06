"""Reads reference, factor and score tables, which have one row per symbol or per symbol and date."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from morrow.components.domain.errors import InvalidInputError
from morrow.components.domain.messages import Message
from morrow.components.market.symbols import parse_mainland_symbol, parse_symbol_cell
from morrow.components.sources.readers import cells
from morrow.components.sources.readers.columns import is_wide_header, match_header_fields, normalize_header
from morrow.components.sources.readers.formats import (
    SEPARATORS,
    decode_table_text,
    read_parquet_table,
    read_sheets,
    split_delimited_line,
)
from morrow.components.sources.readers.symbol_column import (
    find_named_symbol_column,
    find_symbol_column,
    rename_index_columns,
)
from morrow.components.sources.readers.table_io import (
    HEADER_SEARCH_LINE_COUNT,
    FileFormat,
    detect_file_format,
    parse_delimited_cells,
)

NULL_CELLS = frozenset({"-", "--", "na", "n/a", "nat", "nan", "none", "null"})  # in lower case
KNOWN_DATE_NAMES = ["known", "knownon", "knowndate", "asof"]  # of a date column that is never adjusted

_MAX_FILE_MIB = 512
_MAX_COLUMN_COUNT = 10_000  # a score matrix has one for each symbol
_HEADER_SEARCH_COLUMN_COUNT = 1000
_HEADER_SEARCH_CHARACTER_COUNT = 400_000
# Short rows are padded to the longest, so one long row can multiply the memory that a file needs.
_ALWAYS_ALLOWED_CELL_COUNT = 2**25
_MAX_CELLS_PER_CHARACTER = 4
_DIGIT_SEARCH_ROW_COUNT = 1000
_MAX_LISTED_HEADER_LENGTH = 120
_QUOTED_CELL_PATTERN = re.compile(r'(?<![^,;\t|\n])"[^"]{0,200}"(?![^,;\t|\r\n])')
_TOTAL_LABELS = ["合计", "汇总", "总计", "Total", "total"]


def format_header(header: list[str]) -> str:
    """Return the column names as an error message lists them."""
    return ", ".join(filter(None, header))[:_MAX_LISTED_HEADER_LENGTH]


def build_invalid_date_error(cell: str) -> InvalidInputError:
    """Return the error for a cell of a date column that is neither blank nor a date."""
    return InvalidInputError(Message("{cell!r} is not a date. Write dates as YYYY-MM-DD.", cell=cell))


def require_rows(rows: pd.DataFrame) -> None:
    """Raise `InvalidInputError` if `rows` is empty."""
    if rows.empty:
        raise InvalidInputError(Message("it has a header but no rows. Export it again."))


def _normalize_cells(column: pd.Series) -> pd.Series:
    """Strip whitespace, and convert blank cells and `NULL_CELLS` to nulls."""
    codes, distinct_cells = pd.factorize(column)
    stripped_cells = pd.Series(distinct_cells, dtype="str").str.strip()
    is_null = stripped_cells.str.lower().isin(["", *NULL_CELLS])
    return stripped_cells.mask(is_null).reindex(codes).set_axis(column.index)


@dataclass(frozen=True)
class SymbolTable:
    """Unparsed cells. The columns of `rows` are labeled by their index in `header`."""

    header: list[str]
    rows: pd.DataFrame

    def find_field(self, field: str, *preferred_names: str) -> int | None:
        """Return the index of the column with the first of the normalized `preferred_names`, or else of `field`.

        `field` is a standard column name, such as symbol, date or name, and matches any vendor's header for it.
        """
        if field == "symbol" and not preferred_names:
            return find_symbol_column(self.header, self.rows)
        normalized_names = [normalize_header(text).name for text in self.header]
        for name in preferred_names:
            if name in normalized_names:
                return normalized_names.index(name)
        field_columns = match_header_fields(self.header).get(field)
        return field_columns[0].column_index if field_columns else None

    def require_field(self, field: str, *preferred_names: str) -> int:
        """As `find_field`, but raise `InvalidInputError` if there is no such column."""
        index = self.find_field(field, *preferred_names)
        if index is None:
            raise InvalidInputError(
                Message(
                    "it needs a column named {field}; it has {columns}.",
                    field=field,
                    columns=format_header(self.header),
                )
            )
        return index

    def parse_symbols(self) -> np.ndarray:
        """Return each row's normalized symbol. A blank cell is an error."""
        codes, distinct_cells = pd.factorize(self.rows[self.require_field("symbol")])
        blank_count = (codes < 0).sum()
        if blank_count:
            raise InvalidInputError(
                Message("{count} rows have no symbol. Fill in the symbol on every row.", count=blank_count)
            )
        return np.array([parse_symbol_cell(str(text)) for text in distinct_cells], object)[codes]

    def parse_dates(self, index: int) -> np.ndarray:
        """Return the dates in column `index`. A blank cell is an error."""
        dates = self.parse_optional_dates(index)
        if np.isnat(dates).any():
            raise InvalidInputError(
                Message(
                    "data row {row_number} has no date in column {column!r}. Fill it in, or remove the row.",
                    row_number=np.isnat(dates).argmax() + 1,
                    column=self.header[index],
                )
            )
        return dates

    def parse_optional_dates(self, index: int) -> np.ndarray:
        """Return the dates in column `index`, with NaT for a blank cell. Any other cell that is no date is an error."""
        dates = cells.parse_date_column(self.rows[index])
        invalid_cells = _normalize_cells(self.rows[index][np.isnat(dates)].astype("str")).dropna()
        if len(invalid_cells):
            raise build_invalid_date_error(invalid_cells.iloc[0])
        return dates

    def parse_numbers(self, index: int) -> np.ndarray:
        """Return the numbers in column `index`, with NaN for a blank or infinite one. Other text is an error."""
        key = "value"
        values_by_key, invalid_masks = cells.parse_number_columns({key: self.rows[index]})
        if key in invalid_masks and invalid_masks[key].any():
            raise InvalidInputError(
                Message(
                    "{cell!r} in {column!r} is not a number. Correct it, or leave the cell blank.",
                    cell=self.rows[index][invalid_masks[key]].iloc[0],
                    column=self.header[index],
                )
            )
        values = values_by_key[key]
        return np.where(np.isfinite(values), values, np.nan)

    def has_digits(self, index: int) -> bool:
        """Whether any of the first non-null cells in column `index` contains a digit."""
        sample = self.rows[index].dropna().head(_DIGIT_SEARCH_ROW_COUNT)
        return bool(sample.astype("str").str.contains(r"\d").any())


def _has_symbol_headers(header: list[str]) -> bool:
    """Whether `header` names one date column and otherwise only symbols."""
    return is_wide_header(
        ["date" if normalize_header(text).name in KNOWN_DATE_NAMES else text for text in header if text]
    )


def unpivot_matrix(table: SymbolTable, value_name: str) -> SymbolTable:
    """Convert a matrix of dates by symbols, in either orientation, to the columns symbol, date and `value_name`.

    Null cells are dropped. A table that is not such a matrix is returned unchanged.
    """
    is_date_indexed = _has_symbol_headers(table.header)
    key_index = table.find_field("date", *KNOWN_DATE_NAMES) if is_date_indexed else table.find_field("symbol")
    value_indices = [index for index, text in enumerate(table.header) if text and index != key_index]
    labels = [table.header[index] for index in value_indices]
    if key_index is None or not labels or not (is_date_indexed or all(map(cells.is_date_like, labels))):
        return table
    header = [table.header[key_index], "symbol" if is_date_indexed else "date", value_name]
    row_labels = np.tile(table.rows[key_index].to_numpy(), len(labels))
    column_labels = pd.Categorical(labels).repeat(len(table.rows))
    values = pd.concat([table.rows[index] for index in value_indices], ignore_index=True)
    rows = pd.DataFrame({0: row_labels, 1: column_labels, 2: values})
    return SymbolTable(header, rows[values.notna()])


def _detect_separator(lines: list[str]) -> str:
    """Return the separator that yields the most recognized column names or, in a tie, splits the most lines."""

    def score_separator(separator: str) -> tuple[int, int]:
        rows = [split_delimited_line(line, separator)[:_HEADER_SEARCH_COLUMN_COUNT] for line in lines]
        max_field_count = max((len(match_header_fields(row)) for row in rows), default=0)
        split_line_count = sum(len(row) > 1 for row in rows)
        return max_field_count, split_line_count

    return max(SEPARATORS, key=score_separator)


def _check_dimensions(text: str, column_count: int) -> None:
    if column_count == 0:
        raise InvalidInputError(Message("the file is empty. Export it again."))
    if column_count > _MAX_COLUMN_COUNT:
        raise InvalidInputError(
            Message(
                "too large: it has {count:,} columns, and the limit is {limit:,}.",
                count=column_count,
                limit=_MAX_COLUMN_COUNT,
            )
        )
    if text.count("\n") * column_count > max(_ALWAYS_ALLOWED_CELL_COUNT, _MAX_CELLS_PER_CHARACTER * len(text)):
        raise InvalidInputError(
            Message(
                "most rows are far shorter than the longest, of {width} cells. Export it again.", width=column_count
            )
        )


def _parse_delimited_text(text: str) -> pd.DataFrame:
    """Return every line of `text`, including titles and the header, as a row of text cells."""
    if '"' in text:  # the separator is detected line by line, so a quoted cell must not span lines
        text = _QUOTED_CELL_PATTERN.sub(lambda match: " ".join(match[0].splitlines()), text)
    lines = [line for line in text[:_HEADER_SEARCH_CHARACTER_COUNT].splitlines() if line.strip()]
    lines = lines[:HEADER_SEARCH_LINE_COUNT]
    separator = _detect_separator(lines)
    column_count = max((len(split_delimited_line(line, separator)) for line in lines), default=0)
    _check_dimensions(text, column_count)
    return parse_delimited_cells(text.encode(), separator, column_count)


def _is_header(row: list[str]) -> bool:
    """Whether `row` names a symbol column. A row with a stock code is data, even if another cell reads `stock`."""
    names = list(filter(None, row[:_HEADER_SEARCH_COLUMN_COUNT]))
    return len(names) > 1 and not any(map(parse_mainland_symbol, names)) and find_named_symbol_column(names) is not None


def _build_symbol_table(header: list[str], rows: pd.DataFrame) -> SymbolTable:
    return SymbolTable(rename_index_columns(header, rows), rows)


def _drop_title_rows(rows: pd.DataFrame) -> pd.DataFrame:
    """Drop the rows that have no value beyond their first cell."""
    return rows[rows.iloc[:, 1:].notna().any(axis=1)]


def _drop_totals_and_repeated_headers(header: list[str], rows: pd.DataFrame) -> pd.DataFrame:
    symbol_index = SymbolTable(header, rows).require_field("symbol")
    is_dropped = rows[0].isin(_TOTAL_LABELS) | rows[symbol_index].isin([header[symbol_index], *_TOTAL_LABELS])
    return rows[~is_dropped]


def _extract_table(grid: pd.DataFrame, default_header: list[str] | None) -> SymbolTable:
    """Locate the header and the data rows in `grid`, which has all cells of a file."""
    first_rows = grid.head(HEADER_SEARCH_LINE_COUNT).fillna("").to_numpy().tolist()
    for row_index, row in enumerate(first_rows):
        if _is_header(row):
            rows = _drop_totals_and_repeated_headers(row, _drop_title_rows(grid.iloc[row_index + 1 :]))
            return _build_symbol_table(row, rows)
    rows = _drop_title_rows(grid)
    if len(rows) > 1:  # a matrix, or a DataFrame that was saved with an unnamed index
        table = _build_symbol_table(rows.iloc[0].fillna("").tolist(), rows.iloc[1:])
        if _has_symbol_headers(table.header) or table.find_field("symbol") is not None:
            return table
    if default_header and len(rows) and cells.is_date_like(str(rows.iloc[0, 1])):
        return SymbolTable(default_header, rows)
    raise InvalidInputError(
        Message("it needs a header that names a symbol column (symbol, or 证券代码) and the other columns.")
    )


def read_symbol_table(path: Path, default_header: list[str] | None = None) -> SymbolTable:
    """Read a text, Excel or Parquet file, without its titles, totals and repeated headers.

    `default_header` applies to a file that has no header and has dates in its second column.
    """
    if path.stat().st_size > _MAX_FILE_MIB * 2**20:
        raise InvalidInputError(Message("too large: the limit for such a table is {size} MiB.", size=_MAX_FILE_MIB))
    file_format = detect_file_format(path)
    if file_format is FileFormat.PARQUET:
        table = read_parquet_table(path)
        return _build_symbol_table(table.header, table.rows)
    if file_format.may_be_workbook:
        grid = read_sheets(path, first_only=True)[0]
    else:
        grid = _parse_delimited_text(decode_table_text(path.read_bytes()))
    grid = grid.apply(_normalize_cells)
    return _extract_table(grid, default_header)
