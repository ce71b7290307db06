"""A fake Tushare Pro server on loopback that implements the HTTP protocol."""

import json
import os
import threading
from contextlib import contextmanager, nullcontext
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.fake_baostock import start_fake_baostock

TOKEN = "0123456789abcdef-secret-token"
# Tushare's error messages for its rate limits and for an endpoint that the account may not call.
PER_MINUTE = "抱歉，您访问接口(daily)频率超限(50次/分钟)，具体频次详情：U。"
PER_MINUTE_OLD = "抱歉，您每分钟最多访问该接口200次，权限的具体详情访问：U。"
PER_DAY = "抱歉，您访问接口(daily)频率超限(8000次/天)，具体频次详情：U。"
NO_PERMISSION = "抱歉，您没有接口(daily)访问权限，权限的具体详情访问：U。"

_INVALID_TOKEN_CODE = 40101
_ACCESS_DENIED_CODE = 40203
_MAX_RESPONSE_ROWS = 6000
_STOCK_PATTERN = r"6.*SH|[03][^9].*SZ|.*BJ"
_SILENCE_SECONDS = 30
_SHUTDOWN_POLL_SECONDS = 0.02


def _build_error_response(code, message):
    return {"code": code, "msg": message, "data": None}


class FakeTushare:
    """The data, injected faults and request log of the fake server.

    A fault is an error message, an HTTP status code, "silent", "closed" or "html".

    Attributes:
        rows: The bars to serve, in the layout of `synthetic.generate_rows`.
        paid: By endpoint name, a function from the request's parameters to a DataFrame or an error message. Any
            other endpoint except "daily" returns `NO_PERMISSION`.
        faults: Faults by request index.
        permanent_fault: A fault for every request. It overrides `faults`.
        calls: The parameters of every request received, with the endpoint name under "api".
        shutdown_event: Interrupts a "silent" fault when the server stops.
    """

    def __init__(self, rows):
        self.rows = rows
        self.paid = {}
        self.faults = {}
        self.permanent_fault = None
        self.calls = []
        self.shutdown_event = threading.Event()

    def get_requests(self, endpoint):
        """Return the logged requests for `endpoint`."""
        return [call for call in self.calls if call["api"] == endpoint]

    def daily(self, ts_code=None, trade_date=None, start_date="0", end_date="9", **_):
        """Implement Tushare's `daily` endpoint: newest first, volume in lots and amount in thousands of yuan."""
        rows = self.rows.rename(columns={"symbol": "ts_code", "date": "trade_date", "volume": "vol"})
        rows = rows.assign(
            trade_date=rows["trade_date"].str.replace("-", ""), vol=rows["vol"] / 100, amount=rows["amount"] / 1000
        )
        rows = rows[rows["trade_date"].between(trade_date or start_date, trade_date or end_date)]
        if ts_code:
            rows = rows[rows["ts_code"].isin(ts_code.split(","))]
        return rows.sort_values("trade_date", ascending=False).head(_MAX_RESPONSE_ROWS)

    def build_response(self, request, error_message):
        """Return the JSON document for `request`. It is an error if `error_message` is set."""
        endpoint = request["api_name"]
        if request["token"] != TOKEN:
            return _build_error_response(_INVALID_TOKEN_CODE, f"您的token不对，请确认。{request['token']}")
        if error_message or (endpoint != "daily" and endpoint not in self.paid):
            return _build_error_response(_ACCESS_DENIED_CODE, error_message or NO_PERMISSION)
        query = self.paid.get(endpoint) or self.daily
        result = query(**request["params"])
        if isinstance(result, str):
            return _build_error_response(_ACCESS_DENIED_CODE, result)
        if endpoint == "daily":
            result = result[result["ts_code"].str.match(_STOCK_PATTERN)]
        data = {"fields": list(result), "items": result.to_numpy().tolist(), "has_more": False}
        return {"code": 0, "msg": None, "data": data}


class _RequestHandler(BaseHTTPRequestHandler):
    """Serves one request from `self.server.fake`."""

    def do_POST(self):
        fake = self.server.fake
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        fault = fake.permanent_fault or fake.faults.get(len(fake.calls))
        fake.calls.append({"api": request["api_name"], **request["params"]})
        if fault == "silent":
            fake.shutdown_event.wait(_SILENCE_SECONDS)
        if fault in ("silent", "closed"):
            return
        is_http_error = isinstance(fault, int)
        self.send_response(fault if is_http_error else 200)
        self.end_headers()
        if is_http_error or fault == "html":
            self.wfile.write(b"<html>")
        else:
            self.wfile.write(json.dumps(fake.build_response(request, fault)).encode())

    def log_message(self, *_):
        """Suppress the access log."""


@contextmanager
def start_fake_tushare(rows, monkeypatch):
    """Serve `rows` on a free port, set `TUSHARE_URL` and `TUSHARE_TOKEN`, and yield the `FakeTushare`.

    morrow falls back to Baostock for endpoints that the account lacks, and retries for seconds if the port is closed.
    An empty fake Baostock is therefore started too, unless the test already has one.
    """
    fake = FakeTushare(rows)
    has_fake_baostock = not os.environ["BAOSTOCK_ADDRESS"].endswith(":9")
    fallback_server = nullcontext() if has_fake_baostock else start_fake_baostock(rows[:0], monkeypatch)
    with fallback_server, ThreadingHTTPServer(("127.0.0.1", 0), _RequestHandler) as server:
        server.fake = fake
        threading.Thread(target=server.serve_forever, args=[_SHUTDOWN_POLL_SECONDS], daemon=True).start()
        monkeypatch.setenv("TUSHARE_URL", f"http://127.0.0.1:{server.server_port}/dataapi")
        monkeypatch.setenv("TUSHARE_TOKEN", TOKEN)
        try:
            yield fake
        finally:
            fake.shutdown_event.set()
            server.shutdown()
