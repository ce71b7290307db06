"""Running a job on a worker that shares no disk with the caller. Bars and models travel as MLflow artifacts."""

import json
import os
import shutil
import tempfile
import warnings
from functools import lru_cache
from pathlib import Path

import pandas as pd

from morrow.components.domain.bars import Json, sort_bars
from morrow.components.domain.settings import FrozenModel
from morrow.components.features.dataset import Dataset
from morrow.components.features.panel import Panel
from morrow.components.features.task_spec import TaskSpec
from morrow.components.tracking.database import create_mlflow_client
from morrow.components.tracking.runs import Run
from morrow.components.training.jobs import FitJob, FitTiming, JobOptions, run_job

ARTIFACT_DIRECTORY = "exchange"  # in the caller's run, until that run ends
_BARS_FILE = "bars.parquet"
_TIMING_FILE = "timing.json"


class RemoteJobContext(FrozenModel):
    """What a worker needs besides the job.

    Attributes:
        tracking_uri: None on a work pool, where each worker has its own address for the MLflow server.
        run_id: The caller's MLflow run.
        task_spec: The serialized task specification of the dataset.
    """

    tracking_uri: str | None
    run_id: str
    task_spec: Json
    options: JobOptions


def upload_bars(run: Run, dataset: Dataset) -> None:
    """Log the bars of `dataset` as an artifact of `run`."""
    with tempfile.TemporaryDirectory() as directory:
        dataset.panel.bars.to_parquet(Path(directory, _BARS_FILE))
        run.client.log_artifacts(run.id, directory, ARTIFACT_DIRECTORY)


@lru_cache(maxsize=1)
def _download_dataset(tracking_uri: str, run_id: str, task_spec_json: str) -> Dataset:
    with tempfile.TemporaryDirectory() as directory:
        path = create_mlflow_client(tracking_uri).download_artifacts(
            run_id, f"{ARTIFACT_DIRECTORY}/{_BARS_FILE}", directory
        )
        bars = pd.read_parquet(path)
    return Dataset(Panel(sort_bars(bars)), TaskSpec.from_json(json.loads(task_spec_json)))


def run_remote_job(job: FitJob, remote: RemoteJobContext, attempt_id: str) -> None:
    """Run `job` on a worker. The result is uploaded under `attempt_id`, so that a late attempt overwrites nothing."""
    tracking_uri = remote.tracking_uri or os.environ["MLFLOW_TRACKING_URI"]
    dataset = _download_dataset(tracking_uri, remote.run_id, json.dumps(remote.task_spec))
    with warnings.catch_warnings(action="ignore"), tempfile.TemporaryDirectory() as directory:
        result = run_job(job, dataset, remote.options, Path(directory))
        Path(directory, _TIMING_FILE).write_text(result.timing.model_dump_json(), "utf-8")
        create_mlflow_client(tracking_uri).log_artifacts(remote.run_id, directory, f"{ARTIFACT_DIRECTORY}/{attempt_id}")


def download_result(run: Run, attempt_id: str, model_directory: Path) -> FitTiming:
    """Copy the model that a worker uploaded to `model_directory`."""
    with tempfile.TemporaryDirectory() as directory:
        downloaded = run.client.download_artifacts(run.id, f"{ARTIFACT_DIRECTORY}/{attempt_id}", directory)
        shutil.copytree(downloaded, model_directory, dirs_exist_ok=True)
    return FitTiming.model_validate_json((model_directory / _TIMING_FILE).read_bytes())
