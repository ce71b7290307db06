"""Change detection for the files that a server's cached responses depend on."""

from morrow.components.domain.digest import compute_digest
from morrow.components.ingestion.options import create_context
from morrow.components.sources.files import compute_path_signature
from morrow.components.tracking.registry_state import ModelVersion

# Stored files are replaced by renaming, which updates the modification time of their directory.
_WORKSPACE_PATHS = ("bars", "peers", "reference", "studies", "morrow.toml")


def compute_input_signature(workspace_directory: str, study: str, champion: ModelVersion) -> str:
    """Return a digest that changes with the champion, the store, the settings and the study's input files."""
    context = create_context(workspace_directory)
    root = context.workspace.root
    config = context.studies.resolve_config(context.studies.load_state(study))
    stored_paths = [root / name for name in _WORKSPACE_PATHS]
    input_paths = [root / name for name in (config.members, config.securities, config.factors) if name]
    return compute_digest(
        champion.number,
        champion.location,
        [path.exists() and path.stat().st_mtime_ns for path in stored_paths],
        [path.exists() and compute_path_signature(path) for path in input_paths],
    )
