"""The only source of the current time."""

import os
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from morrow.components.domain.errors import InvalidInputError
from morrow.components.domain.messages import Message

BEIJING_TIMEZONE = ZoneInfo("Asia/Shanghai")


def get_current_time() -> datetime:
    """Return the current time, or `MORROW_NOW` if it is set for a replay. A value without a zone is Beijing time."""
    override = os.environ.get("MORROW_NOW")
    if not override:
        return datetime.now(UTC)
    try:
        timestamp = datetime.fromisoformat(override)
    except ValueError:
        message = Message("MORROW_NOW={value!r} is not an ISO 8601 time such as 2025-03-03T18:30.", value=override)
        raise InvalidInputError(message) from None
    return timestamp if timestamp.tzinfo else timestamp.replace(tzinfo=BEIJING_TIMEZONE)
