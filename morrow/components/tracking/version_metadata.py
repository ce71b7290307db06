"""Metadata for versions that were registered outside morrow. MLflow's UI creates a version without any tags."""

import json
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from morrow.components.domain.bars import Json
from morrow.components.domain.errors import CorruptFileError, InvalidInputError
from morrow.components.evaluation.results import ModelMetrics, RankingVerdict
from morrow.components.models.model import ENSEMBLE, Model
from morrow.components.tracking import database, internals
from morrow.components.tracking.naming import (
    EVALUATION_REPORT_FILE_NAME,
    MODEL_DIRECTORY_NAME,
    PARENT_RUN_TAG,
    PEERS_PREFIX,
)
from morrow.components.tracking.reasons import ReasonCode, format_reason

if TYPE_CHECKING:
    from morrow.components.tracking.registry_state import ModelVersion

_REQUIRED_TAGS = frozenset({"model", "recipe", "target", "trained_through", "verdict"})


def get_model_tags(model: Model) -> dict[str, str]:
    """Return the version tags that depend only on `model`."""
    return {
        "model": model.name,
        "recipe": model.recipe,
        "target": model.task_spec.target,
        "trained_through": model.trained_through,
    }


def fill_missing_metadata(version: "ModelVersion", registered_name: str) -> "ModelVersion":
    """Return `version` with all required tags. Missing metadata is derived from its files and source run, and stored.

    The writes are idempotent, so they need no workspace lock. Raises `InvalidInputError` for a model that morrow did
    not train.
    """
    if version.location.startswith("runs:/"):
        version = version._replace(location=_resolve_run_uri(version))
    if version.tags.keys() >= _REQUIRED_TAGS:
        return version
    try:
        model = version.read_model()
    except CorruptFileError:
        reason = format_reason(ReasonCode.UNREADABLE_MODEL, number=version.number, location=version.location)
        raise InvalidInputError(reason) from None
    client = database.create_mlflow_client(version.tracking_uri)
    report = version.read_evaluation_report() or _store_evaluation_report(client, version)
    tags = _derive_tags(version, model, report)
    for key, value in tags.items():
        client.set_model_version_tag(registered_name, version.number, key, value)
    return version._replace(tags=version.tags | tags)


def _get_ranker_name(model: Model) -> str | None:
    if model.blend_weights or len(model.rank_estimators) > 1:
        return ENSEMBLE
    return next(iter(model.rank_estimators), None)


def _derive_tags(version: "ModelVersion", model: Model, report: Json) -> dict[str, str]:
    """Return the tags that morrow's own registration would have set, from the model and its evaluation `report`."""
    test_metrics = [ModelMetrics.from_json(row) for row in report["scores"]]
    peer_metrics = [ModelMetrics.from_json(row) for row in report.get("on_peers", [])]
    verdict = next((metrics.errors.verdict for metrics in test_metrics if metrics.model == model.name), None)
    if verdict is None:
        raise _build_missing_metrics_error(version)
    tags = {}
    ranker = _get_ranker_name(model)
    if ranker and (
        RankingVerdict.from_metrics(test_metrics, ranker) or RankingVerdict.from_metrics(peer_metrics, ranker)
    ):
        tags["score_from"] = ranker
    if model.task_spec.peer_group:
        tags["peers"] = model.task_spec.peer_group
    # The required tags come last, so that interrupted writes are repeated by the next call.
    return tags | get_model_tags(model) | {"verdict": verdict}


def _build_missing_metrics_error(version: "ModelVersion") -> InvalidInputError:
    return InvalidInputError(format_reason(ReasonCode.MISSING_METRICS, number=version.number))


def _store_evaluation_report(client: Any, version: "ModelVersion") -> Json:
    """Store the test metrics of the source run and its sibling runs beside the model, and return them."""
    runs = _find_candidate_runs(client, version)
    report = {
        "scores": _read_model_metrics(runs, ""),
        "on_peers": _read_model_metrics(runs, PEERS_PREFIX),
        "drift": [],
        "sections": [],
    }
    with tempfile.TemporaryDirectory() as temporary_directory:
        path = Path(temporary_directory, EVALUATION_REPORT_FILE_NAME)
        path.write_text(json.dumps(report))
        internals.upload_artifact(version.location, version.tracking_uri, path, f"data/{MODEL_DIRECTORY_NAME}")
    return report


def _resolve_run_uri(version: "ModelVersion") -> str:
    """Return where the files of `runs:/RUN_ID/NAME` are: in the run's logged model NAME, or in its own artifacts."""
    client = database.create_mlflow_client(version.tracking_uri)
    run_id, _, name = version.location.removeprefix("runs:/").partition("/")
    run = _get_run(client, run_id, version)
    models = (client.get_logged_model(output.model_id) for output in run.outputs.model_outputs)
    return next((model.artifact_location for model in models if model.name == name), f"{run.info.artifact_uri}/{name}")


def _get_run(client: Any, run_id: str | None, version: "ModelVersion") -> Any:
    from mlflow.exceptions import MlflowException

    if not run_id:
        raise _build_missing_metrics_error(version)
    try:
        return client.get_run(run_id)
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        raise _build_missing_metrics_error(version) from None


def _find_candidate_runs(client: Any, version: "ModelVersion") -> list[Any]:
    """Return the source run of `version`, followed by the other children of its parent run."""
    source_run = _get_run(client, version.run_id, version)
    run_filter = f"tags.`{PARENT_RUN_TAG}` = '{source_run.data.tags.get(PARENT_RUN_TAG)}'"
    children = client.search_runs([source_run.info.experiment_id], run_filter)
    return [source_run, *(run for run in children if run.info.run_id != version.run_id)]


def _read_model_metrics(runs: list[Any], prefix: str) -> list[Json]:
    """Return serialized `ModelMetrics` for each run with a verdict, from its metrics and tags named with `prefix`."""
    rows = []
    for run in runs:
        logged_values = run.data.metrics | run.data.tags
        values = {key.removeprefix(prefix): value for key, value in logged_values.items() if key.startswith(prefix)}
        if "verdict" not in values:
            continue
        values |= {key: int(values.get(key, 0)) for key in ("rows", "days")}
        values |= {"model": run.data.tags["model"], "run_id": run.info.run_id}
        rows.append(ModelMetrics.from_json({"rank_verdict": None} | values).to_json())
    return rows
