"""The Tushare Pro data provider. Baostock is the fallback for the endpoints that the account cannot use."""

import logging
from collections.abc import Callable, Sequence
from functools import cached_property, partial

import numpy as np
import pandas as pd

from morrow.components.domain.bars import Day, to_day
from morrow.components.domain.errors import MorrowError
from morrow.components.domain.messages import Message
from morrow.components.market.securities import Securities, Security
from morrow.components.market.symbols import InstrumentType, get_instrument_type, is_former_beijing_code
from morrow.components.sources.providers.base import DataProvider, IndustryRecord, UnsupportedDataError
from morrow.components.sources.providers.tushare_client import TushareClient

log = logging.getLogger(__name__)
_MAX_ROWS_PER_RESPONSE = 6000
_MAX_ROWS_BY_ENDPOINT = {"fund_daily": 800}  # the true limit is unknown; too low a value only costs a request
_SYMBOL_BATCH_SIZE = 500
_BAR_ENDPOINTS = {InstrumentType.STOCK: "daily", InstrumentType.FUND: "fund_daily", InstrumentType.INDEX: "index_daily"}
_DAILY_BASIC_FIELDS = {"turn": "turnover_rate", "pettm": "pe_ttm", "pbmrq": "pb", "psttm": "ps_ttm"}
_KEY_COLUMNS = ["ts_code", "trade_date"]
_LISTING_FIELDS = ["ts_code", "name", "industry", "list_date", "delist_date"]
_MAX_NAME_CHANGE_ROWS = 10_000
_ST_NAME_PATTERN = r"[GS]?\*?ST"  # G and S are prefixes from the share reform of 2005-2006
_BEIJING_RENUMBERING_END = np.datetime64("2025-11-01")
# index_weight documents the CSI 300 under its Shenzhen code. Under the Shanghai code it can be empty or truncated.
_INDEX_CODES = {"000300.SH": ("399300.SZ", "000300.SH"), "000905.SH": ("000905.SH",)}
_INDEX_SIZES = {"000300.SH": 300, "000905.SH": 500}
_MIN_TOTAL_WEIGHT_PERCENT = 99
_MEMBER_LIST_LOOKBACK = np.timedelta64(45, "D")


def _to_iso_date(value: object) -> str | None:
    return str(to_day(str(value))) if value else None


def _parse_securities(listing: pd.DataFrame) -> Securities:
    return {
        symbol: Security(name, None, _to_iso_date(listing_date), _to_iso_date(delisting_date))
        for symbol, name, _, listing_date, delisting_date in listing.to_numpy()
    }


def _is_complete_list(members: pd.DataFrame, index: str) -> bool:
    total_weight = pd.to_numeric(members["weight"], errors="coerce").sum()
    return len(members) >= _INDEX_SIZES[index] or total_weight >= _MIN_TOTAL_WEIGHT_PERCENT


def _format_date(date: Day) -> str:
    return str(date).replace("-", "")  # Tushare silently misreads a date with dashes


def _join_exogenous_columns(
    bars: pd.DataFrame, exogenous_columns: Sequence[str], fetch_basics: Callable[[], pd.DataFrame]
) -> pd.DataFrame:
    """Add `symbol` and the `exogenous_columns`. `fetch_basics` returns `daily_basic` and is called only if needed."""
    unsupported_columns = set(exogenous_columns) - _DAILY_BASIC_FIELDS.keys()
    if unsupported_columns:
        raise UnsupportedDataError(
            Message(
                "Tushare does not provide the extras {columns}. It provides {supported}.",
                columns=", ".join(sorted(unsupported_columns)),
                supported=", ".join(_DAILY_BASIC_FIELDS),
            )
        )
    if exogenous_columns and len(bars):
        names_by_field = {_DAILY_BASIC_FIELDS[name]: name for name in exogenous_columns}
        key_types = dict.fromkeys(_KEY_COLUMNS, "str")
        basics = fetch_basics().reindex(columns=[*_KEY_COLUMNS, *names_by_field]).rename(columns=names_by_field)
        bars = bars.astype(key_types).merge(basics.astype(key_types), how="left")
    return bars.assign(symbol=bars["ts_code"])


class TushareProvider(DataProvider):
    """Tushare Pro's endpoints. One that the account cannot use raises `UnsupportedDataError`."""

    name = "tushare"
    max_rows_per_request = _MAX_ROWS_PER_RESPONSE
    cross_section_instruments = (InstrumentType.STOCK,)

    def __init__(self, timeout_seconds: float, calls_per_minute: int) -> None:
        self._client = TushareClient(timeout_seconds, calls_per_minute)

    @cached_property
    def _code_changes(self) -> dict[str, str]:
        try:
            mapping = self._client.query_endpoint("bse_mapping")
        except UnsupportedDataError as error:
            log.warning(Message("Former Beijing codes cannot be mapped to their 920 codes. {error}", error=error))
            return {}
        return dict(zip(mapping["o_code"], mapping["n_code"]))

    def fetch_code_changes(self) -> dict[str, str]:
        """Return the current code of each renumbered Beijing stock; empty if the account cannot use `bse_mapping`."""
        return self._code_changes

    def _list_codes(self, symbol: str, start: Day) -> list[str]:
        """Return the codes under which the stock can have rows from `start` on, the current code first."""
        if is_former_beijing_code(symbol) and symbol in self._code_changes:
            return [self._code_changes[symbol], symbol]
        if (
            symbol.endswith(".BJ")
            and get_instrument_type(symbol) is InstrumentType.STOCK
            and start < _BEIJING_RENUMBERING_END
        ):
            return [symbol, *(former for former, current in self._code_changes.items() if current == symbol)]
        return [symbol]

    def _replace_former_codes(self, rows: pd.DataFrame) -> pd.DataFrame:
        if not any(map(is_former_beijing_code, rows["ts_code"].tolist())):
            return rows
        return rows.assign(ts_code=rows["ts_code"].map(lambda code: self._code_changes.get(code, code)))

    def _fetch_symbol_rows(self, endpoint: str, symbol: str, start: Day, end: Day) -> pd.DataFrame:
        """Return the rows under all of the stock's codes, labeled with `symbol`."""
        responses = [self._query_date_range(endpoint, code, start, end) for code in self._list_codes(symbol, start)]
        if len(responses) == 1:
            return responses[0]
        return pd.concat(responses).assign(ts_code=symbol).drop_duplicates(_KEY_COLUMNS)

    def _fetch_date_rows(self, endpoint: str, date: Day, symbols: Sequence[str]) -> pd.DataFrame:
        """Return the rows of all stocks, labeled with their current codes."""
        rows = self._query_date(endpoint, date, symbols)
        renamed_rows = self._replace_former_codes(rows)
        is_duplicate = renamed_rows["ts_code"].isin(rows["ts_code"]) & (renamed_rows["ts_code"] != rows["ts_code"])
        return renamed_rows[~is_duplicate]

    def _query_date_range(self, endpoint: str, symbol: str, start: Day, end: Day) -> pd.DataFrame:
        """Return the rows of one code, paging backward in time: the row limit drops the oldest rows."""
        response = self._client.query_endpoint(
            endpoint, ts_code=symbol, start_date=_format_date(start), end_date=_format_date(end)
        )
        if len(response) < _MAX_ROWS_BY_ENDPOINT.get(endpoint, _MAX_ROWS_PER_RESPONSE):
            return response
        oldest_date = to_day(str(response["trade_date"].min()))
        if oldest_date > end:
            raise MorrowError(
                Message(
                    "Tushare returned rows of {symbol} that are all after the requested end date {end}.",
                    symbol=symbol,
                    end=end,
                )
            )
        if oldest_date <= start:
            return response
        earlier_rows = self._query_date_range(endpoint, symbol, start, oldest_date - np.timedelta64(1, "D"))
        return pd.concat([response, earlier_rows])

    def _query_date(self, endpoint: str, date: Day, symbols: Sequence[str]) -> pd.DataFrame:
        """Return the rows of one date. If they reach the row limit, request the missing `symbols` by code."""
        response = self._client.query_endpoint(endpoint, trade_date=_format_date(date))
        if len(response) < _MAX_ROWS_PER_RESPONSE:
            return response
        missing_symbols = sorted(set(symbols) - set(response["ts_code"]))
        responses = [response]
        for offset in range(0, len(missing_symbols), _SYMBOL_BATCH_SIZE):
            codes = ",".join(missing_symbols[offset : offset + _SYMBOL_BATCH_SIZE])
            responses.append(self._client.query_endpoint(endpoint, ts_code=codes, trade_date=_format_date(date)))
        return pd.concat(responses)

    def fetch_history(self, symbol: str, start: Day, end: Day, exogenous_columns: Sequence[str]) -> pd.DataFrame:
        """Return the unadjusted daily rows of `symbol`, with `exogenous_columns` if it is a stock."""
        instrument = get_instrument_type(symbol)
        bars = self._fetch_symbol_rows(_BAR_ENDPOINTS[instrument], symbol, start, end)
        fetch_basics = partial(self._fetch_symbol_rows, "daily_basic", symbol, start, end)
        return _join_exogenous_columns(
            bars, exogenous_columns if instrument is InstrumentType.STOCK else (), fetch_basics
        )

    def fetch_cross_section(
        self, instrument: InstrumentType, date: Day, symbols: Sequence[str], exogenous_columns: Sequence[str]
    ) -> pd.DataFrame:
        """Return the rows of all stocks on `date`, with `exogenous_columns`."""
        bars = self._fetch_date_rows("daily", date, symbols)
        fetch_basics = partial(self._fetch_date_rows, "daily_basic", date, symbols)
        return _join_exogenous_columns(bars, exogenous_columns, fetch_basics)

    def get_exogenous_columns(self, requested_columns: Sequence[str]) -> Sequence[str]:
        """Return `requested_columns`: the others are not fetched, because they need a separate request."""
        return requested_columns

    def _fetch_listing(self, list_status: str) -> pd.DataFrame:
        response = self._client.query_endpoint("stock_basic", list_status=list_status, fields=",".join(_LISTING_FIELDS))
        if len(response) >= _MAX_ROWS_PER_RESPONSE:
            raise UnsupportedDataError(
                Message(
                    "Tushare's `stock_basic` reached the limit of {limit:,} rows, so the list may be incomplete.",
                    limit=_MAX_ROWS_PER_RESPONSE,
                )
            )
        listing = response.reindex(columns=_LISTING_FIELDS).astype(object)
        return listing.where(listing.notna(), None)

    @cached_property
    def _listed_stocks(self) -> pd.DataFrame:
        return self._fetch_listing("L")

    @cached_property
    def _listing(self) -> pd.DataFrame:
        """The listed (L), delisted (D) and suspended (P) stocks."""
        return pd.concat([self._listed_stocks, self._fetch_listing("D"), self._fetch_listing("P")])

    def fetch_listed_securities(self) -> Securities:
        """Return the names and listing dates of the currently listed stocks."""
        return _parse_securities(self._listed_stocks)

    def fetch_securities(self) -> Securities:
        """Return the names and listing dates of the listed, delisted and suspended stocks."""
        return _parse_securities(self._listing)

    def fetch_industries(self, today: Day) -> list[IndustryRecord]:
        """Return each stock's current industry, dated `today` because Tushare has no industry history."""
        return [IndustryRecord(symbol, str(today), name) for symbol, _, name, *_ in self._listing.to_numpy() if name]

    def fetch_index_members(self, index: str, date: Day) -> list[str]:
        """Return the latest complete month-end list of the 45 days through `date`."""
        start_date = _format_date(date - _MEMBER_LIST_LOOKBACK)
        for index_code in _INDEX_CODES[index]:
            response = self._client.query_endpoint(
                "index_weight", index_code=index_code, start_date=start_date, end_date=_format_date(date)
            )
            rows = response.reindex(columns=["trade_date", "con_code", "weight"])
            latest_list = rows[rows["trade_date"] == rows["trade_date"].max()].drop_duplicates("con_code")
            if _is_complete_list(latest_list, index):
                return sorted(latest_list["con_code"])
        return []

    @cached_property
    def _name_changes(self) -> pd.DataFrame:
        """All rows, paged by offset: the endpoint's date filters drop the rows that have no announcement date."""
        fetch_page = partial(self._client.query_endpoint, "namechange", fields="ts_code,name,start_date")
        pages = [fetch_page()]
        while len(pages[-1]) >= _MAX_NAME_CHANGE_ROWS:
            pages.append(fetch_page(offset=sum(map(len, pages))))
            if pages[-1].equals(pages[-2]):
                raise UnsupportedDataError(Message("Tushare's `namechange` ignores the offset parameter."))
        rows = pd.concat(pages, ignore_index=True).dropna(subset=["ts_code", "name", "start_date"])
        if rows.empty:
            raise UnsupportedDataError(Message("Tushare's `namechange` returned no rows."))
        return rows

    @cached_property
    def _st_changes(self) -> pd.DataFrame:
        """Each flag applies until the symbol's next row, because the endpoint's `end_date` is often missing."""
        rows = self._replace_former_codes(self._name_changes)
        changes = pd.DataFrame(
            {
                "symbol": rows["ts_code"].astype("str"),
                "date": pd.to_datetime(rows["start_date"].astype("str"), format="%Y%m%d").astype("datetime64[s]"),
                "is_st": rows["name"].str.normalize("NFKC").str.strip().str.match(_ST_NAME_PATTERN).astype(float),
            }
        )
        return changes.sort_values("date", kind="stable")

    def fetch_st_flags(self, keys: pd.DataFrame) -> np.ndarray:
        """Return whether each row of `keys` had an ST name on its date; NaN if no name is recorded by then."""
        current_keys = self._replace_former_codes(keys.rename(columns={"symbol": "ts_code"}))
        sorted_keys = current_keys.rename(columns={"ts_code": "symbol"}).astype({"symbol": "str"})
        sorted_keys = sorted_keys.assign(row_index=np.arange(len(keys))).sort_values("date")
        flags = pd.merge_asof(sorted_keys, self._st_changes, on="date", by="symbol")
        return flags.sort_values("row_index")["is_st"].to_numpy()

    def is_market_closed(self, date: Day) -> bool:
        """Return whether Tushare's calendar marks `date` as closed; False if the query fails."""
        try:
            response = self._client.query_endpoint(
                "trade_cal", exchange="SSE", start_date=_format_date(date), end_date=_format_date(date)
            )
        except MorrowError:
            return False
        return "is_open" in response and [str(flag) for flag in response["is_open"]] == ["0"]
