"""Starting and stopping a server's child process."""

import http.client
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Self

from filelock import FileLock

from morrow.components.domain.errors import InvalidInputError, MorrowError
from morrow.components.domain.messages import Message
from morrow.components.storage.file_io import is_corrupt_database
from morrow.components.storage.workspace import Workspace
from morrow.components.tracking.database import build_sqlite_uri

REPORTS_ROUTE = "/reports"  # where Prefect's server serves the workspace's pages
_STARTUP_TIMEOUT_SECONDS = 180
_SHUTDOWN_TIMEOUT_SECONDS = 10
_HEALTH_CHECK_TIMEOUT_SECONDS = 30
_POLL_INTERVAL_SECONDS = 0.03
_MAX_OUTPUT_LINES = 6
_MAX_OUTPUT_LENGTH = 900  # characters


def _resolve_port(port: int) -> int:
    """Return `port` if it is free. For 0, return any free port."""
    try:
        with socket.create_server(("127.0.0.1", port)) as probe:
            return probe.getsockname()[1]
    except (OSError, OverflowError):
        raise InvalidInputError(
            Message("Port {port} is taken or not allowed. Give another with --port.", port=port)
        ) from None


class ServerProcess:
    """A server in a child process, which starts on construction and stops at the end of the `with` block.

    Port 0 selects any free port. `build_environment` receives the server's URL and returns additional environment
    variables. `entry_module` runs with the command line `server_type port *arguments`.
    """

    def __init__(
        self,
        server_type: str,
        port: int,
        build_environment: Callable[[str], dict[str, str]],
        arguments: Sequence[str] = (),
        entry_module: str = "morrow.servers.host",
        on_ready: Callable[[], None] | None = None,
    ) -> None:
        self._server_type = server_type
        self._port = _resolve_port(port)
        self._on_ready = on_ready
        self.url = f"http://127.0.0.1:{self._port}"
        self._output = tempfile.TemporaryFile()  # noqa: SIM115 - closed in `__exit__`
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", entry_module, server_type, str(self._port), *arguments],
            env=os.environ | build_environment(self.url),
            stdin=subprocess.PIPE,
            stdout=self._output,
            stderr=subprocess.STDOUT,
            # Ctrl-C must reach only the parent, which needs the server while it shuts down.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),  # the equivalent on Windows
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._output, suppress(subprocess.TimeoutExpired):
            self._process.communicate(timeout=_SHUTDOWN_TIMEOUT_SECONDS)  # closes standard input, which stops it
        self._process.kill()

    def _read_output_tail(self) -> str:
        self._output.seek(0)
        lines = self._output.read().decode(errors="replace").strip().splitlines()
        return " ".join(lines[-_MAX_OUTPUT_LINES:])[-_MAX_OUTPUT_LENGTH:]

    def _is_responding(self) -> bool:
        connection = http.client.HTTPConnection("127.0.0.1", self._port, timeout=_HEALTH_CHECK_TIMEOUT_SECONDS)
        try:
            connection.request("GET", "/api/health" if "prefect" in self._server_type else "/health")
            connection.getresponse()
        except OSError:
            return False
        finally:
            connection.close()
        return True

    def wait_until_ready(self) -> str:
        """Poll until the server responds, call `on_ready`, and return the server's URL."""
        deadline = time.monotonic() + _STARTUP_TIMEOUT_SECONDS
        while self._process.poll() is None and time.monotonic() < deadline:
            if self._is_responding():
                if self._on_ready:
                    self._on_ready()
                return self.url
            time.sleep(_POLL_INTERVAL_SECONDS)
        output = self._read_output_tail()
        raise MorrowError(
            Message("The {server} server did not start: {output}", server=self._server_type, output=output)
        )

    def wait_until_interrupted(self) -> None:
        """Block until Ctrl-C. Raise an error if the server exits first."""
        with suppress(KeyboardInterrupt):
            self._process.wait()
            output = self._read_output_tail()
            raise MorrowError(Message("The {server} server stopped: {output}", server=self._server_type, output=output))


def _build_prefect_environment(home: Path, is_temporary: bool, url: str) -> dict[str, str]:
    environment = {
        "PREFECT_HOME": str(home),
        "PREFECT_API_URL": f"{url}/api",
        "PREFECT_SERVER_UI_API_URL": "/api",
        "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": url,
        "PREFECT_API_BLOCKS_REGISTER_ON_START": "false",
        "PREFECT_SERVER_DATABASE_CONNECTION_URL": build_sqlite_uri(home / "prefect.db").replace(":", "+aiosqlite:", 1),
        "PREFECT_UI_STATIC_DIRECTORY": str(home / "ui"),  # the default is in Prefect's package, which may be read-only
    }
    if is_temporary:
        environment["PREFECT_SERVER_SERVICES_EVENT_PERSISTER_ENABLED"] = "false"
    return environment


@contextmanager
def start_prefect_server(workspace: Workspace, temporary: bool, port: int = 0) -> Iterator[ServerProcess]:
    """Start a Prefect server whose database is in `workspace`. A `temporary` one has no UI and no scheduler."""
    home = workspace.root / "prefect"
    home.mkdir(exist_ok=True)
    startup_lock = FileLock(home / ".starting")
    initialized_marker = home / "served"

    def mark_initialized() -> None:
        initialized_marker.touch()
        startup_lock.release()

    server_type = "temporary-prefect" if temporary else "prefect"
    arguments = [] if temporary else [REPORTS_ROUTE, str(workspace.root / "reports")]
    build_environment = partial(_build_prefect_environment, home, temporary)
    with startup_lock:
        # Prefect cannot resume a schema migration that was killed, so a database that never served is recreated.
        # A corrupt one is too: it holds only the history of flow runs.
        if not initialized_marker.exists() or is_corrupt_database(home / "prefect.db"):
            for database_file in home.glob("prefect.db*"):
                database_file.unlink()
        with ServerProcess(server_type, port, build_environment, arguments, on_ready=mark_initialized) as server:
            yield server
