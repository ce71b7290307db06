"""The current user's approvals of custom module source code.

They are stored in the user's state directory, so a copied workspace cannot carry them.
"""

import hashlib
import os
import re
import secrets
from pathlib import Path

import platformdirs

from morrow.components.domain.errors import InvalidInputError
from morrow.components.domain.messages import Message
from morrow.components.domain.settings import Recipe
from morrow.components.storage.file_io import write_text_atomically
from morrow.components.storage.workspace import Workspace

_DIGEST_LENGTH = 32  # hexadecimal digits of SHA-256
_TOKEN_FILE_NAME = "trust-token"


def _compute_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:_DIGEST_LENGTH]


def _get_approved_path(source_digest: str) -> Path:
    return platformdirs.user_state_path("morrow") / "approved-sources" / f"{source_digest}.py"


def _get_pending_path(source_digest: str) -> Path:
    return platformdirs.user_state_path("morrow") / "pending-sources" / f"{source_digest}.py"


def approve_source(source: str) -> None:
    """Record that the current user allows exactly this source code to be executed."""
    approved_path = _get_approved_path(_compute_digest(source.encode()))
    if not approved_path.exists():
        write_text_atomically(approved_path, source)


def approve_pending_source(source_digest: str) -> Path:
    """Approve the source that `require_approved_source` saved for review, and return the path of the record."""
    approved_path = _get_approved_path(source_digest)
    pending_path = _get_pending_path(source_digest)
    is_digest = re.fullmatch(f"[0-9a-f]{{{_DIGEST_LENGTH}}}", source_digest)
    if not is_digest or not (pending_path.exists() or approved_path.exists()):
        raise InvalidInputError(
            Message(
                "No source code with DIGEST {digest!r} awaits approval. Copy the digest from the error message of the "
                "command that was refused.",
                digest=source_digest,
            )
        )
    if pending_path.exists():
        approved_path.parent.mkdir(parents=True, exist_ok=True)
        pending_path.replace(approved_path)
    return approved_path


def require_approved_source(recipe: Recipe) -> None:
    """Raise `InvalidInputError` if `recipe.source` is not approved, after saving a copy of it for review."""
    if recipe.source is None:
        return
    source_digest = _compute_digest(recipe.source.encode())
    if _get_approved_path(source_digest).exists():
        return
    pending_path = _get_pending_path(source_digest)
    write_text_atomically(pending_path, recipe.source)
    raise InvalidInputError(
        Message(
            "The custom module {module!r} has Python source code that you have not supplied or approved, so it was not "
            "executed. Review {path}, then run `morrow approve {digest}`. If you created this workspace, "
            "`morrow approve --trust-workspace` approves all of its source code.",
            module=recipe.module,
            path=pending_path,
            digest=source_digest,
        )
    )


def has_workspace_token(workspace: Workspace) -> bool:
    """Return whether `create_workspace_token` has been called for the workspace."""
    return (workspace.root / _TOKEN_FILE_NAME).exists()


def create_workspace_token(workspace: Workspace) -> None:
    """Write a random token, which distinguishes this workspace from another that is later copied to the same path."""
    write_text_atomically(workspace.root / _TOKEN_FILE_NAME, secrets.token_hex(16))


def _get_trust_record_path(workspace: Workspace) -> Path:
    token = (workspace.root / _TOKEN_FILE_NAME).read_bytes()
    workspace_digest = _compute_digest(os.fsencode(workspace.root) + b"\0" + token)
    return platformdirs.user_state_path("morrow") / "trusted-workspaces" / workspace_digest


def record_workspace_trust(workspace: Workspace) -> None:
    """Record that the current user trusts the workspace with this path and token."""
    write_text_atomically(_get_trust_record_path(workspace), workspace.root.as_uri())


def is_workspace_trusted(workspace: Workspace) -> bool:
    """Return whether the module files that its morrow.toml names count as supplied by the current user."""
    return has_workspace_token(workspace) and _get_trust_record_path(workspace).exists()
