"""A fake Baostock server on loopback that implements the TCP protocol."""

import json
import socket
import struct
import threading
import time
import zlib
from contextlib import contextmanager
from functools import partial
from socketserver import StreamRequestHandler, ThreadingTCPServer

from morrow.components.sources.providers.baostock_limits import BanHistory

_CROSS_SECTION_FIELDS = (
    "date,code,open,high,low,close,preclose,volume,amount,adjustflag,turn,tradestatus,pctChg,"
    "peTTM,pbMRQ,psTTM,pcfNcfTTM,isST"
)
_ERROR_RESPONSES = {
    "blacklisted": ("10001011", "黑名单用户，请与管理员联系"),
    "outdated": ("10001004", "客户端版本号过期"),
    "lapsed": ("10001001", "用户未登录"),
    "error": ("10005001", "系统级别错误"),
}
_CONNECTION_FAULTS = ("silent", "closed", "reset")
_COMPRESSED_MESSAGE_TYPES = ("96", "99", "9B")
_SEPARATOR = "\1"
_HEADER_LENGTH = 21
_MESSAGE_TYPE_SLICE = slice(8, 10)
_SILENCE_SECONDS = 30
_SHUTDOWN_POLL_SECONDS = 0.02


def _encode_message(message_type, *fields):
    body = _SEPARATOR.join(fields)
    if message_type in _COMPRESSED_MESSAGE_TYPES:
        terminator = "\n" if message_type == "96" else ""
        content = zlib.compress((body + terminator).encode())
    else:
        content = (body + _SEPARATOR).encode()
    header = _SEPARATOR.join(["00.9.40", message_type, f"{len(content):010d}"])
    return header.encode() + content + b"<![CDATA[]]>\n"


def _to_baostock_code(symbol):
    """Convert "600000.SH" to "sh.600000"."""
    return f"{symbol[-2:].lower()}.{symbol[:6]}"


def _encode_records(records):
    return json.dumps({"record": records}, ensure_ascii=False)


def _encode_page(records, page_number, page_size):
    """Return the response fields of one page. Both numbers are strings, and `page_number` starts at 1."""
    start_index = (int(page_number) - 1) * int(page_size)
    return page_number, page_size, _encode_records(records[start_index : start_index + int(page_size)])


class FakeBaostock:
    """The data, injected faults and request log of the fake server.

    Attributes:
        rows: The bars to serve, in the layout of `synthetic.generate_rows`.
        securities: [name, listing date, delisting date or ""] by symbol.
        industries: The industry name by symbol.
        member_lists: By index symbol, the constituents by the date on which they take effect.
        closed_dates: The dates that the trading calendar reports as holidays.
        supports_cross_sections: If false, a query for all symbols on one date returns no rows.
        faults: By request index or method name, one of `_CONNECTION_FAULTS` or a key of `_ERROR_RESPONSES`.
        response_delay_seconds: The delay before every response.
        delays: Seconds by method name, which override `response_delay_seconds`.
        requests: The fields of every request received, starting with the method name.
        request_times: The `time.monotonic()` of every request.
        connections: The number of connections accepted.
        shutdown_event: Interrupts the delays when the server stops.
    """

    def __init__(self, rows):
        self.rows = rows
        self.securities = {}
        self.industries = {}
        self.member_lists = {}
        self.closed_dates = []
        self.supports_cross_sections = True
        self.faults = {}
        self.response_delay_seconds = 0
        self.delays = {}
        self.requests = []
        self.request_times = []
        self.connections = 0
        self.shutdown_event = threading.Event()

    def get_requests(self, method):
        """Return the logged requests for `method`."""
        return [request for request in self.requests if request[0] == method]

    def build_response(self, message_type, method, user, *parameters):
        """Return the encoded success response. Login and logout have no result fields."""
        queries = {
            "33": self._query_trade_dates,
            "45": self._query_securities,
            "59": self._query_industries,
            "61": partial(self._query_members, "000300.SH"),
            "65": partial(self._query_members, "000905.SH"),
            "95": self._query_history,
            "98": partial(self._query_cross_section, r"6.*SH|[03][^9].*SZ"),  # stocks
            "9A": partial(self._query_cross_section, r"5.*SH|1.*SZ"),  # funds
        }
        result_fields = queries[message_type](*parameters) if message_type in queries else ()
        response_type = "9B" if message_type == "9A" else f"{int(message_type) + 1:02d}"
        return _encode_message(response_type, "0", "success", method, user, *result_fields)

    def _select_bars(self, row_mask, fields):
        rows = self.rows[row_mask].rename(columns={"pre_close": "preclose"})
        rows = rows.assign(code=rows["symbol"].map(_to_baostock_code), tradestatus=(rows["volume"] > 0).astype(int))
        return rows.reindex(columns=fields.split(","), fill_value="").astype(str).to_numpy().tolist()

    def _query_history(self, page_number, page_size, code, fields, start_date, end_date, *parameters):
        symbol = f"{code[3:]}.{code[:2].upper()}"
        row_mask = (self.rows["symbol"] == symbol) & self.rows["date"].between(start_date, end_date)
        page = _encode_page(self._select_bars(row_mask, fields), page_number, page_size)
        return *page, code, fields, start_date, end_date, *parameters

    def _query_cross_section(self, symbol_pattern, date, *_):
        row_mask = (self.rows["date"] == date) & self.rows["symbol"].str.match(symbol_pattern)
        records = self._select_bars(row_mask & self.supports_cross_sections, _CROSS_SECTION_FIELDS)
        return _encode_records(records), _CROSS_SECTION_FIELDS

    def _query_securities(self, page_number, page_size, *parameters):
        records = [
            [_to_baostock_code(symbol), name, listing_date, delisting_date, "1", "0" if delisting_date else "1"]
            for symbol, (name, listing_date, delisting_date) in self.securities.items()
        ]
        page = _encode_page(records, page_number, page_size)
        return *page, *parameters, "code,code_name,ipoDate,outDate,type,status"

    def _query_industries(self, page_number, page_size, *parameters):
        records = [
            ["2024-06-24", _to_baostock_code(symbol), "", industry, "证监会行业分类"]
            for symbol, industry in self.industries.items()
        ]
        page = _encode_page(records, page_number, page_size)
        return *page, *parameters, "updateDate,code,code_name,industry,industryClassification"

    def _query_members(self, index_symbol, page_number, page_size, date):
        members_by_date = self.member_lists.get(index_symbol, {})
        update_date = max((start_date for start_date in members_by_date if start_date <= date), default=None)
        records = [[update_date, _to_baostock_code(symbol), ""] for symbol in members_by_date.get(update_date, [])]
        return *_encode_page(records, page_number, page_size), date, "updateDate,code,code_name"

    def _query_trade_dates(self, page_number, page_size, start_date, end_date):
        records = [[start_date, "0" if start_date in self.closed_dates else "1"]]
        return *_encode_page(records, page_number, page_size), start_date, end_date, "calendar_date,is_trading_day"


class _RequestHandler(StreamRequestHandler):
    """Serves one connection from `self.server.fake`."""

    def handle(self):
        fake = self.server.fake
        fake.connections += 1
        fault = None
        for line in self.rfile:
            message = line.decode()
            fields = message[_HEADER_LENGTH:].split(_SEPARATOR)[:-1]
            method = fields[0]
            if fault != "lapsed":  # an expired login fails every later request on its connection
                fault = fake.faults.get(len(fake.requests)) or fake.faults.get(method)
            fake.requests.append(fields)
            fake.request_times.append(time.monotonic())
            if fault == "reset":
                self._reset_connection()
            if fault == "silent":
                fake.shutdown_event.wait(_SILENCE_SECONDS)
            if fault in _CONNECTION_FAULTS:
                return
            fake.shutdown_event.wait(fake.delays.get(method, fake.response_delay_seconds))
            if fault:
                self.wfile.write(_encode_message("01", *_ERROR_RESPONSES[fault]))
            else:
                self.wfile.write(fake.build_response(message[_MESSAGE_TYPE_SLICE], *fields))

    def _reset_connection(self):
        """Close the socket with a linger time of 0, which sends RST instead of FIN."""
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.rfile.close()
        self.connection.close()


@contextmanager
def start_fake_baostock(rows, monkeypatch):
    """Serve `rows` on a free port, set `BAOSTOCK_ADDRESS` to it, and yield the `FakeBaostock`."""
    fake = FakeBaostock(rows)
    with ThreadingTCPServer(("127.0.0.1", 0), _RequestHandler) as server:
        server.fake = fake
        threading.Thread(target=server.serve_forever, args=[_SHUTDOWN_POLL_SECONDS], daemon=True).start()
        address = f"127.0.0.1:{server.server_address[1]}"
        monkeypatch.setenv("BAOSTOCK_ADDRESS", address)
        monkeypatch.setenv("BAOSTOCK_REQUEST_INTERVAL", "0")
        try:
            yield fake
        finally:
            fake.shutdown_event.set()
            server.shutdown()
            BanHistory(address).path.unlink(missing_ok=True)  # a later test can get the same port
