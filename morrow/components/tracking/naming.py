"""The names under which morrow stores experiments, tags and files in MLflow."""

from morrow.components.storage.ledger import Ledger
from morrow.components.storage.workspace import Workspace
from morrow.components.tracking import database

OWNER_TAG = "morrow.workspace"  # of an experiment: the identity of the workspace that created it
PARENT_RUN_TAG = "mlflow.parentRunId"
PEERS_PREFIX = "peers_"  # of a run's metrics and tags that were measured on the peer universe
MODEL_DIRECTORY_NAME = "morrow"  # under a packaged model's data/ directory; it contains the serialized `Model`
EVALUATION_REPORT_FILE_NAME = "figures.json"  # in that directory


def resolve_registered_name(workspace: Workspace, study: str) -> str:
    """Return the name of the study's experiment and registered model.

    On a shared server, two workspaces may have studies of the same name. The first uses that name, and each later one
    appends its workspace's identity.
    """
    if database.get_embedded_database_path(workspace):
        return study
    from mlflow.exceptions import MlflowException

    client = database.open_client(workspace)
    qualified_name = f"{study}-{workspace.identity}"
    try:
        if client.get_experiment_by_name(qualified_name):
            return qualified_name
        experiment = client.get_experiment_by_name(study)
    except MlflowException as error:
        if error.error_code != "PERMISSION_DENIED":
            raise
        return qualified_name
    if experiment is None or experiment.tags.get(OWNER_TAG) == workspace.identity:
        return study
    # An experiment without the tag belongs to this workspace if the workspace's ledger records an alias change.
    if OWNER_TAG not in experiment.tags and Ledger(workspace, study).read_alias_history():
        return study
    return qualified_name
