"""Printing translated lines and tables to standard output."""

import sys
from collections.abc import Iterable

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from morrow.components.domain.console import sanitize_terminal_text
from morrow.components.domain.messages import Message
from morrow.components.reporting import blocks
from morrow.components.reporting.translation import Translator

MAX_ROWS = 20
_REDIRECTED_WIDTH = 140
_LEFT_ALIGNED_HEADERS = (
    Message("Name"),
    Message("Verdict"),
    Message("Outcome"),
    Message("Flags"),
    Message("Stocks"),
    Message("Decision"),
)
_COLORED_HEADER = Message("Change")
_WESTERN_COLORS_BY_SIGN = {"+": "green", "-": "red"}
_CHINESE_COLORS_BY_SIGN = {"+": "red", "-": "green"}


def _truncate_rows(rows: list[list[str]]) -> list[list[str]]:
    """Keep at most `MAX_ROWS` rows, replacing the middle ones with their count."""
    hidden_count = len(rows) - MAX_ROWS
    if hidden_count <= 0:
        return rows
    return [*rows[: MAX_ROWS // 2], [f"… {hidden_count}"], *rows[-MAX_ROWS // 2 :]]


class Terminal:
    """Standard output in one language. Control characters in the text are replaced with spaces."""

    def __init__(self, translate: Translator) -> None:
        self._translate = translate
        self._colors_by_sign = _CHINESE_COLORS_BY_SIGN if translate.language == "zh" else _WESTERN_COLORS_BY_SIGN
        width = None if sys.stdout.isatty() else _REDIRECTED_WIDTH
        self._console = Console(highlight=False, markup=False, emoji=False, width=width)

    def print_blank_line(self) -> None:
        """Print an empty line."""
        self._console.print()

    def print_line(self, text: str | None) -> None:
        """Print `text`, unless it is None or empty."""
        if text:
            self._console.print(sanitize_terminal_text(self._translate(text)), soft_wrap=not self._console.is_terminal)

    def print_lines(self, texts: Iterable[str | None]) -> None:
        """Call `print_line` for each of `texts`."""
        for text in texts:
            self.print_line(text)

    def print_table(self, block: blocks.Table | None, show_all_rows: bool = False) -> None:
        """Print `block` and a blank line, unless it is None. A long table shows only its ends by default."""
        if block is None:
            return
        translated_block = blocks.translate_table(block, self._translate)
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for index, (header, translated_header) in enumerate(zip(block.columns, translated_block.columns)):
            is_left_aligned = index == 0 or header in _LEFT_ALIGNED_HEADERS
            table.add_column(translated_header, justify="left" if is_left_aligned else "right", overflow="fold")
        for row in translated_block.rows if show_all_rows else _truncate_rows(translated_block.rows):
            cells = map(self._format_cell, row, block.columns)
            table.add_row(*cells, style="bold" if translated_block.is_highlighted(row) else None)
        self._console.print(table)
        self.print_blank_line()

    def _format_cell(self, cell: str, header: str) -> Text:
        color = self._colors_by_sign.get(cell[:1], "") if header == _COLORED_HEADER else ""
        return Text(sanitize_terminal_text(cell), color)
