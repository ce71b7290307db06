"""Reading of a bar file into a `RawTable`: delimited text, JSON, HTML, Excel, Parquet or TongDaXin's .day format."""

import csv
import gzip
import re
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

import chardet
import pandas as pd
import pyarrow.parquet as pq

from morrow.components.domain.errors import InvalidInputError
from morrow.components.domain.messages import Message
from morrow.components.sources.readers.cells import is_date_like
from morrow.components.sources.readers.columns import is_wide_header, match_header_fields
from morrow.components.sources.readers.documents import convert_to_delimited_text
from morrow.components.sources.readers.table import RawTable, convert_frame_to_table
from morrow.components.sources.readers.table_io import (
    HEADER_SEARCH_LINE_COUNT,
    FileFormat,
    detect_file_format,
    parse_delimited_cells,
)
from morrow.components.sources.readers.tongdaxin import read_day_file

MAX_TABLE_BYTES = 2 * 2**30  # per file, after decompression
MAX_TABLE_ROWS = 30_000_000
MAX_TABLE_COLUMNS = 1000
_MAX_CELLS = 16 * MAX_TABLE_ROWS
_MAX_WORKBOOK_BYTES = 512 * 2**20  # a full sheet of a million bars is about 400 MiB of XML
_MAX_LINE_LENGTH = 100_000
# Each expansion ratio applies only above a size that is safe for any file.
_MAX_COMPRESSION_RATIO = 100  # real bars compress by a factor of 3 to 10
_SAFE_DECOMPRESSED_BYTES = 32 * 2**20
_MAX_PARQUET_CELLS_PER_BYTE = 20
_SAFE_PARQUET_CELLS = 8 * 2**20
_MAX_TEXT_CELLS_PER_CHARACTER = 4
_SAFE_TEXT_CELLS = 2**20

_HEAD_LINES = HEADER_SEARCH_LINE_COUNT + 50
_HEAD_CHARACTERS = 400_000
_TAIL_LINES = 21
_TAIL_CHARACTERS = 200_000
_MIN_ROWS_FOR_WIDTH_TEST = 3
_MIN_ROWS_FOR_PRECISION_TEST = 10
_MIN_HEADERLESS_COLUMNS = 5
_MIN_ROW_NUMBER_SHARE = 0.9
_BAR_COUNT_TOLERANCE = 5  # bucket size for comparing the numbers of bars that two separators yield
_MAX_QUOTED_LENGTH = 120
_SHEET_BLOCK_BYTES = 2**24

_NEWLINE_PATTERN = r"\r\n|\r|\n"
_DISTANT_CELL_PATTERN = rb'<(?:\w+:)?c [^>]*?r="(?:[A-Z]{3}\d|[A-Z]{2}\d{6})'
# In order of preference: a comma can be a decimal mark, and a space can be part of a date.
SEPARATORS = ("\t", ";", "|", "，", ",", " ")
# Big5 is excluded: chardet ranks it above GBK when only the header of a long GBK file is Chinese.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "gb18030", "cp932", "cp1252")
_DEFAULT_HEADER = ["date", "open", "high", "low", "close", "volume", "amount"]

_LineSplits = list[list[str]]  # the cells of one line, under each candidate separator


class _HeaderLocation(NamedTuple):
    body_start: int  # the index of the first line after the header
    header: list[str] | None

    @property
    def title_line_count(self) -> int:
        return self.body_start - 1 if self.header else self.body_start


def read_table(path: Path) -> RawTable:
    """Read a bar file, detecting its format from its content (from the suffix for .day) and enforcing size limits."""
    file_size = path.stat().st_size
    _validate_size(file_size, MAX_TABLE_BYTES, Message("bytes"))
    if path.suffix.lower() == ".day":
        return convert_frame_to_table(read_day_file(path))
    file_format = detect_file_format(path)
    if file_format is FileFormat.PARQUET:
        return read_parquet_table(path)
    if file_format is FileFormat.XLS:
        return _read_workbook(path)
    max_decompressed_size = _get_max_decompressed_size(path)
    if file_format is FileFormat.ZIP:
        return _read_zip_archive(path, max_decompressed_size)
    if file_format is FileFormat.GZIP:
        with gzip.open(path) as file_stream:
            content = file_stream.read(max_decompressed_size + 1)
        _validate_size(len(content), max_decompressed_size, Message("bytes or more after decompression"))
        return parse_text_table(content)
    return parse_text_table(path.read_bytes())


def _validate_size(count: int, limit: int, unit: Message) -> None:
    if count > limit:
        raise InvalidInputError(
            Message(
                "too large: it has {count:,} {unit}, and the limit is {limit:,}. Split it into several files.",
                count=count,
                unit=unit,
                limit=limit,
            )
        )


def _get_max_decompressed_size(path: Path) -> int:
    return min(MAX_TABLE_BYTES, max(_SAFE_DECOMPRESSED_BYTES, path.stat().st_size * _MAX_COMPRESSION_RATIO))


def _validate_xlsx_size(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        decompressed_size = sum(member.file_size for member in archive.infolist())
        max_size = min(_MAX_WORKBOOK_BYTES, _get_max_decompressed_size(path))
        _validate_size(decompressed_size, max_size, Message("bytes after decompression"))
        for name in archive.namelist():
            if name.startswith("xl/worksheets/"):
                with archive.open(name) as sheet:
                    _validate_sheet_extent(sheet)


def read_sheets(path: Path, first_only: bool = False) -> dict[Any, pd.DataFrame]:
    """Return a workbook's cells as text, by sheet name, within the size limits. With `first_only`, the key is 0."""
    if detect_file_format(path) is FileFormat.ZIP:
        _validate_xlsx_size(path)
    return pd.read_excel(path, sheet_name=[0] if first_only else None, header=None, dtype="str", engine="calamine")


def _read_zip_archive(path: Path, max_decompressed_size: int) -> RawTable:
    """Read an archive of one member as text, and any other archive as a workbook."""
    with zipfile.ZipFile(path) as archive:
        members = [member for member in archive.infolist() if not member.is_dir()]
        decompressed_size = sum(member.file_size for member in members)
        _validate_size(decompressed_size, max_decompressed_size, Message("bytes after decompression"))
        if len(members) == 1:
            return parse_text_table(archive.read(members[0]))
    return _read_workbook(path)


def _validate_sheet_extent(sheet: IO[bytes]) -> None:
    """Reject distant cells: calamine allocates the bounding rectangle, so a single one can exhaust memory."""
    while block := sheet.read(_SHEET_BLOCK_BYTES):
        if re.search(_DISTANT_CELL_PATTERN, block):
            raise InvalidInputError(
                Message(
                    "too large: a sheet has cells beyond column ZZ, or beyond both column Z and row 99,999. "
                    "Delete those cells, or save the table as CSV."
                )
            )


def read_parquet_table(path: Path) -> RawTable:
    """Read a Parquet file after checking the size limits against its metadata. Text columns become categorical."""
    parquet_file = pq.ParquetFile(path)
    metadata = parquet_file.metadata
    cell_count = metadata.num_rows * metadata.num_columns
    max_cell_count = max(_SAFE_PARQUET_CELLS, path.stat().st_size * _MAX_PARQUET_CELLS_PER_BYTE)
    _validate_size(metadata.num_rows, MAX_TABLE_ROWS, Message("rows"))
    _validate_size(metadata.num_columns, MAX_TABLE_COLUMNS, Message("columns"))
    _validate_size(cell_count, max_cell_count, Message("cells after decompression"))
    _validate_size(cell_count, _MAX_CELLS, Message("cells"))
    decompressed_size = sum(metadata.row_group(index).total_byte_size for index in range(metadata.num_row_groups))
    _validate_size(decompressed_size, MAX_TABLE_BYTES, Message("bytes after decompression"))
    text_columns = [column.path for column in parquet_file.schema if column.physical_type == "BYTE_ARRAY"]
    table = pq.read_table(path, read_dictionary=text_columns)
    frame = table.to_pandas(ignore_metadata=True, date_as_object=False, split_blocks=True, self_destruct=True)
    return convert_frame_to_table(frame.rename(columns={"__index_level_0__": "time"}))


def _count_fields(cells: list[str]) -> int:
    return len(match_header_fields(cells))


def _is_bar_header(cells: list[str]) -> bool:
    fields = match_header_fields(cells)
    if "close" in fields or "adjusted_close" in fields:
        return "date" in fields or len(fields) > 2 or len(cells) == 2
    return is_wide_header(cells)


def _is_bar_row(cells: list[str]) -> bool:
    """Return whether `cells` include a date, and at least two of them contain a digit."""
    if len(cells) < 2 or not any(map(is_date_like, cells)):
        return False
    return sum(bool(re.search(r"\d", cell)) for cell in cells) >= 2


def _find_recognized_header(lines: list[_LineSplits]) -> _HeaderLocation | None:
    """Return the header with the most recognized fields among the lines before the first bar."""
    location = None
    best_header: list[str] = []
    for line_index, splits in enumerate(lines):
        candidates = [cells for cells in splits if _is_bar_header(cells)]
        if candidates:
            header = max(candidates, key=_count_fields)
            if location is None or _count_fields(header) > _count_fields(best_header):
                best_header = header
                location = _HeaderLocation(line_index + 1, header)
        elif location is not None:
            is_conclusive = _count_fields(best_header) > 1 or is_wide_header(best_header)
            if is_conclusive and any(map(_is_bar_row, splits)):
                break
    return location


def _find_first_bar_line(lines: list[_LineSplits]) -> int | None:
    for line_index, splits in enumerate(lines):
        if any(len(cells) >= _MIN_HEADERLESS_COLUMNS and _is_bar_row(cells[:2]) for cells in splits):
            return line_index
    return None


def _find_unrecognized_header(lines: list[_LineSplits], body_start: int | None) -> list[str] | None:
    """Return a line with several recognized fields, or else the line above the bars if it is about as wide."""
    partial_header = next((cells for splits in lines for cells in splits if _count_fields(cells) > 1), None)
    if partial_header:
        return partial_header
    if not body_start:
        return None
    first_bar_cells = max(lines[body_start], key=len)
    separator_index = lines[body_start].index(first_bar_cells)
    preceding_rows = [splits[separator_index] for splits in lines[:body_start] if any(splits[separator_index])]
    if preceding_rows and sum(map(bool, preceding_rows[-1])) >= sum(map(bool, first_bar_cells)) - 1:
        return preceding_rows[-1]
    return None


def _locate_header(lines: list[_LineSplits]) -> _HeaderLocation:
    """Locate the header and the first bar. A table is headerless only if no line resembles a header."""
    location = _find_recognized_header(lines)
    if location is not None:
        return location
    body_start = _find_first_bar_line(lines)
    unrecognized_header = _find_unrecognized_header(lines, body_start)
    if body_start is None or unrecognized_header:
        quoted_cells = unrecognized_header or max(lines[0], key=len)
        raise InvalidInputError(
            Message(
                "no header names a close column; the file starts with {cells!r}. "
                "It needs at least the columns date and close (or 日期 and 收盘).",
                cells=", ".join(quoted_cells)[:_MAX_QUOTED_LENGTH],
            )
        )
    return _HeaderLocation(body_start, None)


def _build_table(header: list[str] | None, rows: pd.DataFrame, title: str, upper_header: Sequence[str]) -> RawTable:
    _validate_size(len(rows), MAX_TABLE_ROWS, Message("rows"))
    if header:
        return RawTable(header, rows, title, upper_header=upper_header)
    has_time_column = rows[1].head(100).str.fullmatch(r"\d\d?:\d\d(:\d\d)?", na=True).all()  # as in MetaTrader
    if has_time_column:
        rows = rows.drop(columns=1).set_axis(range(rows.shape[1] - 1), axis=1)
    return RawTable(_DEFAULT_HEADER[: rows.shape[1]], rows, title, is_headerless=True)


def _find_truncated_line(text: str, separator: str) -> str:
    """Return the last line if it has fewer cells than the rows before it, or a shorter last cell; else ""."""
    tail_lines = [line for line in re.split(_NEWLINE_PATTERN, text[-_TAIL_CHARACTERS:]) if line.strip()]
    *previous_lines, last_line = tail_lines[-_TAIL_LINES:]
    rows = list(filter(_is_bar_row, (split_delimited_line(line, separator) for line in previous_lines)))
    last_cells = split_delimited_line(last_line, separator)
    is_tabular = len(last_cells) > 1 or re.fullmatch(r"[\w./-]+", last_line, re.ASCII)
    is_footer = not (is_tabular and re.search(r"\d", last_line))
    if len(rows) < _MIN_ROWS_FOR_WIDTH_TEST or is_footer:
        return ""
    if len(last_cells) < min(map(len, rows)):
        return last_line
    if text.endswith(("\n", "\r")) or len(rows) < _MIN_ROWS_FOR_PRECISION_TEST:
        return ""
    is_date_column = is_date_like(rows[0][-1])

    def measure_precision(cell: str) -> int:
        """Return the length of a date, or the number of decimals of a number."""
        return len(cell) if is_date_column else len(cell.partition(".")[2])

    precisions = {measure_precision(row[-1]) for row in rows}
    is_truncated = len(precisions) == 1 and measure_precision(last_cells[-1]) < precisions.pop()
    return last_line if is_truncated else ""


def split_delimited_line(line: str, separator: str) -> list[str]:
    """Split one CSV line into stripped cells. The separator " " matches any run of whitespace."""
    if separator == " ":
        line = " ".join(line.split())
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def decode_table_text(content: bytes) -> str:
    """Decode `content` with its detected encoding. JSON records and HTML tables become tab-separated text."""
    encoding = chardet.detect(content, include_encodings=_ENCODINGS, max_bytes=len(content) + 1)["encoding"]
    try:
        text = content.decode(encoding or "utf-8")  # chardet returns None for text with control characters
    except UnicodeDecodeError as error:
        raise InvalidInputError(
            Message(
                "the file is corrupt or is not a text table: the byte at offset {offset} cannot be decoded. "
                "Save it as CSV in UTF-8, as an Excel workbook or as Parquet.",
                offset=error.start,
            )
        ) from None
    return convert_to_delimited_text(text.lstrip("\ufeff"))


def _get_head_lines(text: str) -> list[str]:
    """Return the first lines of `text`, rejecting empty and binary content."""
    if not text.strip():
        raise InvalidInputError(
            Message("the file is empty. Export it again, with at least a date and a close on each row.")
        )
    head_text = text[:_HEAD_CHARACTERS]
    head_lines = re.split(_NEWLINE_PATTERN, head_text, maxsplit=_HEAD_LINES)[:_HEAD_LINES]
    if "\0" in head_text or max(map(len, head_lines)) > _MAX_LINE_LENGTH:
        raise InvalidInputError(Message("the file is not a text table, an Excel workbook or a Parquet file."))
    return head_lines


def _select_separator(body_lines: list[str], header_width: int) -> str:
    """Return the separator that yields the most bars and, among those, the median width closest to the header's."""

    def compute_cost(separator: str) -> tuple[int, int]:
        rows = [split_delimited_line(line, separator) for line in body_lines]
        median_width = sorted(map(len, rows))[len(rows) // 2]
        bar_count = sum(map(_is_bar_row, rows))
        return -bar_count // _BAR_COUNT_TOLERANCE, abs(median_width - header_width)

    return min(SEPARATORS, key=compute_cost)


def _validate_text_size(text: str, width: int) -> None:
    _validate_size(width, MAX_TABLE_COLUMNS, Message("columns"))
    line_count = text.count("\n") + text.count("\r") - text.count("\r\n")
    _validate_size(line_count, MAX_TABLE_ROWS, Message("rows"))
    max_cell_count = max(_SAFE_TEXT_CELLS, _MAX_TEXT_CELLS_PER_CHARACTER * len(text))
    _validate_size(line_count * width, max_cell_count, Message("cells after padding its short rows"))


def _parse_body(text: str, body_start: int, separator: str, width: int) -> pd.DataFrame:
    """Parse the lines from `body_start` on as strings, with one column more than `width` to detect long rows."""
    preamble = re.match(rf"(?:[^\r\n]*(?:{_NEWLINE_PATTERN})){{{body_start}}}", text)
    body_offset = preamble.end() if preamble else 0
    return parse_delimited_cells(text[body_offset:].encode(), separator, width)


def _is_row_number_column(column: pd.Series) -> bool:
    increments = pd.to_numeric(column, errors="coerce").diff().dropna()
    return bool((increments == 1).mean() > _MIN_ROW_NUMBER_SHARE)


def _align_header(header: list[str], rows: pd.DataFrame, separator: str) -> list[str]:
    """Prepend an empty name for the unnamed row numbers that R writes. Reject any other bar wider than `header`."""
    long_rows = rows[rows.iloc[:, len(header) :].notna().any(axis=1)]
    if not len(long_rows):
        return header
    if len(long_rows) > _MIN_ROW_NUMBER_SHARE * len(rows) and _is_row_number_column(rows[0]):
        return ["", *header]
    cells = long_rows.iloc[0].dropna().tolist()
    if _is_bar_row(cells):
        raise InvalidInputError(
            Message(
                "the row {row!r} has more cells than the header's {count}. Quote numbers that contain the separator.",
                row=separator.join(cells)[:_MAX_QUOTED_LENGTH],
                count=len(header),
            )
        )
    return header


def parse_text_table(content: bytes) -> RawTable:
    """Parse a text file of bars, detecting its encoding, header line and separator. All cells stay strings."""
    text = decode_table_text(content)
    head_lines = _get_head_lines(text)
    location = _locate_header(
        [
            [split_delimited_line(line, separator) for separator in SEPARATORS]
            for line in head_lines[:HEADER_SEARCH_LINE_COUNT]
        ]
    )
    body_start, header = location
    body_lines = [line for line in head_lines[body_start:] if re.search(r"\d", line)]
    if not body_lines:
        raise InvalidInputError(Message("it has a header but no bars. Export it again."))
    separator = _select_separator(body_lines, len(header or _DEFAULT_HEADER))
    width = max(len(header or ()), *(len(split_delimited_line(line, separator)) for line in body_lines))
    _validate_text_size(text, width)
    upper_header = split_delimited_line(head_lines[body_start - 2], separator) if body_start >= 2 else []
    truncated_line = _find_truncated_line(text, separator)
    if truncated_line:
        text = text[: text.rindex(truncated_line)]
    rows = _parse_body(text, body_start, separator, width)
    if header:
        header = _align_header(header, rows, separator)
    title = "\n".join(head_lines[: location.title_line_count])
    return _build_table(header, rows, title, upper_header)._replace(truncated_line=truncated_line)


def _parse_sheet(sheet_name: str, sheet: pd.DataFrame) -> RawTable:
    head_rows = sheet.head(HEADER_SEARCH_LINE_COUNT).fillna("").to_numpy().tolist()
    location = _locate_header([[cells] for cells in head_rows or [[]]])
    body_start, header = location
    title = "\n".join(" ".join(cells) for cells in head_rows[: location.title_line_count])
    rows = sheet.iloc[body_start:].reset_index(drop=True)
    upper_header = head_rows[body_start - 2] if body_start >= 2 else []
    return _build_table(header, rows, f"{sheet_name}\n{title}", upper_header)


def _read_workbook(path: Path) -> RawTable:
    """Return the only sheet that contains bars."""
    tables = {}
    first_error = None
    for sheet_name, sheet in read_sheets(path).items():
        try:
            tables[sheet_name] = _parse_sheet(sheet_name, sheet)
        except InvalidInputError as error:
            first_error = first_error or error
    if len(tables) > 1:
        raise InvalidInputError(
            Message(
                "the sheets {names} all contain bars, which is ambiguous. Save each sheet as a separate file.",
                names=", ".join(tables),
            )
        )
    if not tables:
        raise first_error or InvalidInputError(Message("the workbook has no sheets. Export it again."))
    return next(iter(tables.values()))
