"""Approving custom module source code that came with a workspace."""

from morrow.api.results import ApprovalResult
from morrow.components.domain.errors import InvalidInputError
from morrow.components.domain.messages import Message
from morrow.components.ingestion.options import Input
from morrow.components.storage import workspace_trust
from morrow.components.storage.source_approval import approve_pending_source
from morrow.components.storage.workspace import Workspace


def approve(digest: str | None = None, trust_workspace: bool = False, workspace: Input | None = None) -> ApprovalResult:
    """Allow the source code with `digest` to run or, with `trust_workspace`, all source code of the workspace."""
    if (digest is None) != trust_workspace:
        raise InvalidInputError(Message("Give either a DIGEST or --trust-workspace."))
    if digest is not None:
        return ApprovalResult(source_count=1, source_path=approve_pending_source(digest))
    trusted_workspace = Workspace(workspace)
    source_count = workspace_trust.trust_workspace(trusted_workspace)
    return ApprovalResult(source_count, workspace_root=trusted_workspace.root)
