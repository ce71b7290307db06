"""The subprocess that owns the Baostock socket. Each JSON line on stdin makes one request and yields one JSON line.

The client blocks forever on an unresponsive socket, busy-loops on a closed one and prints to stdout, so it runs in a
process that can be killed and whose output is discarded.
"""

import json
import os
import queue
import sys
import threading
from pathlib import Path
from typing import Any

import baostock
from baostock.common import contants

from morrow.components.sources.providers.baostock_protocol import INTERRUPTED, MALFORMED, NEXT_PAGE, SUCCESS, Response


def _build_response(result: Any) -> Response:
    # A cross-section is not paged: the client gives it a per_page_count of 20,000. With exactly 2,000 rows, its next()
    # would still request a second page, with the page number in place of the date.
    is_full_page = len(result.data) == int(result.per_page_count) == contants.BAOSTOCK_PER_PAGE_COUNT
    return Response(result.error_code, result.error_msg, result.fields, result.data, is_full_page)


def _fetch_next_page(result: Any) -> Response:
    previous_rows = result.data
    result.cur_row_num = len(previous_rows)
    result.next()
    # After a network error the client keeps the previous page and its success code.
    if result.error_code == SUCCESS and result.data is previous_rows:
        return Response(INTERRUPTED, "")
    return _build_response(result)


def main() -> None:
    """Serve requests until stdin is closed. The only command-line argument is the server's `host:port`."""
    output = sys.stdout
    sys.stdout = Path(os.devnull).open("w", encoding="utf-8")  # noqa: SIM115
    host, _, port = sys.argv[1].rpartition(":")
    contants.BAOSTOCK_SERVER_IP = host
    contants.BAOSTOCK_SERVER_PORT = int(port)
    requests: queue.SimpleQueue[str] = queue.SimpleQueue()

    def read_requests() -> None:
        for line in sys.stdin:
            requests.put(line)
        os._exit(0)  # EOF: the parent process has exited

    threading.Thread(target=read_requests, daemon=True).start()
    result = None
    while True:
        method, arguments = json.loads(requests.get())
        try:
            if method == NEXT_PAGE:
                response = _fetch_next_page(result)
            else:
                result = getattr(baostock, method)(**arguments)
                response = _build_response(result)
        except Exception as error:
            response = Response(MALFORMED, type(error).__name__)
        print(json.dumps(response), file=output, flush=True)


if __name__ == "__main__":
    main()
