"""Deciding whether a workspace, and the custom module source code in it, belongs to the current user."""

import json
import logging
import os
from collections.abc import Iterator
from contextlib import suppress

from morrow.components.domain.settings import Recipe
from morrow.components.storage import source_approval
from morrow.components.storage.study_repository import StudyRepository
from morrow.components.storage.workspace import Workspace

log = logging.getLogger(__name__)


def _find_stored_sources(workspace: Workspace) -> Iterator[str]:
    """Yield the source code of tuned recipes, logged models and cached fits. Corrupt files are skipped."""
    states = StudyRepository(workspace).load_all_states().states
    recipes = [recipe for state in states for recipe in state.tuned_recipes.values()]
    for path in (*workspace.root.glob("artifacts/**/model.json"), *workspace.root.glob("cache/**/model.json")):
        with suppress(ValueError, KeyError):
            estimators = json.loads(path.read_bytes())["members"].values()
            recipes += [Recipe.model_validate(estimator["recipe"]) for estimator in estimators]
    yield from (recipe.source for recipe in recipes if recipe.source)


def trust_workspace(workspace: Workspace) -> int:
    """Trust the workspace's module files and approve its stored sources. Return the number of stored sources."""
    sources = set(_find_stored_sources(workspace))
    for source in sources:
        source_approval.approve_source(source)
    if not source_approval.has_workspace_token(workspace):
        source_approval.create_workspace_token(workspace)
    source_approval.record_workspace_trust(workspace)
    return len(sources)


def _has_training_results(workspace: Workspace) -> bool:
    return any(any(workspace.root.glob(f"{name}/*")) for name in ("artifacts", "evenings", "backtests"))


def _is_owned_by_current_user(workspace: Workspace) -> bool:
    return os.name == "nt" or workspace.root.stat().st_uid == os.getuid()


def initialize_workspace_trust(workspace: Workspace) -> None:
    """Decide whether to trust a workspace that has no token yet, and create its token.

    A new workspace is trusted. One from a release without tokens is trusted if it is still where it was created.
    """
    if source_approval.has_workspace_token(workspace):
        return
    try:
        if workspace.is_at_original_location and _is_owned_by_current_user(workspace):
            trust_workspace(workspace)
            return
        source_approval.create_workspace_token(workspace)
        if not _has_training_results(workspace):
            source_approval.record_workspace_trust(workspace)
    except OSError as error:  # a read-only workspace or home directory must not stop built-in models
        log.debug("The trust record of %s was not written: %s", workspace.root, error)
