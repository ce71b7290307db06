"""Reporting the runs that a killed command left unfinished."""

import logging

from morrow.components.domain.messages import Message
from morrow.components.reporting.notifications import Notifier
from morrow.components.storage.context import CommandContext
from morrow.components.tracking.database import open_client

log = logging.getLogger(__name__)


def close_killed_runs(context: CommandContext) -> None:
    """Mark the workspace's unfinished MLflow runs as killed, and notify. The caller must hold the write lock."""
    from morrow.components.tracking.runs import close_abandoned_runs  # imports MLflow

    names = ", ".join(close_abandoned_runs(context.workspace, open_client(context.workspace)))
    if not names:
        return
    log.warning("An earlier run was killed before it finished: %s.", names)
    body = Message("An earlier run was killed before it finished: {names}.", names=names)
    Notifier(context.settings, context.select_language()).send_notification("failure", Message("a run crashed"), body)
