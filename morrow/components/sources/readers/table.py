"""The format-independent representation of a table before its cells are parsed."""

from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd


class RawTable(NamedTuple):
    """A header and unparsed rows."""

    header: list[str]
    rows: pd.DataFrame  # columns are labeled by their zero-based index
    title: str = ""  # all text above the header
    is_headerless: bool = False  # if true, `header` is the default column order
    upper_header: Sequence[str] = ()  # the cells of the line above the header
    truncated_line: str = ""  # an incomplete last line, which is not in `rows`


def convert_frame_to_table(frame: pd.DataFrame) -> RawTable:
    """Wrap a DataFrame. A named index or a DatetimeIndex becomes the leading columns."""
    if any(frame.index.names) or isinstance(frame.index, pd.DatetimeIndex):
        frame = frame.reset_index(names=[name or "date" for name in frame.index.names])
    return RawTable([str(name) for name in frame.columns], frame.set_axis(range(frame.shape[1]), axis=1))
