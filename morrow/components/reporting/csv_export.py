"""Writing CSV files that a spreadsheet opens without altering or executing their cells."""

from pathlib import Path

import pandas as pd

from morrow.components.domain.errors import FileLockedError
from morrow.components.domain.messages import Message
from morrow.components.storage.file_io import write_text_atomically

_FORMULA_PREFIXES = ("=", "+", "-", "@")


def escape_formula(text: str) -> str:
    """Prefix `text` with an apostrophe if a spreadsheet would evaluate it as a formula."""
    return f"'{text}" if text.startswith(_FORMULA_PREFIXES) else text


def _escape_symbol(symbol: str) -> str:
    """Also escape a symbol of digits only, which would lose its leading zeros."""
    return f"'{symbol}" if symbol.isdecimal() else escape_formula(symbol)


def write_csv(path: Path, frame: pd.DataFrame) -> None:
    """Write `frame` atomically, with its `symbol` and optional `name` columns escaped."""
    frame = frame.assign(symbol=[_escape_symbol(symbol) for symbol in frame["symbol"]])
    if "name" in frame:
        frame = frame.assign(name=frame["name"].map(escape_formula, na_action="ignore"))
    text = frame.to_csv(index=False, lineterminator="\r\n")
    try:
        write_text_atomically(path, text, "utf-8-sig")  # Excel detects UTF-8 only by the byte order mark
    except PermissionError:
        raise FileLockedError(
            Message("{file} could not be written. If it is open in Excel, close it and run again.", file=path.name)
        ) from None
