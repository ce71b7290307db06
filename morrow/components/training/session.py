"""The parent MLflow run and the fit cache that the jobs of one command share."""

import json
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from morrow.components.domain.bars import get_symbols
from morrow.components.domain.data_quality import CheckResult
from morrow.components.domain.digest import compute_code_digest, compute_digest
from morrow.components.domain.errors import CorruptFileError, InvalidInputError
from morrow.components.domain.messages import Message
from morrow.components.features.validated_data import ValidatedData
from morrow.components.ingestion.loader import MarketDataLoader
from morrow.components.market.industries import IndustryClassification
from morrow.components.market.membership import UniverseMembership
from morrow.components.market.universe import Universe
from morrow.components.models.model import Model
from morrow.components.storage.bar_store import BarStore
from morrow.components.storage.context import CommandContext
from morrow.components.tracking.runs import DatasetLineage, Experiment, Run, RunTiming
from morrow.components.training import remote_jobs
from morrow.components.training.jobs import FitJob, JobOptions
from morrow.components.training.remote_jobs import RemoteJobContext
from morrow.components.training.training_data import TrainingData

_MAX_SYMBOLS_FOR_SOURCES = 20  # sampled to find where the stored bars came from


@dataclass(frozen=True)
class TrainingSession:
    """Where the jobs of one command run, are cached and are logged.

    Attributes:
        checks: The checks of the bars and of the features.
        run: The parent run in MLflow.
        remote: Set if networks train on Dask or on a work pool.
    """

    context: CommandContext
    data: ValidatedData
    training_data: TrainingData
    checks: list[CheckResult]
    command: str
    experiment: Experiment
    run: Run
    lineage: DatasetLineage
    job_options: JobOptions
    fit_cache_directory: Path
    remote: RemoteJobContext | None

    @cached_property
    def universe(self) -> Universe:
        """The members, industries and peers as they are known now, which are packaged with each model."""
        loader = MarketDataLoader(self.context)
        data = self.data
        peers = None
        if data.peer_config:
            membership = loader.load_membership(data.peer_config) or UniverseMembership.from_fixed_symbols(
                data.training_symbols
            )
            peers = membership.select_symbols(data.training_symbols)
        industries = IndustryClassification({})
        if "industry" in (data.config.neutral or ()):
            industries = loader.load_industries(data.config).select_symbols(
                [*data.panel.symbols, *data.training_symbols]
            )
        return Universe(loader.load_membership(data.config), industries, peers, data.panel.symbols if peers else [])

    def get_model_directory(self, job: FitJob) -> Path:
        """Return the job's directory in the fit cache. Its name hashes everything that determines the result."""
        job_fields = job.model_dump(exclude=set() if job.recipe.windows else {"test"})
        fingerprint = self.training_data.compute_fingerprint(job.last_date)
        return self.fit_cache_directory / compute_digest(
            fingerprint, job_fields, self.job_options.model_dump(), compute_code_digest()
        )

    def get_cache_record_path(self, job: FitJob) -> Path:
        """Return the path of Prefect's record that the job is complete."""
        return self.get_model_directory(job).with_suffix(".json")

    def invalidate_corrupt_fit(self, job: FitJob) -> None:
        """Delete the job's cache record if the record or the model cannot be read, so that the job runs again."""
        record_path = self.get_cache_record_path(job)
        try:
            json.loads(record_path.read_bytes())
            Model.load(self.get_model_directory(job))
        except (FileNotFoundError, ValueError, CorruptFileError):
            record_path.unlink(missing_ok=True)

    def open_child_run(self, name: str, run_type: str, timing: RunTiming | None) -> AbstractContextManager[Run]:
        """Open an MLflow run under the parent run. `run_type` becomes its `kind` tag."""
        return self.experiment.open_child_run(name, run_type, self.command, self.run.id, self.lineage, timing)


def _build_lineage(context: CommandContext, data: ValidatedData) -> DatasetLineage:
    panel = data.panel
    sources = sorted(panel.bars["source"].dropna().unique()) if "source" in panel.bars else []
    sources = sources or BarStore(context.workspace).list_sources(get_symbols(panel.bars)[:_MAX_SYMBOLS_FOR_SOURCES])
    first_date = str(panel.dates[0])
    last_date = str(panel.dates[-1])
    return DatasetLineage(
        data.name, data.fingerprints.all_bars, sources, panel.symbols, first_date, last_date, len(panel)
    )


@contextmanager
def open_training_session(
    context: CommandContext,
    data: ValidatedData,
    training_data: TrainingData,
    checks: list[CheckResult],
    device: str,
    command: str,
    title: str,
) -> Iterator[TrainingSession]:
    """Open a parent run named `title`, which is marked as failed if the block raises an error."""
    settings = context.settings
    experiment = Experiment(context.workspace, data.name)
    tracking_uri = experiment.client.tracking_uri
    if settings.work_pools and not tracking_uri.startswith("http"):
        raise InvalidInputError(
            Message("Work pools share bars and models through an MLflow server. Set MLFLOW_TRACKING_URI.")
        )
    # A daily run's fits are reused for a month, and fits on peers by other studies. The rest only survive a failure.
    keeps_fits = command == "run" or training_data.has_peers
    temporary_directory = context.workspace.get_path("cache/fits", f"{command} {data.name}", "")
    fit_cache_directory = training_data.cache.directory if keeps_fits else temporary_directory
    options = JobOptions(horizons=data.config.horizons, seed=data.config.seed, device=device)
    lineage = _build_lineage(context, data)
    with experiment.open_parent_run(title, command, lineage) as run:
        remote = None
        if settings.work_pools or settings.dask:
            remote = RemoteJobContext(
                tracking_uri=None if settings.work_pools else tracking_uri,
                run_id=run.id,
                task_spec=training_data.dataset.task_spec.to_json(),
                options=options,
            )
            remote_jobs.upload_bars(run, training_data.dataset)
        try:
            yield TrainingSession(
                context,
                data,
                training_data,
                checks,
                command,
                experiment,
                run,
                lineage,
                options,
                fit_cache_directory,
                remote,
            )
        finally:
            if remote:
                run.delete_artifacts(remote_jobs.ARTIFACT_DIRECTORY)
    if not keeps_fits:
        shutil.rmtree(fit_cache_directory, ignore_errors=True)
