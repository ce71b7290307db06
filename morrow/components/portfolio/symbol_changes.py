"""Detection of stocks that continue under another symbol."""

from typing import NamedTuple

import numpy as np

from morrow.components.features.panel import Panel

_MAX_GAP_DAYS = 20  # trading days from the old symbol's last bar to the new symbol's first
_MIN_DUPLICATE_BARS = 20


class SymbolChange(NamedTuple):
    """A stock that moved from one symbol of a panel to another."""

    old_symbol_index: int
    new_symbol_index: int
    date_index: int  # of the first bar that exists under the new symbol only


def _has_duplicate_history(panel: Panel, old_row: int, new_row: int) -> bool:
    """Return whether the bars that end at the two rows have the same dates and the same non-constant closes."""
    if min(panel.history_length[old_row], panel.history_length[new_row]) + 1 < _MIN_DUPLICATE_BARS:
        return False
    old_rows = slice(old_row + 1 - _MIN_DUPLICATE_BARS, old_row + 1)
    new_rows = slice(new_row + 1 - _MIN_DUPLICATE_BARS, new_row + 1)
    return (
        np.ptp(panel.close[old_rows]) > 0
        and np.array_equal(panel.date_index[old_rows], panel.date_index[new_rows])
        and np.array_equal(panel.close[old_rows], panel.close[new_rows])
    )


def _find_successor_rows(panel: Panel, old_row: int, next_rows: np.ndarray, pre_close: np.ndarray) -> list[int]:
    """Return those of `next_rows`, each another symbol's first bar after `old_row`'s date, that continue `old_row`."""
    close = panel.close[old_row]
    next_rows = next_rows[panel.date_index[next_rows] - panel.date_index[old_row] <= _MAX_GAP_DAYS]
    is_first_bar = panel.history_length[next_rows] == 0
    same_close_rows = next_rows[~is_first_bar & (panel.close[next_rows - 1] == close)]
    return [
        *next_rows[is_first_bar & (pre_close[next_rows] == close)],
        *(row for row in same_close_rows if _has_duplicate_history(panel, old_row, row - 1)),
    ]


def find_symbol_changes(panel: Panel, first_date_index: int) -> list[SymbolChange]:
    """Match each symbol whose bars end on or after `first_date_index` with its successor, if there is exactly one.

    A successor's first bar states the old symbol's last close as its `pre_close`, or the successor repeats the old
    symbol's history. The result is ordered by date.
    """
    last_rows = panel.symbol_offsets[1:] - 1
    last_date_indices = panel.date_index[last_rows]
    has_ended = (last_date_indices >= first_date_index) & (last_date_indices < len(panel.dates) - 1)
    ended_rows = last_rows[has_ended & panel.is_stock[last_rows]]
    if not len(ended_rows):
        return []
    pre_close = panel.get_column("pre_close")
    symbol_keys = np.arange(len(panel.symbols)) * len(panel.dates)
    row_keys = symbol_keys[panel.symbol_index] + panel.date_index
    changes = []
    for old_row in ended_rows:
        end_index = panel.date_index[old_row]
        next_rows = np.searchsorted(row_keys, symbol_keys + end_index, "right")[last_date_indices > end_index]
        successor_rows = _find_successor_rows(panel, old_row, next_rows, pre_close)
        if len(successor_rows) == 1:
            new_row = successor_rows[0]
            changes.append(
                SymbolChange(
                    int(panel.symbol_index[old_row]), int(panel.symbol_index[new_row]), int(panel.date_index[new_row])
                )
            )
    successors = [change.new_symbol_index for change in changes]
    unique_changes = [change for change in changes if successors.count(change.new_symbol_index) == 1]
    return sorted(unique_changes, key=lambda change: change.date_index)
