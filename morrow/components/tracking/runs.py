"""A study's MLflow experiment: a parent run for each command, with a child run for each model."""

import json
import math
import re
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from mlflow.entities import Dataset, DatasetInput, InputTag, LoggedModelOutput, Metric, Param, RunTag, ViewType
from mlflow.models import Model as MlflowModel

from morrow.components.storage.workspace import Workspace, encode_file_name
from morrow.components.tracking import database, internals
from morrow.components.tracking.naming import OWNER_TAG, PARENT_RUN_TAG, resolve_registered_name
from morrow.components.tracking.packaging import ModelPackage, save_package
from morrow.components.tracking.ui_views import add_view_link

_MAX_LISTED_SYMBOLS = 300
# MLflow's limits.
_MAX_PARAMETER_LENGTH = 6000
_MAX_TAG_LENGTH = 8000
_MAX_SEARCH_RESULTS = 50_000
_INVALID_MODEL_NAME_CHARACTERS = re.compile(r"""[./:%"']""")

NamedValues = Mapping[str, Any]


@cache
def _get_morrow_version() -> str:
    return version("morrow")


def _to_milliseconds(seconds: float | None) -> int | None:
    return None if seconds is None else int(seconds * 1000)


def _format_values(values: NamedValues | None, max_length: int | None = None) -> dict[str, str]:
    """Convert the values to text of at most `max_length` characters, and omit those that are None."""
    return {name: str(value)[:max_length] for name, value in (values or {}).items() if value is not None}


def fetch_all_pages(search: Callable[..., Any]) -> list[Any]:
    """Call a paginated MLflow `search` with each `page_token`, and return all results."""
    results = []
    page_token = None
    while True:
        page = search(page_token=page_token)
        results += page
        page_token = page.token
        if not page_token:
            return results


def _search_runs(client: Any, run_filter: str, experiment_ids: list[str]) -> list[Any]:
    """Return the matching runs that are not deleted, newest first."""
    return fetch_all_pages(partial(client.search_runs, experiment_ids, run_filter, ViewType.ACTIVE_ONLY))


def close_abandoned_runs(workspace: Workspace, client: Any) -> list[str]:
    """Mark the workspace's unfinished runs as killed, and return the names of the parent runs among them.

    The caller must hold the workspace's write lock, because a run that is still in progress would be closed too.
    """
    if database.get_embedded_database_path(workspace):
        owner_filter = "tags.workspace != ''"
    else:
        owner_filter = f"tags.workspace = '{workspace.identity}'"
    experiments = client.search_experiments(max_results=_MAX_SEARCH_RESULTS)
    experiment_ids = [experiment.experiment_id for experiment in experiments]
    runs = _search_runs(client, f"attributes.status = 'RUNNING' AND {owner_filter}", experiment_ids)
    for run in runs:
        client.set_terminated(run.info.run_id, "KILLED")
    return [run.info.run_name for run in runs if PARENT_RUN_TAG not in run.data.tags]


@dataclass(frozen=True)
class DatasetLineage:
    """Identifies the bars that a run was trained on. `digest` is their fingerprint."""

    name: str
    digest: str
    sources: list[str]
    symbols: list[str]
    first_date: str
    last_date: str
    row_count: int

    def to_dataset_input(self) -> DatasetInput:
        """Return the lineage as an input of an MLflow run."""
        profile = {
            "num_rows": self.row_count,
            "first": self.first_date,
            "last": self.last_date,
            "symbol_count": len(self.symbols),
            "symbols": self.symbols[:_MAX_LISTED_SYMBOLS],
        }
        source = json.dumps({"uri": ", ".join(self.sources)}, ensure_ascii=False)
        dataset = Dataset(self.name, self.digest, "local", source, profile=json.dumps(profile, ensure_ascii=False))
        return DatasetInput(dataset, [InputTag("mlflow.data.context", "training")])


@dataclass(frozen=True)
class RunTiming:
    """When a model was trained, in Unix seconds, and for how long. `is_cached` if an earlier command trained it."""

    start_time: float
    duration_seconds: float
    is_cached: bool = False


class Run:
    """Logs to one existing MLflow run. With `lineage`, a logged model's metrics are linked to the dataset."""

    def __init__(self, client: Any, run_id: str, lineage: DatasetLineage | None = None) -> None:
        self.client = client
        self.id = run_id
        self._lineage = lineage

    def log(
        self,
        params: NamedValues | None = None,
        metrics: NamedValues | None = None,
        tags: NamedValues | None = None,
        model_id: str | None = None,
        step: int = 0,
        timestamp: float | None = None,
    ) -> None:
        """Log one batch. Values that are None are omitted, as are metrics that are text or not finite.

        A metric is a number, which is logged at `step`, or a list with a number for each epoch. The metrics belong to
        the logged model `model_id`, if given, and `timestamp` is in Unix seconds, by default the current time.
        """
        self.client.log_batch(
            self.id,
            self._build_metrics(metrics or {}, model_id, step, timestamp or time.time()),
            [Param(name, text) for name, text in _format_values(params, _MAX_PARAMETER_LENGTH).items()],
            [RunTag(name, text) for name, text in _format_values(tags, _MAX_TAG_LENGTH).items()],
        )

    def _build_metrics(self, metrics: NamedValues, model_id: str | None, step: int, timestamp: float) -> list[Metric]:
        links = {"model_id": model_id}
        if model_id and self._lineage:
            links |= {"dataset_name": self._lineage.name, "dataset_digest": self._lineage.digest}
        entities = []
        for name, values in metrics.items():
            values_by_step = dict(enumerate(values, 1)) if isinstance(values, list) else {step: values}
            for value_step, value in values_by_step.items():
                if not isinstance(value, str | None) and math.isfinite(value):
                    entities.append(Metric(name, float(value), _to_milliseconds(timestamp), value_step, **links))
        return entities

    def log_model(self, package: ModelPackage, name: str, params: NamedValues) -> str:
        """Upload `package` as an output of the run, and return the logged model's id."""
        experiment_id = self.client.get_run(self.id).info.experiment_id
        valid_name = _INVALID_MODEL_NAME_CHARACTERS.sub("_", name)
        logged_model = self.client.create_logged_model(
            experiment_id, valid_name, self.id, params=_format_values(params)
        )
        model_id = logged_model.model_id
        mlflow_model = MlflowModel(logged_model.artifact_location, self.id, model_id=model_id)
        with tempfile.TemporaryDirectory() as temporary_directory:
            model_directory = save_package(package, Path(temporary_directory), mlflow_model)
            self.client.log_model_artifacts(model_id, str(model_directory))
        self.client.finalize_logged_model(model_id, "READY")
        self.client.log_outputs(self.id, [LoggedModelOutput(model_id, 0)])
        return model_id

    def delete_artifacts(self, path: str) -> None:
        """Delete the file or directory `path` from the run's artifacts."""
        internals.delete_artifacts(self.client.get_run(self.id).info.artifact_uri, self.client.tracking_uri, path)


class Experiment:
    """The study's experiment. The constructor creates it, or restores it if it was deleted."""

    def __init__(self, workspace: Workspace, study: str) -> None:
        self.client = database.open_client(workspace)
        self._workspace_identity = workspace.identity
        self.id = self._ensure_experiment(workspace, resolve_registered_name(workspace, study))

    def _ensure_experiment(self, workspace: Workspace, name: str) -> str:
        """Return the id of an active experiment called `name` that has an owner tag."""
        experiment = self.client.get_experiment_by_name(name)
        if experiment is None:
            is_remote = self.client.tracking_uri.startswith("http")
            artifact_location = None if is_remote else (workspace.root / "artifacts" / encode_file_name(name)).as_uri()
            tags = {"mlflow.experimentKind": "custom_model_development", OWNER_TAG: self._workspace_identity}
            return self.client.create_experiment(name, artifact_location, tags)
        if experiment.lifecycle_stage == "deleted":
            self.client.restore_experiment(experiment.experiment_id)
        if OWNER_TAG not in experiment.tags:
            self.client.set_experiment_tag(experiment.experiment_id, OWNER_TAG, self._workspace_identity)
        return experiment.experiment_id

    def _create_run(self, name: str, tags: NamedValues, start_time: float | None = None) -> str:
        all_tags = {
            "workspace": self._workspace_identity,
            "morrow.version": _get_morrow_version(),
            "mlflow.source.name": "morrow",
            **tags,
        }
        return self.client.create_run(self.id, _to_milliseconds(start_time), all_tags, name).info.run_id

    @contextmanager
    def _open_run(self, run_id: str, lineage: DatasetLineage, end_time: float | None = None) -> Iterator[Run]:
        """Yield the run, and then terminate it as finished, failed or killed."""
        run = Run(self.client, run_id, lineage)
        try:
            self.client.log_inputs(run_id, [lineage.to_dataset_input()])
            yield run
        except BaseException as error:
            with suppress(Exception):  # if the disk is full, the next command closes the run
                run.log(tags={"error": error})
                self.client.set_terminated(run_id, "FAILED" if isinstance(error, Exception) else "KILLED")
            raise
        self.client.set_terminated(run_id, end_time=_to_milliseconds(end_time))

    @contextmanager
    def open_parent_run(self, name: str, command: str, lineage: DatasetLineage) -> Iterator[Run]:
        """Create and yield the run of one invocation of `command`."""
        run_id = self._create_run(name, {"kind": command, "command": command})
        with self._open_run(run_id, lineage) as run:
            add_view_link(self.client, self.id, command)
            yield run

    @contextmanager
    def open_child_run(
        self, name: str, run_type: str, command: str, parent_id: str, lineage: DatasetLineage, timing: RunTiming | None
    ) -> Iterator[Run]:
        """Create and yield the run of one model or trial.

        It is logged after training, so its start and end are set from `timing`, unless the fit was cached.
        """
        start_time = None
        end_time = None
        if timing and not timing.is_cached:
            start_time = timing.start_time
            end_time = timing.start_time + timing.duration_seconds
        run_id = self._create_run(name, {"kind": run_type, "command": command, PARENT_RUN_TAG: parent_id}, start_time)
        with self._open_run(run_id, lineage, end_time) as run:
            if timing:
                run.log(metrics={"training_seconds": timing.duration_seconds}, tags={"reused": timing.is_cached})
            yield run

    def ensure_live_run(self) -> Run:
        """Return the study's single run for live metrics, which have a step for each day. Create it if necessary."""
        existing_runs = self.client.search_runs([self.id], "tags.kind = 'live'", max_results=1)
        if existing_runs:
            return Run(self.client, existing_runs[0].info.run_id)
        run_id = self._create_run("live record", {"kind": "live"})
        self.client.set_terminated(run_id)
        return Run(self.client, run_id)

    def find_expired_run_groups(self, keep_count: int, protected_run_ids: set[str]) -> list[list[str]]:
        """Return, for each daily run but the newest `keep_count`, its children's ids followed by its own.

        A group that contains a protected run is omitted.
        """
        groups = []
        for parent_run in _search_runs(self.client, "tags.kind = 'run'", [self.id])[keep_count:]:
            child_filter = f"tags.`{PARENT_RUN_TAG}` = '{parent_run.info.run_id}'"
            child_runs = _search_runs(self.client, child_filter, [self.id])
            groups.append([run.info.run_id for run in (*child_runs, parent_run)])
        return [run_ids for run_ids in groups if protected_run_ids.isdisjoint(run_ids)]

    def delete_run(self, run_id: str) -> None:
        """Delete the run's artifacts and logged models, and mark the run as deleted. `mlflow gc` removes its rows."""
        run = self.client.get_run(run_id)
        locations = [run.info.artifact_uri]
        for output in run.outputs.model_outputs:
            locations.append(self.client.get_logged_model(output.model_id).artifact_location)
            self.client.delete_logged_model(output.model_id)
        for location in locations:
            internals.delete_artifacts(location, self.client.tracking_uri)
        self.client.delete_run(run_id)
