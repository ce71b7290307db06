"""Training on the `gpu` work pool: the flow that its workers run, and waiting for that flow."""

import itertools
import logging
import threading
import time
from contextlib import suppress
from typing import Any
from uuid import UUID

import httpx
from prefect import flow, get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.deployments import run_deployment
from prefect.exceptions import ObjectNotFound
from prefect.runtime import flow_run
from prefect.states import Crashed, State

from morrow.components.domain.errors import MorrowError
from morrow.components.domain.messages import Message
from morrow.components.training.jobs import FitJob
from morrow.components.training.remote_jobs import RemoteJobContext, run_remote_job

log = logging.getLogger(__name__)
CPU_POOL = "cpu"
GPU_POOL = "gpu"
_HEARTBEAT_LABEL = "morrow.beat"
_HEARTBEAT_SECONDS = 2.0
_POLL_SECONDS = 1.0


class WorkerLostError(MorrowError):
    """The job's process died, so the job can be retried."""


@flow(name="morrow-train", persist_result=False)
def run_pool_job(job: FitJob, remote: RemoteJobContext, attempt_id: str) -> None:
    """Run `job`, and update a label as a heartbeat. A killed worker reports no state, so only that detects it."""
    is_finished = threading.Event()
    flow_run_id = flow_run.id
    client = get_client(sync_client=True)

    def send_heartbeats() -> None:
        for count in itertools.count():
            with suppress(httpx.HTTPError):
                client.update_flow_run_labels(flow_run_id, {_HEARTBEAT_LABEL: count})
            if is_finished.wait(_HEARTBEAT_SECONDS):
                return

    threading.Thread(target=send_heartbeats, daemon=True).start()
    try:
        run_remote_job(job, remote, attempt_id)
    finally:
        is_finished.set()


def _has_online_worker(client: SyncPrefectClient) -> bool:
    return any(worker.status.value == "ONLINE" for worker in client.read_workers_for_work_pool(GPU_POOL))


def _wait_for_flow_run(flow_run_id: UUID, timeout_seconds: float) -> State:
    """Poll until the run is final. Mark it as crashed after `timeout_seconds` without a heartbeat."""
    last_activity_time = time.monotonic()
    last_status = None
    with get_client(sync_client=True) as client:
        while time.monotonic() - last_activity_time <= timeout_seconds:
            run = client.read_flow_run(flow_run_id)
            assert run.state
            if run.state.is_final():
                return run.state
            status = (run.state.type, (run.labels or {}).get(_HEARTBEAT_LABEL))
            is_queued = run.state.is_scheduled()
            # A run may wait behind other jobs for as long as the pool has a worker.
            if status != last_status or (is_queued and _has_online_worker(client)):
                last_activity_time = time.monotonic()
                last_status = status
            time.sleep(_POLL_SECONDS)
        crashed: State = Crashed(message=f"No heartbeat within worker_patience={timeout_seconds:g} s.")
        client.set_flow_run_state(flow_run_id, crashed, force=True)
    if is_queued:
        raise MorrowError(
            Message(
                "The {pool} pool has had no worker for {seconds:g} s. Start one: morrow worker --pool {pool}",
                pool=GPU_POOL,
                seconds=timeout_seconds,
            )
        )
    return crashed


def run_on_pool(job: FitJob, remote: RemoteJobContext, attempt_id: str, timeout_seconds: float) -> None:
    """Submit `job` to the `gpu` pool and wait for it. Raise `WorkerLostError` if its worker dies."""
    parameters = {
        "job": job.model_dump(mode="json"),
        "remote": remote.model_dump(mode="json"),
        "attempt_id": attempt_id,
    }
    try:
        run: Any = run_deployment(f"morrow-train/{GPU_POOL}", parameters=parameters, flow_run_name=job.title, timeout=0)
    except ObjectNotFound:
        message = Message("Prefect has no training deployment. Run `morrow deploy`, or set work_pools = false.")
        raise MorrowError(message) from None
    state = _wait_for_flow_run(run.id, timeout_seconds)
    if state.is_completed():
        return
    message = Message(
        "{job} ended as {state} on the {pool} pool: {reason}",
        job=job.title,
        state=state.name,
        pool=GPU_POOL,
        reason=state.message,
    )
    if state.is_crashed():
        log.warning("%s", message)
        raise WorkerLostError(message)
    raise MorrowError(message)
