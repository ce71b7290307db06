"""Reading the champion for a request, and publishing alias changes that were made in MLflow."""

import subprocess
import sys
import threading
from typing import NamedTuple

from morrow.components.domain.errors import MorrowError
from morrow.components.domain.messages import Message
from morrow.components.storage.workspace import Workspace
from morrow.components.tracking.registry_state import CHAMPION, ModelVersion, load_registry_state

_MAX_ERROR_LENGTH = 900  # characters


class Champion(NamedTuple):
    """The champion's version, and why it is pinned if it is."""

    version: ModelVersion
    pin_reason: str | None


class ChampionReader:
    """Reads one study's champion from the registry on every call. `language` is the `--language` option."""

    def __init__(self, workspace: Workspace, study: str, language: str | None = None) -> None:
        self._workspace = workspace
        self._study = study
        self._language = language
        self._publish_lock = threading.Lock()

    def get_champion(self) -> Champion:
        """Return the current champion. Raise `MorrowError` if there is none."""
        registry_state = load_registry_state(self._workspace, self._study)
        if registry_state.champion is None:
            no_champion_message = Message("{study} has no champion.", study=self._study)
            raise MorrowError(registry_state.alias_errors.get(CHAMPION, no_champion_message))
        return Champion(registry_state.champion, registry_state.pin_reason)

    def get_published_champion(self) -> Champion:
        """Like `get_champion`, but first wait until the page, the CSV and the ledger reflect any alias change."""
        # A change is recorded before it is published, so concurrent requests must wait for the lock before checking.
        with self._publish_lock:
            if load_registry_state(self._workspace, self._study).is_alias_changed_externally:
                self._publish_alias_change()
        return self.get_champion()

    def _publish_alias_change(self) -> None:
        """Run `morrow status`, which publishes the change. A child process frees the memory that validation takes."""
        arguments = ["status", f"--study={self._study}", f"--workspace={self._workspace.root}"]
        if self._language:
            arguments.append(f"--language={self._language}")
        process = subprocess.run(
            [sys.executable, "-P", "-m", "morrow", *arguments], capture_output=True, text=True, errors="replace"
        )
        if process.returncode:
            raise MorrowError(process.stderr.strip()[-_MAX_ERROR_LENGTH:])
