"""The directory that holds all of morrow's data. It can be moved or copied."""

import hashlib
import json
import logging
import os
import platform
import shutil
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import quote

from morrow.components.domain.errors import CorruptFileError, InvalidInputError, MorrowError
from morrow.components.domain.messages import Message
from morrow.components.domain.settings import Settings
from morrow.components.storage.file_io import TEMPORARY_SUFFIX, read_versioned_json, write_text_atomically

log = logging.getLogger(__name__)
FORMAT = 1
_MIN_FREE_BYTES = 16 * 2**20  # above zero, because a failed write releases the space that it had used
_IDENTITY_LENGTH = 12  # hexadecimal digits of SHA-256


def encode_file_name(name: str) -> str:
    """Percent-encode a study's name or a symbol as one safe path component, which never starts with a dot."""
    return "".join(
        character
        if character.isalnum() or (index > 0 and character in "._- ")
        else quote(character, safe="").replace(".", "%2E")
        for index, character in enumerate(name)
    )


def require_format(stored_format: Any, supported_format: int, path: object) -> None:
    """Raise an error unless the format version of the data at `path` is `supported_format`."""
    if stored_format != supported_format:
        raise InvalidInputError(
            Message(
                "{path} has format {stored_format}, but this version of morrow reads format {supported_format}. "
                "Upgrade morrow.",
                path=path,
                stored_format=stored_format,
                supported_format=supported_format,
            )
        )


def _resolve_root(directory: str | Path | None) -> Path:
    return Path(directory or os.environ.get("MORROW_WORKSPACE") or "morrow-workspace").expanduser().resolve()


class Workspace:
    """Opens or creates the workspace in `directory`; by default `MORROW_WORKSPACE`, or `./morrow-workspace`."""

    def __init__(self, directory: str | Path | None = None) -> None:
        self.root = _resolve_root(directory)
        self._metadata_path = self.root / "workspace.json"
        try:
            self._metadata = read_versioned_json(self._metadata_path, Message("It is written again."))
        except (OSError, CorruptFileError) as error:
            if isinstance(error, CorruptFileError):
                log.warning("%s", error)
            self._write_metadata({"format": FORMAT})
        require_format(self._metadata["format"], FORMAT, self.root)

    @staticmethod
    def exists(directory: str | Path | None) -> bool:
        """Return whether the workspace's directory exists, without creating it."""
        return _resolve_root(directory).is_dir()

    def _write_metadata(self, metadata: dict[str, object]) -> None:
        self._metadata = metadata
        try:
            write_text_atomically(self._metadata_path, json.dumps(metadata))
        except (FileExistsError, NotADirectoryError, PermissionError) as error:
            raise InvalidInputError(
                Message(
                    "{root} cannot be a workspace ({reason}). Give a writable directory as --workspace.",
                    root=self.root,
                    reason=error.strerror,
                )
            ) from None

    @property
    def identity(self) -> str:
        """An id that distinguishes workspaces on a shared server. It is stored on first use, so it survives a move."""
        if "identity" not in self._metadata:
            self._write_metadata(self._metadata | {"identity": self._compute_location_digest()})
        return self._metadata["identity"]

    def _compute_location_digest(self) -> str:
        return hashlib.sha256(f"{platform.node()} {self.root}".encode()).hexdigest()[:_IDENTITY_LENGTH]

    @property
    def is_at_original_location(self) -> bool:
        """Whether its `identity` was created on this host and at this path."""
        return self._metadata.get("identity") == self._compute_location_digest()

    @property
    def settings_path(self) -> Path:
        """The path of morrow.toml, which need not exist."""
        return self.root / "morrow.toml"

    @cached_property
    def settings(self) -> Settings:
        """The validated content of morrow.toml, or the defaults if there is no such file. It is read once."""
        path = self.settings_path
        try:
            text = path.read_text("utf-8-sig") if path.exists() else ""
            return Settings.parse(tomllib.loads(text), str(path))
        except UnicodeDecodeError:
            raise InvalidInputError(
                Message("{path} is not UTF-8. Save it again with that encoding.", path=path)
            ) from None
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise InvalidInputError(Message("{path} is not valid TOML: {error}", path=path, error=error)) from None

    def get_path(self, subdirectory: str, name: str, suffix: str) -> Path:
        """Return `root/subdirectory/<name><suffix>`, with `name` encoded as a safe path component."""
        return self.root / subdirectory / (encode_file_name(name) + suffix)

    @contextmanager
    def acquire_write_lock(self) -> Iterator[None]:
        """Wait for and hold the exclusive write lock. The operating system releases it if the process dies."""
        from filelock import FileLock, Timeout

        lock = FileLock(self.root / ".lock")
        try:
            lock.acquire(timeout=0)
        except Timeout:
            log.info("Another morrow command is writing to this workspace. Waiting for it.")
            lock.acquire()
        try:
            self._delete_temporary_files()
            yield
        except Exception as error:
            self._raise_if_disk_full(error)
            raise
        finally:
            lock.release()

    def _delete_temporary_files(self) -> None:
        """Delete the files of atomic writes that a crash interrupted."""
        for path in (*self.root.glob(f"*/.*{TEMPORARY_SUFFIX}"), *self.root.glob(f"cache/*/*/.*{TEMPORARY_SUFFIX}")):
            path.unlink()

    def _raise_if_disk_full(self, error: Exception) -> None:
        """Check the free space, because libraries report a full disk in different ways, and some not at all."""
        has_specific_status = getattr(error, "exit_status", MorrowError.exit_status) != MorrowError.exit_status
        if not has_specific_status and shutil.disk_usage(self.root).free < _MIN_FREE_BYTES:
            message = Message(
                "The disk of {root} is full. Free some space and run the command again; no data was lost.",
                root=self.root,
            )
            raise MorrowError(message, getattr(error, "result", None)) from error
