"""How morrow declares flows and tasks, and the resources that are open while a flow runs."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from prefect import Flow, flow, task
from prefect.cache_policies import NO_CACHE
from prefect.logging.handlers import APILogHandler
from prefect.task_runners import ThreadPoolTaskRunner
from prefect.utilities.annotations import opaque

from morrow.components.domain.console import ProgressCallback, open_progress_display
from morrow.components.domain.machine import get_core_count
from morrow.components.domain.settings import Settings
from morrow.flows.training.cluster import DaskCluster, open_cluster

P = ParamSpec("P")
T = TypeVar("T")
_MIN_TASK_THREADS = 4  # on few cores, networks train faster concurrently than with several threads each
_prefect_log_handler = APILogHandler()
# A separate logger, because the records of morrow's logger also go to the terminal, which prints errors itself.
_failure_log = logging.getLogger("morrow_failures")
_failure_log.handlers = [_prefect_log_handler]
_failure_log.propagate = False


@dataclass(frozen=True)
class FlowContext:
    """The progress bars and the Dask cluster of the outermost flow."""

    report_progress: ProgressCallback
    cluster: DaskCluster | None


_flow_context: ContextVar[FlowContext] = ContextVar("flow_context")


def get_flow_context() -> FlowContext:
    """Return the open context. Tasks must call this: Dask pickles their globals, and cannot pickle a `ContextVar`."""
    return _flow_context.get()


def define_flow(name: str, run_name: Any, **options: Any) -> Callable[[Callable[P, T]], Flow[P, T]]:
    """Return a decorator for a flow whose tasks run in threads and whose result is not persisted."""
    task_runner: Any = ThreadPoolTaskRunner(max_workers=max(_MIN_TASK_THREADS, get_core_count()))
    return flow(name=name, flow_run_name=run_name, task_runner=task_runner, persist_result=False, **options)


def _wrap_argument(value: object) -> object:
    """Prefect traverses a list, which holds the results of mapped tasks, to find the edges of the run's graph."""
    return value if isinstance(value, list) else opaque(value)


def define_stage(name: str) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Return a decorator for a task that runs in the flow's process, without caching.

    Arguments are passed as `opaque`: Prefect records which stage produced each, but does not traverse it.
    """

    def decorate_stage(function: Callable[P, T]) -> Callable[P, T]:
        stage_task: Any = task(name=name, task_run_name=name, cache_policy=NO_CACHE, persist_result=False)(function)

        @wraps(function)
        def run_stage(*args: P.args, **kwargs: P.kwargs) -> T:
            return stage_task(
                *map(_wrap_argument, args), **{key: _wrap_argument(value) for key, value in kwargs.items()}
            )

        return run_stage

    return decorate_stage


@contextmanager
def forward_logs_to_prefect() -> Iterator[None]:
    """Show morrow's log records, and any error of the block, on the flow run's page."""
    logging.getLogger("morrow").addHandler(_prefect_log_handler)
    try:
        yield
    except Exception as error:
        if not getattr(error, "__notes__", None):  # the note keeps enclosing flows from logging it again
            _failure_log.error("%s", str(error) or type(error).__name__)
            error.add_note("The run's log has this error.")
        raise


@contextmanager
def open_flow_context(settings: Settings) -> Iterator[FlowContext]:
    """Open the progress bars and the Dask cluster, unless an enclosing flow already has."""
    with ExitStack() as stack:
        stack.enter_context(forward_logs_to_prefect())
        if _flow_context.get(None) is None:
            uses_dask = settings.dask and not settings.work_pools
            cluster = stack.enter_context(open_cluster(settings)) if uses_dask else None
            token = _flow_context.set(FlowContext(stack.enter_context(open_progress_display()), cluster))
            stack.callback(_flow_context.reset, token)
        yield get_flow_context()
