"""The commands that start MLflow's UI and the scoring server."""

import logging
import sys
import webbrowser
from contextlib import suppress

from morrow.api.champion import build_no_champion_error, sync_registry
from morrow.components.ingestion.options import Input, create_context
from morrow.components.tracking import database, internals
from morrow.components.tracking.naming import resolve_registered_name
from morrow.components.tracking.ui_views import prepare_start_page
from morrow.servers.launch import ServerProcess

log = logging.getLogger(__name__)


def _open_in_browser(url: str) -> None:
    """Log the URL of MLflow's UI, and open it if the session is interactive."""
    log.info("MLflow's UI is at %s", url)
    if sys.stderr.isatty():
        with suppress(webbrowser.Error):
            webbrowser.open(url)


def ui(study: str | None = None, port: int = 5000, workspace: Input | None = None) -> None:
    """Open MLflow's UI on a study's runs, or on the study that ran last, until interrupted."""
    context = create_context(workspace)
    client = database.open_client(context.workspace)
    ids_by_name = {experiment.name: experiment.experiment_id for experiment in client.search_experiments()}
    experiment_ids = list(ids_by_name.values())
    if study is not None:
        study_name = study if study in ids_by_name else context.studies.find_single_study(study).name
        experiment_name = resolve_registered_name(context.workspace, study_name)
        if experiment_name in ids_by_name:
            experiment_ids = [ids_by_name[experiment_name]]
    page_path = prepare_start_page(client, experiment_ids)
    if client.tracking_uri.startswith("http"):
        _open_in_browser(client.tracking_uri.rstrip("/") + page_path)
        return
    environment = internals.build_server_environment(client.tracking_uri, database.get_artifact_root(context.workspace))
    with ServerProcess("mlflow", port, lambda _: environment) as server:
        _open_in_browser(server.wait_until_ready() + page_path)
        server.wait_until_interrupted()


def serve(
    study: str | None = None, port: int = 5001, workspace: Input | None = None, language: str | None = None
) -> None:
    """Serve the study's page, its latest forecasts and POST /invocations, until interrupted."""
    context = create_context(workspace, language=language)
    state = context.studies.find_single_study(study)
    if not sync_registry(context, state).champion:
        raise build_no_champion_error([state.name])
    arguments = [str(context.workspace.root), state.name]
    if context.language:
        arguments.append(context.language)
    with ServerProcess("scoring", port, lambda _: {}, arguments, entry_module="morrow.api.scoring_process") as server:
        log.info(
            "The champion of %s is served at %s/invocations, and its page at /", state.name, server.wait_until_ready()
        )
        server.wait_until_interrupted()
