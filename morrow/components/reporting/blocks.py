"""The content blocks of a page: charts, tables and paragraphs, grouped into sections.

Text fields hold a `Message` if they are to be translated, and a plain `str` otherwise.
"""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

import numpy as np

from morrow.components.reporting.translation import Translator

MISSING_VALUE = "–"
DARK_COLOR = "#1f2933"
MUTED_COLOR = "#9aa5b1"
ACCENT_COLOR = "#1d6fb8"
_PALETTE = (ACCENT_COLOR, "#d9822b", "#2e9e6b", "#8e5bb5", "#c2414b", "#5b8a99")

# A "band" series is filled down to the "edge" series that precedes it.
SeriesStyle = Literal["line", "dots", "bars", "edge", "band"]


@dataclass(frozen=True)
class Series:
    """One data series of a chart. If `has_dates`, `x` counts days since 1970-01-01. None in `y` is a gap."""

    name: str
    x: list[int]
    y: list[float | None]
    has_dates: bool
    style: SeriesStyle
    color: str | None


@dataclass(frozen=True)
class Chart:
    """A chart of series that share both axes. A wide chart takes the full width of the page."""

    block_type: ClassVar[str] = "chart"
    title: str
    series: list[Series]
    x_label: str = ""
    y_label: str = ""
    is_log_scale: bool = False
    is_wide: bool = False


@dataclass(frozen=True)
class Table:
    """A table of formatted cells."""

    block_type: ClassVar[str] = "table"
    columns: list[str]
    rows: list[list[str]]
    highlighted_key: str | None = None  # the first cell of the row to highlight
    is_searchable: bool = False  # a long table then shows only its first and last rows until a query is typed
    is_prose: bool = False  # cells are left-aligned, and the last column wraps

    def is_highlighted(self, row: list[str]) -> bool:
        """Return whether `row` is the one to highlight."""
        return row[0] == self.highlighted_key


@dataclass(frozen=True)
class Text:
    """A paragraph."""

    block_type: ClassVar[str] = "text"
    text: str
    is_warning: bool = False


Block = Chart | Table | Text


@dataclass(frozen=True)
class Section:
    """A titled group of blocks. A section without blocks is not displayed."""

    title: str
    blocks: list[Block]


def build_series(
    name: str, x: Iterable[Any], y: Iterable[float], style: SeriesStyle = "line", color: str | None = None
) -> Series:
    """Build a series from integers or dates `x`. `y` is rounded to five significant digits."""
    x_values = np.asarray(x if isinstance(x, np.ndarray) else list(x))
    has_dates = x_values.dtype.kind in "MU"
    if has_dates:
        x_values = x_values.astype("datetime64[D]")
    y_values = [float(f"{value:.5g}") if math.isfinite(value) else None for value in y]
    return Series(name, x_values.astype(int).tolist(), y_values, has_dates, style, color)


def build_chart(
    title: str,
    all_series: Sequence[Series],
    *,
    x_label: str = "",
    y_label: str = "",
    is_log_scale: bool = False,
    is_wide: bool = False,
) -> Chart:
    """Build a chart, and give each series without a color the next one of the palette."""
    colors = itertools.cycle(_PALETTE)
    colored_series = [replace(series, color=series.color or next(colors)) for series in all_series]
    return Chart(title, colored_series, x_label, y_label, is_log_scale, is_wide)


def build_table(
    columns: Sequence[str],
    rows: Iterable[Sequence[Any]],
    highlighted_key: str | None = None,
    *,
    is_searchable: bool = False,
    is_prose: bool = False,
) -> Table:
    """Build a table with each cell converted to text. The row whose first cell is `highlighted_key` is highlighted."""
    cells = [[MISSING_VALUE if cell is None else str(cell) for cell in row] for row in rows]
    return Table(list(columns), cells, highlighted_key, is_searchable, is_prose)


def build_section(title: str, *blocks: Block | None) -> Section:
    """Build a section of the `blocks` that are not None."""
    return Section(title, [block for block in blocks if block])


def translate_table(block: Table, translate: Translator) -> Table:
    """Return a copy of the table with its headers and cells translated."""
    columns = list(map(translate, block.columns))
    rows = [list(map(translate, row)) for row in block.rows]
    highlighted_key = None if block.highlighted_key is None else translate(block.highlighted_key)
    return replace(block, columns=columns, rows=rows, highlighted_key=highlighted_key)


def translate_block(block: Block, translate: Translator) -> Block:
    """Return a copy of `block` with all of its text translated."""
    if isinstance(block, Table):
        return translate_table(block, translate)
    if isinstance(block, Text):
        return replace(block, text=translate(block.text))
    return replace(
        block,
        title=translate(block.title),
        series=[replace(series, name=translate(series.name)) for series in block.series],
        x_label=translate(block.x_label),
        y_label=translate(block.y_label),
    )


def translate_section(section: Section, translate: Translator) -> Section:
    """Return a copy of `section` with its title and blocks translated."""
    return Section(translate(section.title), [translate_block(block, translate) for block in section.blocks])


def format_number(value: float | None, format_spec: str = ".4f") -> str:
    """Format `value`, or return `MISSING_VALUE` if it is None or not finite."""
    if value is None or not math.isfinite(value):
        return MISSING_VALUE
    return format(value, format_spec)
