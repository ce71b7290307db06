"""Connecting a command's flow to a Prefect server: the one at `PREFECT_API_URL`, or a temporary one."""

import os
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import TYPE_CHECKING

from morrow.components.domain.errors import MorrowError
from morrow.components.domain.messages import Message
from morrow.components.reporting.crash_recovery import close_killed_runs
from morrow.components.storage.context import CommandContext
from morrow.components.storage.workspace import Workspace
from morrow.servers.launch import start_prefect_server

if TYPE_CHECKING:  # Prefect is imported only after `set_prefect_home`
    from prefect.client.orchestration import SyncPrefectClient

_MAX_FINISHED_FLOW_RUNS = 200
_PRELOADED_MODULES = ("morrow.flows.studies", "morrow.components.nn.trainer", "prefect.flow_engine")


def set_prefect_home(workspace: Workspace) -> None:
    """Keep Prefect's files in `workspace`. This has no effect once Prefect is imported."""
    if "prefect" not in sys.modules:
        os.environ["PREFECT_HOME"] = str(workspace.root / "prefect")


@contextmanager
def use_prefect_api(api_url: str) -> Iterator[None]:
    """Point Prefect's clients at `api_url`, and flush their pending events and logs on exit."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker
    from prefect.settings import PREFECT_API_URL, temporary_settings

    with temporary_settings({PREFECT_API_URL: api_url}):
        try:
            yield
        finally:
            # Task states and logs are sent in the background, and the server may be about to stop.
            # On a thread with an event loop, as in a notebook, `drain_all` does not block, so use another thread.
            with ThreadPoolExecutor(1) as executor:
                executor.submit(EventsWorker.drain_all).result()
                executor.submit(APILogWorker.drain_all).result()


def require_prefect_api(api_url: str) -> None:
    """Raise an error unless the Prefect server at `api_url` accepts a request."""
    import httpx
    from prefect import get_client

    try:
        with use_prefect_api(api_url), get_client(sync_client=True) as client:
            client.read_flow_runs(limit=1)
    except httpx.HTTPError as error:
        raise MorrowError(
            Message(
                "Prefect at PREFECT_API_URL does not answer or rejects the request ({error_type}). Check the URL and "
                "PREFECT_API_AUTH_STRING, or unset PREFECT_API_URL to use the embedded server.",
                error_type=type(error).__name__,
            )
        ) from None


def _prepare_flow_run(context: CommandContext) -> None:
    """Import the slow modules, and close the MLflow runs of killed commands."""
    for module in _PRELOADED_MODULES:
        import_module(module)
    close_killed_runs(context)


def _mark_orphaned_runs_crashed(client: "SyncPrefectClient") -> None:
    """End the flow runs that a killed command left unfinished."""
    from prefect.client.schemas.filters import FlowFilter, FlowRunFilter
    from prefect.states import Crashed

    # A deployment's run may be waiting for late bars. Any other live run would hold the write lock, which we hold.
    unfinished_filter = FlowRunFilter.model_validate(
        {"deployment_id": {"is_null_": True}, "state": {"type": {"any_": ["RUNNING", "PENDING"]}}}
    )
    flow_filter = FlowFilter.model_validate({"name": {"like_": "morrow-"}})
    for flow_run in client.read_flow_runs(flow_filter=flow_filter, flow_run_filter=unfinished_filter):
        client.set_flow_run_state(flow_run.id, Crashed(message="Its process was killed."), force=True)


def _delete_old_flow_runs(client: "SyncPrefectClient") -> None:
    """Delete the finished flow runs beyond the newest `_MAX_FINISHED_FLOW_RUNS`."""
    from prefect.client.schemas.filters import FlowRunFilter
    from prefect.client.schemas.sorting import FlowRunSort

    finished_filter = FlowRunFilter.model_validate({"state": {"type": {"any_": ["COMPLETED", "FAILED", "CRASHED"]}}})
    old_runs = client.read_flow_runs(
        flow_run_filter=finished_filter, sort=FlowRunSort.START_TIME_DESC, offset=_MAX_FINISHED_FLOW_RUNS
    )
    for flow_run in old_runs:
        client.delete_flow_run(flow_run.id)


def _clean_flow_run_history() -> None:
    from prefect import get_client
    from prefect.exceptions import ObjectNotFound

    with get_client(sync_client=True) as client, suppress(ObjectNotFound):
        _mark_orphaned_runs_crashed(client)
        _delete_old_flow_runs(client)


@contextmanager
def open_prefect_session(context: CommandContext) -> Iterator[None]:
    """Provide a Prefect server for the flows run in the block. The caller must hold the workspace's write lock."""
    set_prefect_home(context.workspace)
    api_url = os.environ.get("PREFECT_API_URL")
    if api_url:
        require_prefect_api(api_url)
        _prepare_flow_run(context)
        with use_prefect_api(api_url):
            yield
        return
    with start_prefect_server(context.workspace, temporary=True) as server:
        _prepare_flow_run(context)  # overlaps the server's startup, which takes about as long
        with use_prefect_api(f"{server.wait_until_ready()}/api"):
            _clean_flow_run_history()
            yield
