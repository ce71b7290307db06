"""Passing an in-memory table to a command that expects a file."""

import hashlib
import re
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from inspect import Parameter, signature
from itertools import chain, repeat
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

from morrow.components.domain.messages import Message
from morrow.components.storage.file_io import write_atomically
from morrow.components.storage.workspace import Workspace

_DIGEST_LENGTH = 16
_WORKSPACE_PATH_DEPTH = 3  # frames/<digest>/<file name>


def _is_table(parameter: str, value: object) -> bool:
    """Return whether `value` is a DataFrame, a Series or a list of records. Only `positions` may be an empty list."""
    if isinstance(value, list):
        return all(isinstance(record, dict) for record in value) and (bool(value) or parameter == "positions")
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, pandas.DataFrame | pandas.Series)


def _write_table(parameter: str, table: Any, directory: Path) -> Path:
    """Write `table` to a subdirectory of `directory` that is named by the digest of its content."""
    from morrow.components.sources.readers.dataframes import serialize_table  # imports pandas

    table_file = serialize_table(parameter, table)
    path = directory / hashlib.sha256(table_file.content).hexdigest()[:_DIGEST_LENGTH] / table_file.name
    if not path.exists():
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(table_file.content)
    return path


class TableArguments:
    """Writes the table arguments of one call to files. They are deleted on exit unless `is_persistent`."""

    def __init__(self, is_persistent: bool, workspace: str | Path | None) -> None:
        self._is_persistent = is_persistent
        self._workspace = workspace
        self._temporary_directories = ExitStack()
        self._parameters_by_path: dict[Path, str] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._temporary_directories.close()

    def convert_argument(self, parameter: str, value: Any) -> Any:
        """Return the path of a file that holds `value` if it is a table, and otherwise `value`."""
        if not _is_table(parameter, value):
            return value
        if self._is_persistent:
            directory = Workspace(self._workspace).root / "frames"
        else:
            directory = Path(self._temporary_directories.enter_context(TemporaryDirectory()))
        path = _write_table(parameter, value, directory)
        self._parameters_by_path[path] = parameter
        return path

    def convert_positional(self, function: Callable[..., Any], arguments: Sequence[Any]) -> list[Any]:
        """Apply `convert_argument` to the positional arguments of `function`. Variadic ones are named `inputs`."""
        parameters = signature(function).parameters.values()
        names = [parameter.name for parameter in parameters if parameter.kind is Parameter.POSITIONAL_OR_KEYWORD]
        return list(map(self.convert_argument, chain(names, repeat("inputs")), arguments))

    def replace_paths(self, text: str) -> str:
        """Replace each written file's path with its parameter name, because the caller does not know the file.

        In a `Message` only the arguments change, so it remains translatable.
        """
        if isinstance(text, Message):
            arguments = {
                name: self.replace_paths(value) if isinstance(value, str) else value
                for name, value in text.arguments.items()
            }
            return Message(text.message_id, **arguments)
        for path, parameter in self._parameters_by_path.items():
            for spelling in path.resolve(), path, Path(*path.parts[-_WORKSPACE_PATH_DEPTH:]):
                text = text.replace(str(spelling), f"`{parameter}`")
        for path, parameter in self._parameters_by_path.items():
            text = re.sub(rf"(?<![\w/\\-]){re.escape(path.name)}", f"`{parameter}`", text)
        return text
