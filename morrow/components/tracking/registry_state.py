"""Reads the registry. An embedded one is read directly from SQLite: importing MLflow takes longer than a forecast."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlparse
from urllib.request import url2pathname

from morrow.components.domain.bars import Json
from morrow.components.domain.errors import CorruptFileError, InvalidInputError
from morrow.components.models.model import Model
from morrow.components.storage.workspace import Workspace
from morrow.components.tracking import database, internals
from morrow.components.tracking.model_loading import load_approved_model
from morrow.components.tracking.naming import EVALUATION_REPORT_FILE_NAME, MODEL_DIRECTORY_NAME, resolve_registered_name
from morrow.components.tracking.reasons import ReasonCode, format_reason, parse_reason
from morrow.components.tracking.version_metadata import fill_missing_metadata

CHAMPION = "champion"
CHALLENGER = "challenger"
PREVIOUS = "previous"

# Tags of the registered model.
PIN_REASON_TAG = "pinned"  # empty if promotion is automatic
EXPECTED_CHAMPION_TAG = "champion_set_to"  # version numbers, separated by a space
NO_VERSION = 0  # in that tag, if the alias is not set; MLflow's version numbers start at 1


@dataclass(frozen=True)
class DeployedModel:
    """What the promotion policy knows of the version that has an alias. It is the same for every refit."""

    name: str
    recipe: str  # for an ensemble, the recipes of its estimators joined by +
    target: str
    ranker: str | None = None
    shadow_test: str | None = None
    peer_group: str | None = None


class ModelVersion(NamedTuple):
    """A version of a study's registered model. `location` is the URI of its files."""

    number: int
    tags: dict[str, str]
    run_id: str
    location: str
    tracking_uri: str

    @classmethod
    def from_mlflow(cls, mlflow_version: Any, client: Any) -> "ModelVersion":
        """Convert MLflow's own model version entity."""
        location = client.get_model_version_download_uri(mlflow_version.name, mlflow_version.version)
        tags = dict(mlflow_version.tags)
        return cls(int(mlflow_version.version), tags, mlflow_version.run_id, location, client.tracking_uri)

    @property
    def model(self) -> str:
        """The name of the model that forecasts prices."""
        return self.tags["model"]

    @property
    def target(self) -> str:
        """The price column that is forecast."""
        return self.tags["target"]

    @property
    def trained_through(self) -> str:
        """The last training date, as YYYY-MM-DD."""
        return self.tags["trained_through"]

    @property
    def ranker(self) -> str | None:
        """The name of the model that computes the ranking score, if there is one."""
        return self.tags.get("score_from")

    @property
    def shadow_test(self) -> str | None:
        """The name of the shadow test, if the version was registered as a challenger."""
        return self.tags.get("trial")

    @property
    def peer_group(self) -> str | None:
        """The peer group that the model was trained on, if any."""
        return self.tags.get("peers")

    @property
    def deployed_model(self) -> DeployedModel:
        """The version as an input of the promotion policy."""
        return DeployedModel(
            self.model, self.tags["recipe"], self.target, self.ranker, self.shadow_test, self.peer_group
        )

    def to_summary_json(self) -> Json:
        """Return the version as the commands' JSON shows it."""
        tags = {name: self.tags.get(name) for name in ("verdict", "recipe", "score_from", "trained_through")}
        return {"model": self.model, "version": self.number, **tags}

    @contextmanager
    def _open_model_directory(self) -> Iterator[Path]:
        """Yield a local directory with the model's files. Remote files are downloaded to a temporary one."""
        if self.location.startswith("file:"):
            yield Path(url2pathname(urlparse(self.location).path), "data", MODEL_DIRECTORY_NAME)
            return
        from mlflow import artifacts

        uri = f"{self.location}/data/{MODEL_DIRECTORY_NAME}"
        with tempfile.TemporaryDirectory() as directory:
            if artifacts.list_artifacts(uri, tracking_uri=self.tracking_uri):
                yield Path(artifacts.download_artifacts(uri, dst_path=directory, tracking_uri=self.tracking_uri))
            else:
                yield Path(directory)  # empty, so that the caller reports the missing files

    def load(self) -> Model:
        """Load the model for forecasting, after checking that its custom source code is approved."""
        with self._open_model_directory() as model_directory:
            return load_approved_model(model_directory)

    def read_model(self) -> Model:
        """Return the model for its metadata only. To forecast with it, use `load`."""
        with self._open_model_directory() as model_directory:
            return Model.load(model_directory)

    def read_evaluation_report(self) -> Json | None:
        """Return the serialized evaluation report, or None if it is missing or corrupt: forecasts do not need it."""
        with self._open_model_directory() as model_directory:
            try:
                return json.loads((model_directory / EVALUATION_REPORT_FILE_NAME).read_text("utf-8"))
            except (FileNotFoundError, ValueError):
                return None

    def find_load_error(self) -> str | None:
        """Load the model, and return the error message if its files are missing or corrupt."""
        try:
            self.load()
        except CorruptFileError as error:
            return str(error)
        return None


class RegistryState(NamedTuple):
    """The current aliases and tags of a study's registered model."""

    aliases: dict[str, ModelVersion]
    tags: dict[str, str]
    alias_errors: dict[str, str]  # for each alias that is omitted from `aliases`, why morrow cannot use its version

    @property
    def champion(self) -> ModelVersion | None:
        """The version whose forecasts are published."""
        return self.aliases.get(CHAMPION)

    @property
    def challenger(self) -> ModelVersion | None:
        """The version that is in a shadow test against the champion."""
        return self.aliases.get(CHALLENGER)

    @property
    def expected_champion_numbers(self) -> list[int]:
        """The version that morrow last set as the champion. During a change, the outgoing version precedes it."""
        return [int(number) for number in self.tags.get(EXPECTED_CHAMPION_TAG, "").split()] or [NO_VERSION]

    @property
    def is_alias_changed_externally(self) -> bool:
        """Whether the champion alias was set, moved or removed in MLflow, and morrow has not recorded it yet."""
        champion_number = self.champion.number if self.champion else NO_VERSION
        return CHAMPION in self.alias_errors or champion_number not in self.expected_champion_numbers

    @property
    def pin_reason(self) -> str | None:
        """Why a user pinned the champion, or None if promotion is automatic."""
        if self.champion is None:
            return None
        if self.is_alias_changed_externally:
            return format_reason(ReasonCode.MOVED_IN_MLFLOW)
        stored_reason = self.tags.get(PIN_REASON_TAG)
        return parse_reason(stored_reason).message if stored_reason else None


def load_registry_state(workspace: Workspace, study: str) -> RegistryState:
    """Read the state of the study's registered model. It is empty if no version has been registered."""
    tracking_uri = database.get_tracking_uri(workspace)
    database_path = database.get_embedded_database_path(workspace)
    if database_path is None:
        return _fetch_registry_state(tracking_uri, resolve_registered_name(workspace, study))
    if not database_path.exists():
        return RegistryState({}, {}, {})
    database.update_artifact_paths(workspace)
    record = internals.read_registered_model(database_path, study)
    versions = {alias: ModelVersion(*version, tracking_uri) for alias, version in record.versions_by_alias.items()}
    return _build_registry_state(study, versions, record.tags)


def _build_registry_state(
    registered_name: str, versions: dict[str, ModelVersion], tags: dict[str, str]
) -> RegistryState:
    usable_versions = {}
    alias_errors = {}
    for alias, version in versions.items():
        try:
            usable_versions[alias] = fill_missing_metadata(version, registered_name)
        except InvalidInputError as error:
            alias_errors[alias] = str(error)
    return RegistryState(usable_versions, tags, alias_errors)


def _fetch_registry_state(tracking_uri: str, registered_name: str) -> RegistryState:
    from mlflow.exceptions import MlflowException

    client = database.create_mlflow_client(tracking_uri)
    try:
        registered_model = client.get_registered_model(registered_name)
    except MlflowException as error:
        if error.error_code == "RESOURCE_DOES_NOT_EXIST":
            return RegistryState({}, {}, {})
        raise
    versions = {
        alias: ModelVersion.from_mlflow(client.get_model_version(registered_name, number), client)
        for alias, number in registered_model.aliases.items()
    }
    return _build_registry_state(registered_name, versions, dict(registered_model.tags))
