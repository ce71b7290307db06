"""Helpers that run morrow in subprocesses and send HTTP requests to its servers."""

import json
import os
import re
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
import uuid
from contextlib import contextmanager, suppress

import psutil

MORROW_COMMAND = [sys.executable, "-m", "morrow"]
_MARK_VARIABLE = "MORROW_TEST_MARK"
_COMMAND_TIMEOUT_SECONDS = 600
_HTTP_TIMEOUT_SECONDS = 60
_POLL_INTERVAL_SECONDS = 0.2
_LOG_TAIL_CHARACTERS = 4000


def run_cli(*arguments, workspace, env=None, **subprocess_options):
    """Run a morrow command and return its `CompletedProcess`. `env` is added to the current environment."""
    command = [*MORROW_COMMAND, *map(str, arguments), "--workspace", str(workspace)]
    environment = os.environ | (env or {})
    return subprocess.run(
        command, capture_output=True, text=True, env=environment, timeout=_COMMAND_TIMEOUT_SECONDS, **subprocess_options
    )


def run_cli_json(*arguments, **options):
    """Run a morrow command with `--json`, assert that it exits with 0, and return its parsed output."""
    process = run_cli(*arguments, "--json", **options)
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)


def find_marked_processes(mark):
    """Return the processes that inherited `mark` from `start_process`, including orphaned ones."""
    processes = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get(_MARK_VARIABLE) == mark:
                processes.append(process)
    return processes


@contextmanager
def start_process(command, log, env=None, **subprocess_options):
    """Yield a `Popen` whose output is appended to the path `log`, and kill it and its descendants on exit.

    Its `mark` attribute is a unique value that the descendants inherit in their environment.
    """
    mark = uuid.uuid4().hex
    environment = os.environ | (env or {}) | {_MARK_VARIABLE: mark}
    with log.open("a") as log_file:
        process = subprocess.Popen(
            list(map(str, command)),
            stdout=log_file,
            stderr=log_file,
            stdin=subprocess.DEVNULL,
            env=environment,
            **subprocess_options,
        )
    process.mark = mark
    try:
        yield process
    finally:
        kill_process_tree(process)


def kill_process_tree(process):
    """Kill a process from `start_process` and all its descendants, and wait for it to exit."""
    while marked_processes := find_marked_processes(process.mark):
        for marked_process in marked_processes:
            with suppress(psutil.Error):
                marked_process.kill()
    process.wait()


def wait_until(predicate, timeout_seconds=120, log=None):
    """Poll `predicate` and return its first truthy result. An `OSError` counts as a falsy result.

    Raises:
        AssertionError: After `timeout_seconds`. The message includes the end of the file at the path `log`.
    """
    deadline = time.monotonic() + timeout_seconds
    while time.monotonic() < deadline:
        with suppress(OSError):
            if result := predicate():
                return result
        time.sleep(_POLL_INTERVAL_SECONDS)
    log_tail = log.read_text()[-_LOG_TAIL_CHARACTERS:] if log else ""
    raise AssertionError(f"The predicate was not true within timeout_seconds={timeout_seconds}. {log_tail}")


def find_free_port():
    """Return a TCP port that is unused on loopback."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def send_http_request(url, body=None, **headers):
    """Return the status code and the text of the response.

    The method is POST if there is a `body`, and a dict is sent as JSON. Underscores in header names become hyphens.
    """
    if isinstance(body, dict):
        body = json.dumps(body).encode()
        headers = {"Content_Type": "application/json"} | headers
    request = urllib.request.Request(url, body, {name.replace("_", "-"): value for name, value in headers.items()})
    try:
        with urllib.request.urlopen(request, timeout=_HTTP_TIMEOUT_SECONDS) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


def assert_cross_origin_rejected(url):
    """Assert that `url` returns 403 for cross-origin headers and 200 for its own origin."""
    for headers in (
        {"Origin": "http://example.com"},
        {"Origin": "http://127.0.0.1:1"},
        {"Host": "example.com"},
        {"Sec_Fetch_Site": "cross-site"},
    ):
        status_code, _ = send_http_request(url, **headers)
        assert status_code == 403, f"Expected status 403 for headers={headers}, got {status_code}."
    server_origin = re.match("http://[^/]+", url)[0]
    status_code, _ = send_http_request(url, Origin=server_origin)
    assert status_code == 200, f"Expected status 200 for Origin={server_origin}, got {status_code}."
