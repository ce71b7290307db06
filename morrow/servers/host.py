"""The main loop of a server's child process: `python -m morrow.servers.host SERVER_TYPE PORT [ARGUMENT ...]`.

The process exits when its standard input closes, which also happens when the parent is killed.
"""

import gc
import os
import sys
import threading
import time
from collections.abc import Callable
from functools import partial

import uvicorn
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from morrow.servers.origin_guard import add_origin_guard

_SHUTDOWN_TIMEOUT_SECONDS = 3
_GC_THRESHOLDS = (200_000, 20, 20)  # the objects that libraries create on import are never garbage


def _create_app(server_type: str, *arguments: str) -> ASGIApp:
    """Return MLflow's or Prefect's app. For Prefect, `arguments` may give a route and a directory to serve at it."""
    if server_type == "mlflow":
        from morrow.components.tracking.internals import get_server_app

        return get_server_app()
    from prefect.server.api.server import create_app

    app = create_app(ephemeral=server_type == "temporary-prefect")
    if arguments:
        route, directory = arguments
        # It must precede the UI's routes, which match every path.
        app.router.routes.insert(0, Mount(route, StaticFiles(directory=directory, check_dir=False)))
    return app


def _move_standard_input() -> int:
    """Move standard input to a new file descriptor, and return that.

    On Windows, loading a library hangs while another thread reads from descriptor 0.
    """
    descriptor = os.dup(0)
    with open(os.devnull) as null_device:  # noqa: PTH123
        os.dup2(null_device.fileno(), 0)
    return descriptor


def run_server(create_app: Callable[[], ASGIApp], port: int) -> None:
    """Serve the app on 127.0.0.1, and exit the process when standard input closes, even during `create_app`."""
    server: uvicorn.Server | None = None
    parent_pipe = _move_standard_input()

    def exit_with_parent() -> None:
        while os.read(parent_pipe, 1):
            pass
        if server and server.started:
            server.should_exit = True
            time.sleep(_SHUTDOWN_TIMEOUT_SECONDS)
        os._exit(0)

    threading.Thread(target=exit_with_parent, daemon=True).start()
    gc.set_threshold(*_GC_THRESHOLDS)
    app = add_origin_guard(create_app())
    server = uvicorn.Server(uvicorn.Config(app, "127.0.0.1", port, log_level="warning", timeout_graceful_shutdown=1))
    server.run()
    os._exit(0)  # a normal interpreter shutdown would take most of a second


def main(server_type: str, port: str, *arguments: str) -> None:
    """Run the server `mlflow`, `prefect` or `temporary-prefect`."""
    run_server(partial(_create_app, server_type, *arguments), int(port))


if __name__ == "__main__":
    main(*sys.argv[1:])
