"""The exclusive connection to Baostock, which bans an IP address for two connections or 50,000 requests in a day."""

import errno
import json
import logging
import os
import socket
import subprocess
import sys
import threading
import time
import zlib
from contextlib import suppress
from importlib.metadata import version

import pandas as pd
import tenacity
from baostock.common import contants

from morrow.components.domain.errors import InvalidInputError, MorrowError
from morrow.components.domain.messages import Message
from morrow.components.sources.providers import baostock_protocol as protocol
from morrow.components.sources.providers.baostock_limits import BanHistory, RequestQuota, RequestThrottle

log = logging.getLogger(__name__)
_TRANSIENT_CODE_PREFIXES = (
    protocol.NETWORK_ERROR_PREFIX,
    protocol.NOT_LOGGED_IN,
    protocol.TIMEOUT,
    protocol.INTERRUPTED,
    protocol.MALFORMED,
)
_MAX_ATTEMPTS = 4
_FIRST_LOCK_PORT = 20_000
_LOCK_PORT_COUNT = 10_000
_LOCK_POLL_SECONDS = 0.2
_CHILD_MODULE = f"{__package__}.baostock_child"


class _TransientError(MorrowError):
    """A failure after which the query is retried on a new connection."""


def _describe_failure(response: protocol.Response) -> str:
    """Return a translatable description of a failure that the subprocess detected, or else the response's message."""
    if response.code == protocol.INTERRUPTED:
        return Message("the connection was lost between two pages")
    if response.code == protocol.MALFORMED:
        return Message("the response could not be parsed: {error_type}", error_type=response.message)
    return response.message


class _ConnectionLock:
    """A machine-wide lock per server address. The constructor blocks until it is acquired.

    It is a bound loopback UDP port rather than a file, because systemd gives a unit private temporary directories.
    """

    def __init__(self, address: str) -> None:
        port = _FIRST_LOCK_PORT + zlib.crc32(address.encode()) % _LOCK_PORT_COUNT
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        if self._try_bind(port):
            return
        log.info("Another morrow process is connected to Baostock (it has bound UDP port %d). Waiting for it.", port)
        while not self._try_bind(port):
            time.sleep(_LOCK_POLL_SECONDS)

    def _try_bind(self, port: int) -> bool:
        try:
            self._socket.bind(("127.0.0.1", port))
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
            return False
        return True

    def release_port(self) -> None:
        self._socket.close()


class BaostockConnection:
    """A Baostock session in a subprocess, which logs in on the first query. `timeout_seconds` applies per request."""

    def __init__(self, timeout_seconds: float, max_requests_per_day: int) -> None:
        default_address = f"{contants.BAOSTOCK_SERVER_IP}:{contants.BAOSTOCK_SERVER_PORT}"
        self._address = os.environ.get("BAOSTOCK_ADDRESS") or default_address
        self._timeout_seconds = timeout_seconds
        self._child: subprocess.Popen[str] | None = None
        self._has_logged_in = False
        self._login_error: MorrowError | None = None
        self._throttle = RequestThrottle()
        self._lock = _ConnectionLock(self._address)
        self._quota = RequestQuota(self._address, max_requests_per_day)
        self._bans = BanHistory(self._address)

    def query_table(self, method: str, **arguments: str) -> pd.DataFrame:
        """Return all pages of a query. After an expired session or a network error, log in again and repeat it."""
        if self._login_error:
            raise self._login_error
        try:
            return self._fetch_all_pages(method, **arguments)
        except MorrowError as error:
            if not self._has_logged_in:  # every later query would fail after the same delay
                self._login_error = error
            raise

    @tenacity.retry(
        retry=tenacity.retry_if_exception_type(_TransientError),
        stop=tenacity.stop_after_attempt(_MAX_ATTEMPTS),
        wait=tenacity.wait_exponential(multiplier=0.25, exp_base=3),
        reraise=True,
    )
    def _fetch_all_pages(self, method: str, **arguments: str) -> pd.DataFrame:
        self._bans.raise_if_banned()
        self._quota.raise_if_exhausted()
        if self._child is None:
            command = [sys.executable, "-P", "-m", _CHILD_MODULE, self._address]
            self._child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
            self._send_request("login")
            self._has_logged_in = True
        page = self._fetch_page(method, **arguments)
        rows = list(page.rows)
        while page.has_next_page:
            page = self._fetch_page(protocol.NEXT_PAGE)
            rows += page.rows
        return pd.DataFrame(rows, columns=list(page.fields) or None, dtype="str").replace("", None)

    def _fetch_page(self, method: str, **arguments: str) -> protocol.Response:
        self._throttle.wait_for_slot()
        return self._send_request(method, **arguments)

    def close(self) -> None:
        """Log out, kill the subprocess and release the machine-wide lock."""
        try:
            if self._child:
                with suppress(MorrowError):
                    self._send_request("logout")
        finally:
            self._kill_child()
            self._lock.release_port()

    def _kill_child(self) -> None:
        child = self._child
        self._child = None
        if child:
            child.kill()
            child.communicate()

    def _send_request(self, method: str, **arguments: str) -> protocol.Response:
        self._quota.record_request()
        response = self._call_child(method, **arguments)
        is_invalid_symbol = response.code == protocol.INVALID_SYMBOL and method != protocol.NEXT_PAGE
        if response.code == protocol.SUCCESS or is_invalid_symbol:
            return response
        self._kill_child()
        if response.code == protocol.BANNED:
            self._bans.record_ban()
            self._bans.raise_if_banned()
        raise self._build_error(response)

    def _call_child(self, method: str, **arguments: str) -> protocol.Response:
        child = self._child
        assert child and child.stdin and child.stdout
        kill_timer = threading.Timer(self._timeout_seconds, child.kill)
        kill_timer.start()
        try:
            with suppress(BrokenPipeError):
                print(json.dumps([method, arguments]), file=child.stdin, flush=True)
            line = child.stdout.readline()
        finally:
            kill_timer.cancel()
        if not line.endswith("\n"):  # the child was killed, possibly in the middle of a line
            message = Message("no response within source_timeout={seconds:g} s", seconds=self._timeout_seconds)
            return protocol.Response(protocol.TIMEOUT, message)
        return protocol.Response(*json.loads(line))

    def _build_error(self, response: protocol.Response) -> MorrowError:
        if response.code == protocol.CLIENT_OUTDATED:
            return InvalidInputError(
                Message(
                    "Baostock no longer accepts client version {version} ({code}). Upgrade it: "
                    "pip install --upgrade baostock",
                    version=version("baostock"),
                    code=response.code,
                )
            )
        message = Message(
            "Baostock failed: {message} ({code}). Try again later.",
            message=_describe_failure(response),
            code=response.code,
        )
        is_unresponsive = response.code == protocol.TIMEOUT and not self._has_logged_in
        if response.code.startswith(_TRANSIENT_CODE_PREFIXES) and not is_unresponsive:
            return _TransientError(message)
        return MorrowError(message)
