"""Format detection and the pandas calls that the readers of bars, symbol tables and positions share."""

import io
from enum import Enum, auto
from pathlib import Path

import pandas as pd

HEADER_SEARCH_LINE_COUNT = 100
_FULL_WIDTH_COMMA = "，"


class FileFormat(Enum):
    """The container format of a table file."""

    PARQUET = auto()
    XLS = auto()
    ZIP = auto()  # an .xlsx workbook, or compressed text
    GZIP = auto()
    TEXT = auto()

    @property
    def may_be_workbook(self) -> bool:
        """Whether Excel files have this format."""
        return self in (FileFormat.XLS, FileFormat.ZIP)


_FORMATS_BY_MAGIC = {
    b"PAR1": FileFormat.PARQUET,
    b"\xd0\xcf\x11\xe0": FileFormat.XLS,
    b"PK": FileFormat.ZIP,
    b"\x1f\x8b": FileFormat.GZIP,
}


def detect_file_format(path: Path) -> FileFormat:
    """Return the format that the file's first bytes identify; `TEXT` if they identify none."""
    with path.open("rb") as file:
        head = file.read(max(map(len, _FORMATS_BY_MAGIC)))
    matches = (file_format for magic, file_format in _FORMATS_BY_MAGIC.items() if head.startswith(magic))
    return next(matches, FileFormat.TEXT)


def parse_delimited_cells(content: bytes, separator: str, column_count: int) -> pd.DataFrame:
    """Parse UTF-8 `content` as text cells, with nulls for empty ones. The separator " " matches any whitespace.

    The result has one column more than `column_count`, so that a caller can detect rows that are too long.
    """
    if separator == _FULL_WIDTH_COMMA:  # pandas' C parser accepts only single-byte separators
        content = content.replace(_FULL_WIDTH_COMMA.encode(), b"\t")
        separator = "\t"
    return pd.read_csv(
        io.BytesIO(content),
        sep=r"\s+" if separator == " " else separator,
        names=range(column_count + 1),
        index_col=False,
        dtype="str",
        skipinitialspace=True,
        keep_default_na=False,
        na_values=[""],
    )
