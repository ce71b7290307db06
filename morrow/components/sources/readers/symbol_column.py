"""Identifies a table's symbol column, and the columns that pandas saved from an unnamed index."""

import re

import pandas as pd

from morrow.components.market.symbols import parse_mainland_symbol
from morrow.components.sources.readers.cells import is_date_like
from morrow.components.sources.readers.columns import match_header_fields, normalize_header

# These take precedence: beside them, `ts_code` is the index's code, and RiceQuant's `symbol` is the name.
_PREFERRED_NAMES = [
    "concode",
    "sconwindcode",
    "constituentcode",
    "成份券代码",
    "成分券代码",
    "成份股代码",
    "成分股代码",
    "样本代码",
    "orderbookid",
    "a股代码",
]
_FALLBACK_NAMES = ["asset", "品种代码", "公司代码", "原公司代码"]
# The headers that pandas and the Parquet reader give to an unnamed index.
_UNNAMED_HEADER_PATTERN = re.compile(r"|index|level\d|unnamed\d+|indexlevel\d|time")
_BILINGUAL_HEADER_PATTERN = re.compile(r"([^a-z0-9]+)[a-z]+")
_SAMPLE_ROW_COUNT = 200


def find_column(header: list[str], names: list[str]) -> int | None:
    """Return the index of the column with the first of the normalized `names`.

    A bilingual header, such as 日期Date, also matches by its Chinese part.
    """
    normalized_names = [normalize_header(text).name for text in header]
    chinese_names = [
        match[1] if match else None for match in map(_BILINGUAL_HEADER_PATTERN.fullmatch, normalized_names)
    ]
    for name in names:
        if name in normalized_names:
            return normalized_names.index(name)
        if name in chinese_names:
            return chinese_names.index(name)
    return None


def sample_cells(column: pd.Series) -> list[str]:
    """Return the distinct values among the first non-null cells, as text."""
    sample = column.head(_SAMPLE_ROW_COUNT).dropna()
    if len(sample) < _SAMPLE_ROW_COUNT:  # only a column with nulls is scanned in full
        sample = column.dropna().head(_SAMPLE_ROW_COUNT)
    return list(sample.astype("str").unique())


def find_named_symbol_column(header: list[str]) -> int | None:
    """Return the index of the symbol column, based on `header` alone."""
    preferred_index = find_column(header, _PREFERRED_NAMES)
    if preferred_index is not None:
        return preferred_index
    symbol_columns = match_header_fields(header).get("symbol")
    return symbol_columns[0].column_index if symbol_columns else find_column(header, _FALLBACK_NAMES)


def _has_mainland_codes(column: pd.Series) -> bool:
    """Whether most sampled cells are A-share codes."""
    sample = sample_cells(column)
    return 2 * sum(parse_mainland_symbol(text) is not None for text in sample) > len(sample)


def has_full_dates(column: pd.Series) -> bool:
    """Whether all sampled cells are dates of at least 8 characters. Row numbers could pass as Excel date serials."""
    sample = sample_cells(column)
    return bool(sample) and all(len(text) >= len("YYYYMMDD") and is_date_like(text) for text in sample)


def rename_index_columns(header: list[str], rows: pd.DataFrame) -> list[str]:
    """Return `header` with an unnamed column of codes named symbol, and one of dates date, if it lacks that field."""
    header = list(header)
    unnamed_indices = [
        index for index, text in enumerate(header) if _UNNAMED_HEADER_PATTERN.fullmatch(normalize_header(text).name)
    ]
    for index in unnamed_indices:
        if _has_mainland_codes(rows[index]) and find_named_symbol_column(header) is None:
            header[index] = "symbol"
    for index in unnamed_indices:
        if has_full_dates(rows[index]) and "date" not in match_header_fields(header):
            header[index] = "date"
    return header


def _has_chinese_names(column: pd.Series) -> bool:
    """Whether most sampled cells are not ASCII."""
    sample = sample_cells(column)
    return 2 * sum(not text.isascii() for text in sample) > len(sample)


def find_symbol_column(header: list[str], rows: pd.DataFrame) -> int | None:
    """Return the index of the symbol column.

    If the named column contains company names or a single index code, another column of stock codes is preferred.
    """
    named_index = find_named_symbol_column(header)
    if named_index is None:
        return None
    if _has_chinese_names(rows[named_index]):
        candidates = [index for index in range(len(header)) if not pd.api.types.is_numeric_dtype(rows[index])]
    elif len(sample_cells(rows[named_index])) == 1:
        candidates = [index for index, text in enumerate(header) if find_named_symbol_column([text]) is not None]
        candidates = [index for index in candidates if len(sample_cells(rows[index])) > 1]
    else:
        return named_index
    return next((index for index in candidates if _has_mainland_codes(rows[index])), named_index)
