"""The date range that has been fetched for each symbol, including dates without trades, in `bars/fetched.json`."""

import json
import logging
from dataclasses import dataclass
from typing import Any

from morrow.components.domain.errors import CorruptFileError
from morrow.components.domain.messages import Message
from morrow.components.storage.bar_store import BarStore
from morrow.components.storage.file_io import read_versioned_json, write_text_atomically
from morrow.components.storage.workspace import require_format

log = logging.getLogger(__name__)
FORMAT = 1


@dataclass(frozen=True)
class FetchedRange:
    """An inclusive range of dates (YYYY-MM-DD) for which a provider has responded.

    Attributes:
        extras: The exogenous columns that were requested over the whole range.
        is_empty: Whether the provider had no bar in the range.
    """

    first_date: str
    last_date: str
    extras: frozenset[str]
    is_empty: bool = False

    def merge_with(self, newer: "FetchedRange") -> "FetchedRange":
        """Return the range that covers both. It gains new extras only if `newer` contains this range."""
        is_contained = newer.first_date <= self.first_date and newer.last_date >= self.last_date
        return FetchedRange(
            min(self.first_date, newer.first_date),
            max(self.last_date, newer.last_date),
            self.extras | newer.extras if is_contained else self.extras & newer.extras,
            self.is_empty and newer.is_empty,
        )


def _serialize_range(fetched: FetchedRange) -> list[Any]:
    return [fetched.first_date, fetched.last_date, ",".join(sorted(fetched.extras)), fetched.is_empty]


def _deserialize_range(first_date: str, last_date: str, extras: str = "", is_empty: bool = False) -> FetchedRange:
    """Take the items of a stored array, which may lack the last two."""
    return FetchedRange(first_date, last_date, frozenset(filter(None, extras.split(","))), is_empty)


class FetchLog:
    """The fetched range of each symbol. A missing or corrupt file gives an empty log."""

    def __init__(self, store: BarStore) -> None:
        self._path = store.directory / "fetched.json"
        # An entry can be written before its bars are, and bars can be quarantined after their entry is written.
        self.ranges = {
            symbol: fetched
            for symbol, fetched in self._load_ranges().items()
            if fetched.is_empty or store.has_symbol(symbol)
        }

    def _load_ranges(self) -> dict[str, FetchedRange]:
        try:
            document = read_versioned_json(self._path, Message("It is rebuilt from the stored bars."))
        except FileNotFoundError:
            return {}
        except CorruptFileError as error:
            log.warning("%s", error)
            return {}
        require_format(document["format"], FORMAT, self._path)
        return {symbol: _deserialize_range(*items) for symbol, items in document["spans"].items()}

    def save_ranges(self) -> None:
        """Replace the file atomically."""
        stored_ranges = {symbol: _serialize_range(fetched) for symbol, fetched in self.ranges.items()}
        write_text_atomically(self._path, json.dumps({"format": FORMAT, "spans": stored_ranges}, sort_keys=True))
