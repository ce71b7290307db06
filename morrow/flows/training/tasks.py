"""Fits and refits as mapped, cached tasks. After a late failure, a repeated command finds them complete."""

import itertools
import time
import uuid
from typing import Any

from prefect import task, unmapped
from prefect.cache_policies import NO_CACHE
from prefect.utilities.annotations import opaque

from morrow.components.domain.errors import InvalidInputError
from morrow.components.storage.source_approval import require_approved_source
from morrow.components.tracking.model_loading import load_approved_model
from morrow.components.training import remote_jobs
from morrow.components.training.jobs import FitFailure, FitJob, FitOutcome, FitResult, FitTiming, run_job
from morrow.components.training.session import TrainingSession
from morrow.flows.runtime import get_flow_context
from morrow.flows.training.pools import WorkerLostError, run_on_pool


def _get_cache_key(context: Any, parameters: Any) -> str:
    return parameters["session"].get_cache_record_path(parameters["job"]).name


def _is_worker_lost(task: Any, task_run: Any, state: Any) -> bool:
    return isinstance(state.data, WorkerLostError)


def _run_locally(job: FitJob, session: TrainingSession, upstream: Any = None) -> FitResult:
    dataset = session.training_data.dataset
    report_progress = get_flow_context().report_progress
    return run_job(job, dataset, session.job_options, session.get_model_directory(job), report_progress)


# A model that cannot be stored without pickle is returned in memory, so it cannot be cached.
_fit_in_memory = task(name="train", task_run_name="{job.title}", cache_policy=NO_CACHE, persist_result=False)(
    _run_locally
)


@task(
    name="train",
    task_run_name="{job.title}",
    cache_key_fn=_get_cache_key,
    result_serializer="json",
    retries=2,
    retry_condition_fn=_is_worker_lost,
)
def _fit_to_disk(job: FitJob, session: TrainingSession, upstream: Any = None) -> FitTiming:
    """Save the model to the job's directory. `upstream` only adds edges to the run's graph."""
    if session.remote is None or not job.recipe.is_network or job.recipe.windows:
        return _run_locally(job, session).timing
    attempt_id = uuid.uuid4().hex
    if cluster := get_flow_context().cluster:
        cluster.run_job(job, session.remote, attempt_id)
    else:
        run_on_pool(job, session.remote, attempt_id, session.context.settings.worker_patience)
    return remote_jobs.download_result(session.run, attempt_id, session.get_model_directory(job))


def _to_outcome(job: FitJob, task_result: Any, session: TrainingSession, submit_time: float) -> FitOutcome:
    """Load a stored model. An error becomes a failure of the job, unless it must stop the command."""
    if isinstance(task_result, FitResult):
        return task_result
    if isinstance(task_result, FitTiming):
        directory = session.get_model_directory(job)
        is_cached = task_result.start_time < submit_time
        return FitResult(job.name, load_approved_model(directory), directory.name, task_result, is_cached)
    if isinstance(task_result, InvalidInputError | OSError) or not isinstance(task_result, Exception):
        raise task_result
    return FitFailure(job.name, job.recipe.is_network, str(task_result) or type(task_result).__name__)


def fit_models(session: TrainingSession, jobs: list[FitJob], upstream: object = None) -> list[FitOutcome]:
    """Run the network jobs concurrently. Meanwhile the baselines, which are fast but need memory, run one by one.

    `upstream` is the result of the stage that created the jobs, for the run's graph.
    """
    for job in jobs:
        require_approved_source(job.recipe)
        session.invalidate_corrupt_fit(job)
    cached_task: Any = _fit_to_disk.with_options(result_storage=session.fit_cache_directory)
    shared_arguments = [opaque(session), (opaque(session.training_data), opaque(upstream))]
    submit_time = time.time()
    network_jobs = [job for job in jobs if job.recipe.is_network]
    network_futures = iter(cached_task.map(network_jobs, *map(unmapped, shared_arguments)))
    pending_results = []
    for job in jobs:
        if job.recipe.is_network:
            pending_results.append(next(network_futures))
        else:
            baseline_task = cached_task if job.is_storable else _fit_in_memory
            pending_results.append(baseline_task(job, *shared_arguments, return_state=True))
    task_results = [pending.result(raise_on_failure=False) for pending in pending_results]
    return [_to_outcome(job, task_result, session, submit_time) for job, task_result in zip(jobs, task_results)]


def fit_model_groups(session: TrainingSession, job_groups: list[list[FitJob]]) -> list[list[FitOutcome]]:
    """Run all groups together, so that no group waits for the slowest job of the previous one."""
    outcomes = iter(fit_models(session, list(itertools.chain.from_iterable(job_groups))))
    return [list(itertools.islice(outcomes, len(jobs))) for jobs in job_groups]
