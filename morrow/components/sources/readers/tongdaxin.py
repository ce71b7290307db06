"""Reader for TongDaXin's binary .day files: 32 bytes per bar, with prices as integer numbers of ticks."""

from pathlib import Path

import numpy as np
import pandas as pd

from morrow.components.domain.bars import PRICE_COLUMNS
from morrow.components.domain.errors import InvalidInputError
from morrow.components.domain.messages import Message
from morrow.components.market.boards import get_board
from morrow.components.market.symbols import infer_symbol_from_file_name

_RECORD_DTYPE = np.dtype(
    [
        ("date", "<u4"),
        *((name, "<i4") for name in PRICE_COLUMNS),
        ("amount", "<f4"),
        ("volume", "<u4"),
        ("unused", "<u4"),
    ]
)


def read_day_file(path: Path) -> pd.DataFrame:
    """Return the date, prices, amount and volume. The tick size follows from the symbol in the file name."""
    content = path.read_bytes()
    if not content or len(content) % _RECORD_DTYPE.itemsize:
        raise InvalidInputError(
            Message(
                "the file is empty or truncated: it has {size:,} bytes, and a .day file has 32 per bar. "
                "Download it again.",
                size=len(content),
            )
        )
    records = pd.DataFrame(np.frombuffer(content, _RECORD_DTYPE)).drop(columns="unused")
    ticks_per_yuan = round(1 / get_board(infer_symbol_from_file_name(path.stem)).tick)
    records[PRICE_COLUMNS] = records[PRICE_COLUMNS] / ticks_per_yuan
    return records
