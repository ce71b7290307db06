"""The environment of one command."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import date, datetime, time
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from morrow.components.domain import clock
from morrow.components.domain.language import Language, select_language
from morrow.components.domain.settings import Recipe, Settings, StudyConfig
from morrow.components.market.securities import Securities
from morrow.components.storage.ledger_file import LedgerFile
from morrow.components.storage.module_source import attach_module_source
from morrow.components.storage.source_approval import approve_source, is_workspace_trusted
from morrow.components.storage.study_repository import StudyRepository
from morrow.components.storage.workspace import Workspace

T = TypeVar("T")


class FileCache:
    """Applies each reader to each path once, so that a command sees one version of a file."""

    def __init__(self) -> None:
        self._results: dict[tuple[Callable[[Path], Any], Path], Any] = {}

    def read_file(self, reader: Callable[[Path], T], path: Path) -> T:
        """Return `reader(path)`, from the cache after the first call."""
        if (reader, path) not in self._results:
            self._results[reader, path] = reader(path)
        return self._results[reader, path]


@dataclass(frozen=True)
class CommandContext:
    """What every stage of a command shares. `ingestion.options.create_context` builds it.

    Attributes:
        now: The time at which the command started.
        since, until: The date filter. Bars outside it are hidden.
        language: The `--language` option.
        securities: Names and industries that apply to this command only.
    """

    workspace: Workspace
    settings: Settings
    now: datetime
    since: date | None = None
    until: date | None = None
    language: Language | None = None
    securities: Securities = field(default_factory=dict)
    file_cache: FileCache = field(default_factory=FileCache)

    @property
    def studies(self) -> StudyRepository:
        """The repository of the workspace's studies."""
        return StudyRepository(self.workspace)

    @property
    def today(self) -> date:
        """The current date in Beijing."""
        return self.now.astimezone(clock.BEIJING_TIMEZONE).date()

    @property
    def effective_time(self) -> datetime:
        """The time at which the bars must be up to date: `now`, or the end of `until` if that is earlier."""
        if self.until is None:
            return self.now
        return min(self.now, datetime.combine(self.until, time.max, clock.BEIJING_TIMEZONE))

    @cached_property
    def recipes(self) -> dict[str, Recipe]:
        """The recipes of morrow.toml with their source code, which is approved if the workspace is trusted."""
        recipes = {
            name: attach_module_source(recipe, self.workspace.root) for name, recipe in self.settings.recipes.items()
        }
        for recipe in recipes.values():
            if recipe.source and is_workspace_trusted(self.workspace):
                approve_source(recipe.source)
        return recipes

    def select_language(self, config: StudyConfig | None = None) -> Language:
        """Return the output language, for the study with `config` or for the workspace."""
        study_language = config.language if config else self.settings.defaults.language
        return select_language(self.language, study_language, self.settings.language)

    @contextmanager
    def acquire_write_lock(self) -> Iterator[None]:
        """Hold the workspace's write lock, and back up the ledger before releasing it."""
        with self.workspace.acquire_write_lock():
            try:
                yield
            finally:
                LedgerFile(self.workspace).write_backup()
