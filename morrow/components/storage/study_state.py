"""What the workspace stores about a study between runs, in `studies/NAME.json` and `peers/DIGEST.json`.

The aliases are the keys of the stored format. They must not change when a field is renamed.
"""

import json
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cache
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

from pydantic import Field, TypeAdapter, ValidationError

from morrow.components.domain.bars import Json
from morrow.components.domain.errors import CorruptFileError
from morrow.components.domain.messages import Message
from morrow.components.domain.settings import Recipe
from morrow.components.domain.stored_text import StoredText
from morrow.components.storage.workspace import require_format

FORMAT = 2  # format 1 differs only in that every reason is plain English text, which is still valid


class FileRecord(NamedTuple):
    """An input file or directory as it was last read. It is stored as a JSON array."""

    signature: str  # changes with the file; empty if the file must be read again
    symbols: list[str]


@dataclass(frozen=True)
class MissingSymbol:
    """A symbol that the study's sources list, or listed before, but have no bars for."""

    symbol: Annotated[str, Field(alias="symbol")]
    reason: Annotated[StoredText, Field(alias="reason")]
    is_from_files: Annotated[bool, Field(alias="from_files")] = False  # valid until the files are read again


@dataclass(frozen=True)
class StudyState:
    """The persisted state of a study or of a peer universe.

    Attributes:
        overrides: Options from earlier command lines. The study's table in morrow.toml takes precedence.
        symbols: The symbols that the sources had when they were last read.
        file_records: The study's input files and directories, by path.
        tuned_recipes: Results of `morrow tune` that are still candidates.
        pending_challenger: The tuned recipe that becomes the next challenger.
        parent: The study whose `each` option created this one.
        default_peers: Chosen when the study is created. Any `peers` setting takes precedence.
        peers_warning: Why the last run had no peers.
        removed_symbols: Symbols that are excluded although the sources have them.
        complete_from: For the peers of an index, members that left before this date are not fetched.
    """

    name: Annotated[str, Field(alias="name")]
    overrides: Annotated[dict[str, Any], Field(alias="given")] = field(default_factory=dict)
    symbols: Annotated[list[str], Field(alias="symbols")] = field(default_factory=list)
    missing_symbols: Annotated[list[MissingSymbol], Field(alias="absent")] = field(default_factory=list)
    file_records: Annotated[dict[str, FileRecord], Field(alias="read_files")] = field(default_factory=dict)
    tuned_recipes: Annotated[dict[str, Recipe], Field(alias="tuned")] = field(default_factory=dict)
    pending_challenger: Annotated[str | None, Field(alias="waiting")] = None
    parent: Annotated[str | None, Field(alias="parent")] = None
    default_peers: Annotated[str | None, Field(alias="default_peers")] = None
    peers_warning: Annotated[StoredText | None, Field(alias="without_peers")] = None
    removed_symbols: Annotated[list[str], Field(alias="removed")] = field(default_factory=list)
    complete_from: Annotated[date | None, Field(alias="complete_from")] = None

    def remove_symbols(self, symbols: set[str]) -> Self:
        """Return the state without `symbols`, which stay excluded when the sources are read again."""
        overrides = dict(self.overrides)
        if "symbols" in overrides:
            overrides["symbols"] = [symbol for symbol in overrides["symbols"] if symbol not in symbols]
        return replace(
            self,
            overrides=overrides,
            symbols=[symbol for symbol in self.symbols if symbol not in symbols],
            missing_symbols=[missing for missing in self.missing_symbols if missing.symbol not in symbols],
            removed_symbols=sorted({*self.removed_symbols, *symbols}),
        )


@cache
def _get_adapter() -> TypeAdapter[StudyState]:
    return TypeAdapter(StudyState)


def serialize_study_state(state: StudyState) -> str:
    """Return the JSON text of the state's file."""
    document = _get_adapter().dump_python(state, mode="json", by_alias=True)
    return json.dumps({"format": FORMAT, **document}, indent=1, ensure_ascii=False)


def deserialize_study_state(document: Json, path: Path) -> StudyState:
    """Build the state from the JSON document that was read from `path`, in any released format."""
    if document["format"] != 1:
        require_format(document["format"], FORMAT, path)
    try:
        return _get_adapter().validate_python(document)
    except ValidationError as error:
        key = ".".join(map(str, error.errors()[0]["loc"]))
        message = Message("{path} has an invalid value at {key!r}. Restore or correct the file.", path=path, key=key)
        raise CorruptFileError(message) from None
