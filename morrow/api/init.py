"""Creating a commented settings file."""

from importlib.resources import files

from morrow.api.results import InitResult
from morrow.components.ingestion.options import Input
from morrow.components.storage.file_io import write_text_atomically
from morrow.components.storage.workspace import Workspace


def init(workspace: Input | None = None) -> InitResult:
    """Write the morrow.toml template to the workspace, unless the file exists."""
    path = Workspace(workspace).settings_path
    if path.exists():
        return InitResult(path, is_created=False)
    write_text_atomically(path, files(__package__).joinpath("morrow.toml").read_text("utf-8"))
    return InitResult(path, is_created=True)
