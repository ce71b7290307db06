"""Scheduling the daily run, on this machine or on the workers of two work pools."""

import asyncio
import logging
import os
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any

from morrow.api.results import DeploymentResult
from morrow.api.session import require_prefect_api, set_prefect_home, use_prefect_api
from morrow.components.domain.errors import InvalidInputError
from morrow.components.domain.messages import Message
from morrow.components.ingestion.options import Input, create_context
from morrow.components.storage.context import CommandContext
from morrow.servers.launch import REPORTS_ROUTE, start_prefect_server

if TYPE_CHECKING:  # Prefect is imported only after `set_prefect_home`
    from prefect.schedules import Schedule

log = logging.getLogger(__name__)
_DEPLOYMENT_NAME_REPLACEMENTS = str.maketrans("/%&<>", "_____")  # Prefect rejects these characters


def _require_shared_servers() -> str:
    """Return the URL of Prefect's API. Raise an error unless both it and an MLflow server are configured."""
    api_url = os.environ.get("PREFECT_API_URL")
    has_mlflow_server = os.environ.get("MLFLOW_TRACKING_URI", "").startswith("http")
    if not api_url or not has_mlflow_server:
        raise InvalidInputError(
            Message(
                "Work pools need both servers. Set PREFECT_API_URL and MLFLOW_TRACKING_URI; see docs/deployment.md."
            )
        )
    require_prefect_api(api_url)
    return api_url


def _parse_schedule(context: CommandContext, cron: str | None) -> "Schedule":
    """Return the schedule for `cron`, or for the workspace's setting if that is None."""
    from prefect.schedules import Cron

    expression = cron or context.settings.schedule.cron
    try:
        return Cron(expression, timezone=context.settings.schedule.timezone)
    except ValueError:
        raise InvalidInputError(
            Message("{cron!r} is not a cron expression. Write five fields, as in '30 18 * * 1-5'.", cron=expression)
        ) from None


def schedule(
    cron: str | None = None, port: int = 4200, workspace: Input | None = None, language: str | None = None
) -> None:
    """Run the workspace's studies on a schedule, until interrupted."""
    context = create_context(workspace, language=language)
    context.studies.find_studies(None)  # raises an error if there is no study
    set_prefect_home(context.workspace)
    from prefect import serve
    from prefect.types.entrypoint import EntrypointType

    from morrow.flows.scheduled import run_scheduled_studies

    cron_schedule = _parse_schedule(context, cron)
    with ExitStack() as stack, suppress(KeyboardInterrupt):
        api_url = os.environ.get("PREFECT_API_URL")
        if api_url:
            require_prefect_api(api_url)
        else:
            server = stack.enter_context(start_prefect_server(context.workspace, temporary=False, port=port))
            api_url = f"{server.wait_until_ready()}/api"
            os.environ["MORROW_REPORTS_URL"] = f"{server.url}{REPORTS_ROUTE}"
            log.info("Prefect's UI is at %s", server.url)
        os.environ["MORROW_WORKSPACE"] = str(context.workspace.root)  # each flow run is a child process
        stack.enter_context(use_prefect_api(api_url))
        deployment: Any = run_scheduled_studies.to_deployment(
            context.workspace.root.name.translate(_DEPLOYMENT_NAME_REPLACEMENTS),
            schedule=cron_schedule,
            parameters={"language": context.language},
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
        log.info(
            "Scheduled '%s' (%s). Leave this running; Ctrl-C stops it.", cron_schedule.cron, cron_schedule.timezone
        )
        serve(deployment, limit=1, print_starting_message=False)


def _deploy_to_pool(flow: Any, pool: str, **deployment_options: Any) -> str:
    """Deploy `flow` to the work pool `pool`, which is created if necessary. Return the deployment's full name."""
    from prefect import get_client
    from prefect.client.schemas.actions import WorkPoolCreate
    from prefect.exceptions import ObjectAlreadyExists
    from prefect.types.entrypoint import EntrypointType
    from prefect.workers.process import ProcessWorker

    job_template = ProcessWorker.get_default_base_job_template()
    with get_client(sync_client=True) as client, suppress(ObjectAlreadyExists):
        client.create_work_pool(WorkPoolCreate(name=pool, type="process", base_job_template=job_template))
    deployment = flow.to_deployment(
        pool, work_pool_name=pool, entrypoint_type=EntrypointType.MODULE_PATH, **deployment_options
    )
    deployment.apply()
    return f"{flow.name}/{pool}"


def deploy(cron: str | None = None, workspace: Input | None = None) -> DeploymentResult:
    """Create the `cpu` work pool with the daily run's deployment, and the `gpu` work pool with that of training."""
    context = create_context(workspace)
    set_prefect_home(context.workspace)
    from morrow.flows.scheduled import run_scheduled_studies
    from morrow.flows.training.pools import CPU_POOL, GPU_POOL, run_pool_job

    cron_schedule = _parse_schedule(context, cron)
    with use_prefect_api(_require_shared_servers()):
        deployment_names = [
            _deploy_to_pool(run_scheduled_studies, CPU_POOL, schedule=cron_schedule, parameters={"work_pools": True}),
            _deploy_to_pool(run_pool_job, GPU_POOL),
        ]
    return DeploymentResult(deployment_names, str(cron_schedule.cron))


def worker(pool: str, gpu: int | None = None, limit: int = 1, workspace: Input | None = None) -> None:
    """Run a Prefect worker for `pool`, until interrupted. A `cpu` worker runs the studies of its workspace.

    `gpu` is the index of the only GPU to use, and `limit` the maximum number of concurrent jobs.
    """
    if pool not in ("cpu", "gpu"):
        raise InvalidInputError(Message("Unknown pool {pool!r}. Use cpu or gpu.", pool=pool))
    context = create_context(workspace)
    set_prefect_home(context.workspace)
    os.environ.update(MORROW_WORKSPACE=str(context.workspace.root), PREFECT_LOGGING_LEVEL="INFO")
    if gpu is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = str(gpu)
    os.environ.setdefault("PREFECT_WORKER_QUERY_SECONDS", "2")
    api_url = _require_shared_servers()
    from prefect.workers.process import ProcessWorker

    with use_prefect_api(api_url), suppress(KeyboardInterrupt):
        asyncio.run(ProcessWorker(work_pool_name=pool, limit=limit).start())
