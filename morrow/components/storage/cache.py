"""A disk cache for expensive results that can be recomputed from the bars. Any entry can be deleted safely."""

import json
import shutil
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypeVar

import numpy as np
from pydantic import TypeAdapter

from morrow.components.domain.bars import Day
from morrow.components.domain.digest import compute_code_digest, compute_digest
from morrow.components.storage.file_io import write_atomically, write_text_atomically
from morrow.components.storage.workspace import Workspace

T = TypeVar("T")


@dataclass(frozen=True)
class DiskCache:
    """Entries are named by a digest of their key and of morrow's code. A key must cover all inputs of its entry."""

    directory: Path

    @classmethod
    def open_month(cls, workspace: Workspace, as_of: Day) -> Self:
        """Return the cache for the month of `as_of`, and delete those of earlier months.

        The previous month's cache is retained, because markets close at different times.
        """
        parent_directory = workspace.root / "cache/months"
        month = as_of.astype("datetime64[M]")
        previous_month = month - np.timedelta64(1, "M")
        for month_directory in parent_directory.glob("*"):
            if month_directory.name < str(previous_month):
                shutil.rmtree(month_directory, ignore_errors=True)
        return cls(parent_directory / str(month))

    def _get_entry_path(self, key: object, suffix: str) -> Path:
        return self.directory / f"{compute_digest(key, compute_code_digest())}{suffix}"

    def get_or_compute(self, key: object, result_type: type[T], compute: Callable[[], T]) -> T:
        """Return the cached value for `key`. If it is missing or corrupt, call `compute` and store its result."""
        path = self._get_entry_path(key, ".json")
        adapter = TypeAdapter(result_type)
        with suppress(FileNotFoundError, ValueError, zlib.error):
            return adapter.validate_python(json.loads(path.read_text("utf-8")))
        result = compute()
        write_text_atomically(path, json.dumps(adapter.dump_python(result)))
        return result

    def get_or_create_file(self, key: object, suffix: str, write: Callable[[Path], None]) -> Path:
        """Return the path of the cached file for `key`. If it is missing, create it atomically with `write`."""
        path = self._get_entry_path(key, suffix)
        if not path.exists():
            with write_atomically(path) as temporary_path:
                write(temporary_path)
        return path
