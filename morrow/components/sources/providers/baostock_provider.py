"""The Baostock data provider, which needs no account."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from morrow.components.domain.bars import Day, to_day
from morrow.components.domain.errors import MorrowError
from morrow.components.domain.messages import Message
from morrow.components.market.securities import Securities, Security
from morrow.components.market.symbols import InstrumentType, get_instrument_type
from morrow.components.sources.providers.baostock_connection import BaostockConnection
from morrow.components.sources.providers.base import (
    PROVIDER_EXOGENOUS_COLUMNS,
    DataProvider,
    IndustryRecord,
    UnsupportedDataError,
)

_BAR_FIELDS = "date,code,open,high,low,close,preclose,volume,amount"
_FIELDS_BY_INSTRUMENT = {
    InstrumentType.STOCK: f"{_BAR_FIELDS},tradestatus,turn,isST,peTTM,pbMRQ,psTTM,pcfNcfTTM",
    InstrumentType.FUND: f"{_BAR_FIELDS},tradestatus,turn",
    InstrumentType.INDEX: _BAR_FIELDS,
}
_CROSS_SECTION_METHODS = {
    InstrumentType.STOCK: "query_daily_history_k_AStock",
    InstrumentType.FUND: "query_daily_history_k_ETF",
}
_INDEX_MEMBER_METHODS = {"000300.SH": "query_hs300_stocks", "000905.SH": "query_zz500_stocks"}
_UNADJUSTED_FLAG = "3"
_FUND_HISTORY_START = np.datetime64("2026-01-05")


class BaostockProvider(DataProvider):
    """Baostock's endpoints. The constructor blocks while another process on this machine is connected."""

    name = "baostock"
    max_rows_per_request = 2000
    cross_section_instruments = tuple(_CROSS_SECTION_METHODS)

    def __init__(self, timeout_seconds: float, max_requests_per_day: int) -> None:
        self._connection = BaostockConnection(timeout_seconds, max_requests_per_day)

    def _query_with_symbols(self, method: str, **arguments: str) -> pd.DataFrame:
        """Run a query and add `symbol`: the code `sh.600000` becomes `600000.SH`."""
        response = self._connection.query_table(method, **arguments)
        codes = response["code"] if len(response) else pd.Series(dtype="str")
        return response.assign(symbol=codes.str[3:] + "." + codes.str[:2].str.upper())

    def fetch_history(self, symbol: str, start: Day, end: Day, exogenous_columns: Sequence[str]) -> pd.DataFrame:
        """Return the unadjusted daily rows of `symbol`. A Beijing stock raises `UnsupportedDataError`."""
        if symbol.endswith(".BJ"):
            raise UnsupportedDataError(Message("Baostock has no Beijing stocks. Use Tushare or a file."))
        return self._query_history(symbol, start, end, _FIELDS_BY_INSTRUMENT[get_instrument_type(symbol)])

    def _query_history(self, symbol: str, start: Day, end: Day, fields: str) -> pd.DataFrame:
        return self._query_with_symbols(
            "query_history_k_data_plus",
            code=f"{symbol[-2:].lower()}.{symbol[:6]}",
            fields=fields,
            start_date=str(start),
            end_date=str(end),
            frequency="d",
            adjustflag=_UNADJUSTED_FLAG,
        )

    def get_history_start(self, instrument: InstrumentType) -> Day | None:
        """Return the first date with fund bars; None for stocks and indices."""
        return _FUND_HISTORY_START if instrument is InstrumentType.FUND else None

    def fetch_cross_section(
        self, instrument: InstrumentType, date: Day, symbols: Sequence[str], exogenous_columns: Sequence[str]
    ) -> pd.DataFrame:
        """Return the rows of all stocks or all funds on `date`, whatever `symbols` is."""
        return self._query_with_symbols(_CROSS_SECTION_METHODS[instrument], date=str(date))

    def get_exogenous_columns(self, requested_columns: Sequence[str]) -> Sequence[str]:
        """Return all exogenous columns, because Baostock sends them with the bars."""
        return PROVIDER_EXOGENOUS_COLUMNS

    def fetch_securities(self) -> Securities:
        """Return the names and listing dates of all securities, including delisted ones."""
        response = self._query_with_symbols("query_stock_basic")
        rows = response.reindex(columns=["symbol", "code_name", "ipoDate", "outDate"]).fillna("")
        return {
            symbol: Security(name or None, None, listing_date or None, delisting_date or None)
            for symbol, name, listing_date, delisting_date in rows.to_numpy()
        }

    def fetch_industries(self, today: Day) -> list[IndustryRecord]:
        """Return each stock's industry, dated by its `updateDate` or else `today`."""
        response = self._query_with_symbols("query_stock_industry")
        rows = response.reindex(columns=["symbol", "updateDate", "industry"]).dropna(subset="industry")
        return [IndustryRecord(*row) for row in rows.fillna(str(today)).to_numpy()]

    def fetch_index_members(self, index: str, date: Day) -> list[str]:
        """Return the sorted constituents of `index`; empty if the list is dated after `date`."""
        response = self._query_with_symbols(_INDEX_MEMBER_METHODS[index], date=str(date))
        if len(response) and response["updateDate"].max() > str(date):
            return []  # a list from after `date` would cause look-ahead bias
        return sorted(response["symbol"])

    def is_market_closed(self, date: Day) -> bool:
        """Return whether Baostock's calendar marks `date` as closed; False if the query fails."""
        try:
            response = self._connection.query_table("query_trade_dates", start_date=str(date), end_date=str(date))
        except MorrowError:
            return False
        return "is_trading_day" in response and response["is_trading_day"].tolist() == ["0"]

    def fetch_st_flags(self, keys: pd.DataFrame) -> np.ndarray:
        """Return the `isST` value of each row of `keys`; NaN for a Beijing stock or a date without a bar."""
        covered_keys = keys[~keys["symbol"].str.endswith(".BJ")]
        if covered_keys.empty:
            return np.full(len(keys), np.nan)
        symbols = covered_keys["symbol"].unique()
        dates = [to_day(date) for date in covered_keys["date"].unique()]
        if len(symbols) <= len(dates):  # use whichever query needs fewer requests
            responses = [self._query_history(symbol, min(dates), max(dates), "date,code,isST") for symbol in symbols]
        else:
            responses = [self.fetch_cross_section(InstrumentType.STOCK, date, [], []) for date in dates]
        flags = pd.concat(responses).reindex(columns=["symbol", "date", "isST"])
        flags = flags.astype({"symbol": "str", "date": "datetime64[s]"}).drop_duplicates(["symbol", "date"])
        return pd.to_numeric(keys.merge(flags, how="left")["isST"], errors="coerce").to_numpy(float)

    def close(self) -> None:
        """Log out and release the machine-wide connection lock."""
        self._connection.close()
