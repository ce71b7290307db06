"""The only reader and writer of the state of studies, their daily runs and their peer universes."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from morrow.components.domain.bars import Json
from morrow.components.domain.errors import CorruptFileError, InvalidInputError
from morrow.components.domain.messages import Message
from morrow.components.domain.settings import StudyConfig, require_valid_study_name
from morrow.components.market.symbols import parse_mainland_symbol
from morrow.components.storage.file_io import read_versioned_json, write_text_atomically
from morrow.components.storage.run_state import RunState, deserialize_run_state, serialize_run_state
from morrow.components.storage.study_state import StudyState, deserialize_study_state, serialize_study_state
from morrow.components.storage.workspace import Workspace

log = logging.getLogger(__name__)
_MAX_LISTED_NAMES = 20


class StudyListing(NamedTuple):
    """The studies that could be read, and by name the errors of those whose file is corrupt."""

    states: list[StudyState]
    errors: dict[str, CorruptFileError]


@dataclass(frozen=True)
class StudyRepository:
    """The studies of one workspace: those in `studies/` and those that only morrow.toml defines."""

    workspace: Workspace

    def _get_state_path(self, name: str) -> Path:
        return self.workspace.get_path("studies", name, ".json")

    def _get_run_state_path(self, name: str) -> Path:
        return self.workspace.get_path("evenings", name, ".json")

    def _get_peer_state_path(self, key: str) -> Path:
        return self.workspace.get_path("peers", key, ".json")

    def get_page_path(self, name: str) -> Path:
        """Return the path of the study's forecast page."""
        return self.workspace.get_path("reports", name, ".html")

    def get_csv_path(self, name: str) -> Path:
        """Return the path of the study's forecast CSV."""
        return self.workspace.get_path("forecasts", name, ".csv")

    def list_names(self) -> list[str]:
        """Return the sorted names of all studies."""
        stored_names = [unquote(path.stem) for path in self.workspace.root.glob("studies/*.json")]
        return sorted({*stored_names, *self.workspace.settings.studies})

    def has_state(self, name: str) -> bool:
        """Return whether any state has been saved under `name`."""
        return self._get_state_path(name).exists() or self._get_run_state_path(name).exists()

    def has_current_outputs(self, name: str) -> bool:
        """Return whether the page and the CSV exist, and the last run could replace the CSV."""
        do_files_exist = self.get_page_path(name).exists() and self.get_csv_path(name).exists()
        return do_files_exist and not self.load_run_state(name).is_csv_stale

    def load_state(self, name: str, reset_if_corrupt: bool = False) -> StudyState:
        """Return the stored state, or an empty one for a new study.

        A corrupt file raises an error, unless morrow.toml defines the study or `reset_if_corrupt` is set.
        """
        require_valid_study_name(name)
        path = self._get_state_path(name)
        remedy = Message("Restore it, or give the study its symbols again: morrow run INPUT --study {name}", name=name)
        try:
            return deserialize_study_state(read_versioned_json(path, remedy), path)
        except FileNotFoundError:
            return StudyState(name)
        except CorruptFileError:
            if not reset_if_corrupt and name not in self.workspace.settings.studies:
                raise
            log.warning("%s is corrupt. The study keeps its models and its ledger rows, but no earlier options.", path)
            return StudyState(name)

    def load_all_states(self) -> StudyListing:
        """Load every study. A corrupt file does not hide the others."""
        listing = StudyListing([], {})
        for name in self.list_names():
            try:
                listing.states.append(self.load_state(name))
            except CorruptFileError as error:
                listing.errors[name] = error
        return listing

    def save_state(self, state: StudyState) -> None:
        """Replace the study's file atomically."""
        write_text_atomically(self._get_state_path(state.name), serialize_study_state(state))

    def load_run_state(self, name: str) -> RunState:
        """Return the state of the study's last daily run; an empty one if the file is missing or corrupt."""
        path = self._get_run_state_path(name)
        try:
            return deserialize_run_state(
                read_versioned_json(path, Message("The next run trains and writes it again.")), path
            )
        except FileNotFoundError:
            return RunState()
        except CorruptFileError as error:
            log.warning("%s", error)
            return RunState()

    def save_run_state(self, name: str, run_state: RunState) -> None:
        """Replace the study's run state, unless it is unchanged."""
        if run_state != self.load_run_state(name):
            write_text_atomically(self._get_run_state_path(name), serialize_run_state(run_state))

    def load_peer_state(self, key: str) -> StudyState | None:
        """Return a peer universe's state, or None if its file is missing or corrupt: ingestion can rebuild it."""
        path = self._get_peer_state_path(key)
        try:
            return deserialize_study_state(read_versioned_json(path), path)
        except (FileNotFoundError, CorruptFileError):
            return None

    def save_peer_state(self, key: str, state: StudyState) -> None:
        """Replace a peer universe's file atomically."""
        write_text_atomically(self._get_peer_state_path(key), serialize_study_state(state))

    def delete_study(self, name: str) -> None:
        """Delete the study's state, page and CSV. Its bars, ledger rows and models remain."""
        output_paths = [self.get_page_path(name), self.get_csv_path(name)]
        for path in *output_paths, self._get_run_state_path(name), self._get_state_path(name):
            path.unlink(missing_ok=True)

    def resolve_config(self, state: StudyState, overrides: Json | None = None) -> StudyConfig:
        """Merge `[defaults]`, earlier command lines, the study's table and `overrides`; later ones take precedence.

        A study that `each` created uses its parent's configuration.
        """
        if state.parent:
            state = self.load_state(state.parent)
        settings = self.workspace.settings
        values = {"peers": state.default_peers} | settings.defaults.model_dump(exclude_unset=True) | state.overrides
        if table := settings.studies.get(state.name):
            values |= table.model_dump(exclude_unset=True)
        return StudyConfig.parse(values | (overrides or {}), Message("the options"))

    def find_studies(self, name: str | None) -> StudyListing:
        """Return the study `name`, which may be any spelling of a symbol, or all studies if it is None."""
        names = self.list_names()
        root = self.workspace.root
        if name is None:
            if not names:
                raise InvalidInputError(
                    Message(
                        "{root} has no study yet. Start one with `morrow run 601857` or `morrow run FILE`.", root=root
                    )
                )
            listing = self.load_all_states()
            if not listing.states:
                raise next(iter(listing.errors.values()))
            return listing
        if name not in names:
            name = parse_mainland_symbol(name) or name
        if name not in names:
            listed_names = ", ".join(names[:_MAX_LISTED_NAMES]) or Message("none")
            raise InvalidInputError(
                Message(
                    "There is no study {name!r} in {root}. It has: {names}.", name=name, root=root, names=listed_names
                )
            )
        return StudyListing([self.load_state(name)], {})

    def find_forecasting_studies(self, name: str | None) -> StudyListing:
        """Like `find_studies`, but a study with `each`, which has no model, is replaced by its children."""
        states, errors = self.find_studies(name)
        if name and self._has_children(states[0]):
            states = self.list_children(states[0].name)
        return StudyListing([state for state in states if not self._has_children(state)], errors)

    def find_single_study(self, name: str | None) -> StudyState:
        """Return the one forecasting study that `name` identifies. None is allowed if there is exactly one."""
        states, errors = self.find_forecasting_studies(name)
        if len(states) != 1 or errors:
            listed_names = ", ".join(state.name for state in states[:_MAX_LISTED_NAMES])
            raise InvalidInputError(Message("Name one study with --study: {names}.", names=listed_names))
        return states[0]

    def list_children(self, name: str) -> list[StudyState]:
        """Return the studies that the `each` option of study `name` created."""
        return [state for state in self.load_all_states().states if state.parent == name]

    def _has_children(self, state: StudyState) -> bool:
        return not state.parent and self.resolve_config(state).each
