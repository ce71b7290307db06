"""Training on a Dask cluster."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from prefect import task
from prefect.cache_policies import NO_CACHE
from prefect.context import TaskRunContext

from morrow.components.domain.bars import Json
from morrow.components.domain.errors import InvalidInputError, MorrowError
from morrow.components.domain.machine import get_core_count
from morrow.components.domain.messages import Message
from morrow.components.domain.settings import Settings
from morrow.components.training.jobs import FitJob
from morrow.components.training.remote_jobs import RemoteJobContext, run_remote_job

_dask_task = task(name="train on Dask", cache_policy=NO_CACHE, persist_result=False)(run_remote_job)
# Dask's HTTP routes accept requests from any origin, and morrow needs none of them.
_DASK_CONFIG: Json = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "logging.distributed": "critical",
}


@dataclass(frozen=True)
class DaskCluster:
    """An open `DaskTaskRunner`, and the total number of its workers' threads."""

    task_runner: Any
    thread_count: int

    def run_job(self, job: FitJob, remote: RemoteJobContext, attempt_id: str) -> None:
        """Run `job` on a worker and wait for it. It must be called from a task."""
        caller_context = TaskRunContext.get()
        assert caller_context
        # Prefect sends the calling task's parameters to the worker. They hold the dataset, and cannot be pickled.
        with caller_context.model_copy(update={"parameters": {}}):
            future = self.task_runner.submit(_dask_task, {"job": job, "remote": remote, "attempt_id": attempt_id})
        future.result()


def _create_task_runner(address: str) -> Any:
    try:
        from prefect_dask import DaskTaskRunner
    except ImportError:
        message = Message('The `dask` setting needs an extra. In morrow\'s directory, run: pip install ".[dask]"')
        raise InvalidInputError(message) from None
    if not address.startswith("local"):
        return DaskTaskRunner(address=address)
    cluster_options = {
        "n_workers": int(address.partition(":")[2] or get_core_count()),
        "threads_per_worker": 1,
        "memory_limit": 0,
        "silence_logs": logging.CRITICAL,
        # By default the dashboard listens on every interface.
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    }
    return DaskTaskRunner(cluster_kwargs=cluster_options)


@contextmanager
def open_cluster(settings: Settings) -> Iterator[DaskCluster]:
    """Start or connect to the cluster of the `dask` setting: `local`, `local:N` or a scheduler's address."""
    address = str(settings.dask)
    task_runner = _create_task_runner(address)
    import dask

    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    with dask.config.set(_DASK_CONFIG), task_runner:
        try:
            task_runner.client.wait_for_workers(1, timeout=settings.worker_patience)
        except (OSError, TimeoutError) as error:
            message = Message(
                "No worker of the Dask cluster at {address} responds ({error}).", address=address, error=error
            )
            raise MorrowError(message) from None
        yield DaskCluster(task_runner, sum(task_runner.client.nthreads().values()))
