"""The messages between a Baostock connection and its subprocess."""

from collections.abc import Sequence
from typing import NamedTuple

NEXT_PAGE = "next_page"  # the method that continues the previous query

# Baostock's status codes
SUCCESS = "0"
NOT_LOGGED_IN = "10001001"
CLIENT_OUTDATED = "10001004"
BANNED = "10001011"
NETWORK_ERROR_PREFIX = "10002"
INVALID_SYMBOL = "10004011"

# Status codes for failures that the client does not report
TIMEOUT = "timeout"
INTERRUPTED = "interrupted"
MALFORMED = "malformed"  # the message is the name of the exception type


class Response(NamedTuple):
    """The result of one request: an error, or one page of rows."""

    code: str
    message: str
    fields: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    has_next_page: bool = False
