"""The schemas of the bar table and the forecast table, and operations on bar tables.

A bar table has one row for each symbol and traded day, sorted by symbol and date; `symbol` is categorical. All prices
of a row share one adjustment, so `close / pre_close` is the true gross return, but price levels in different rows need
not be comparable. `volume` is in shares and `amount` is in the currency of the prices. A missing value is NaN.
"""

import hashlib
import math
from typing import Any

import numpy as np
import pandas as pd

PRICE_COLUMNS = ["open", "high", "low", "close"]
NUMERIC_COLUMNS = [*PRICE_COLUMNS, "pre_close", "volume", "amount"]
BAR_COLUMNS = ["symbol", "date", *NUMERIC_COLUMNS]
# `implied` is true where pre_close was derived from the previous row. `source` names the provider or the file.
PROVENANCE_COLUMNS = ["implied", "source"]

# Optional columns of a bar table.
HALTED_NEXT_COLUMN = "halted_next"  # 1 if the source reports a halt on the next trading day
UNCONFIRMED_COLUMN = "doubted"  # set by cleaning if the close is unconfirmed; no forecast may start from such a bar
MEMBER_COLUMN = "member"  # whether the symbol was in the study's universe on that date; true if the column is absent
PEER_COLUMN = (
    "peer"  # whether it was in the universe for training and ranking; equal to `member` if the column is absent
)
INDUSTRY_COLUMN = "industry_code"  # 0 if unknown
EXTERNAL_SCORE_COLUMN = "given_score"  # an externally computed score that a backtest evaluates
ST_COLUMN = "isst"  # 1 under special treatment (ST), which narrows the price limit; stored whenever a source has it

FORECAST_COLUMNS = ["symbol", "as_of", "date", "horizon", "price", "q05", "q95", "score", "stale"]
DERIVED_FORECAST_COLUMNS = [
    "change",
    "p_up",
    "percentile",
    "limit_up",
    "limit_down",
]  # the last columns of a forecast table
QUANTILES = (0.05, 0.5, 0.95)
MIN_TRAINING_BARS = 250  # training requires at least one symbol with this many bars

_SYMBOL_KEY_SHIFT = 24  # bits of a row key that hold the date
_DATE_KEY_OFFSET = 1 << 20  # days; keeps dates before 1970 positive
_FINGERPRINT_LENGTH = 16  # hexadecimal digits

Day = np.datetime64  # with a resolution of one day
Json = dict[str, Any]  # only for the program's external input and output


def to_day(value: object) -> Day:
    """Convert anything that `pd.Timestamp` accepts to a date."""
    return np.datetime64(pd.Timestamp(value).date(), "D")


def get_dates(table: pd.DataFrame, column: str = "date") -> np.ndarray:
    """Return `column` as a datetime64[D] array."""
    return table[column].to_numpy().astype("datetime64[D]")


def get_symbol_codes(bars: pd.DataFrame) -> np.ndarray:
    """Return each row's index into `get_symbols(bars)`."""
    return bars["symbol"].cat.codes.to_numpy()


def get_first_row_mask(bars: pd.DataFrame) -> np.ndarray:
    """Return a row mask that is true at each symbol's first bar."""
    return np.diff(get_symbol_codes(bars), prepend=-1) != 0


def get_last_row_mask(bars: pd.DataFrame) -> np.ndarray:
    """Return a row mask that is true at each symbol's last bar."""
    return np.diff(get_symbol_codes(bars), append=-1) != 0


def get_symbols(bars: pd.DataFrame) -> list[str]:
    """Return the categories of the `symbol` column, in the order of their codes."""
    return bars["symbol"].cat.categories.tolist()


def get_symbol_offsets(bars: pd.DataFrame) -> np.ndarray:
    """Return row offsets of shape (symbols + 1,): the rows of symbol `i` are `offsets[i]:offsets[i + 1]`."""
    symbol_codes = get_symbol_codes(bars)
    symbol_count = len(bars["symbol"].cat.categories)
    return np.searchsorted(symbol_codes, np.arange(symbol_count + 1, dtype=symbol_codes.dtype))


def compute_row_keys(bars: pd.DataFrame) -> np.ndarray:
    """Return one int64 key for each row, which sorts by symbol code and then by date."""
    return (
        (get_symbol_codes(bars).astype(np.int64) << _SYMBOL_KEY_SHIFT)
        + get_dates(bars).astype(np.int64)
        + _DATE_KEY_OFFSET
    )


def get_st_mask(bars: pd.DataFrame) -> np.ndarray | None:
    """Return a row mask of the bars under special treatment, or None if the table has no ST column."""
    return bars[ST_COLUMN].to_numpy() == 1 if ST_COLUMN in bars else None


def get_exogenous_columns(bars: pd.DataFrame) -> list[str]:
    """Return the names of the exogenous columns. They include the ST flag and the external score."""
    standard_columns = (
        *BAR_COLUMNS,
        *PROVENANCE_COLUMNS,
        HALTED_NEXT_COLUMN,
        UNCONFIRMED_COLUMN,
        MEMBER_COLUMN,
        PEER_COLUMN,
        INDUSTRY_COLUMN,
    )
    return [column for column in bars.columns if column not in standard_columns]


def sort_bars(bars: pd.DataFrame) -> pd.DataFrame:
    """Sort stably by symbol and date. The categories of `symbol` become the sorted symbols that have rows."""
    symbols = bars["symbol"].astype("category").cat.remove_unused_categories()
    bars = bars.assign(symbol=symbols.cat.reorder_categories(sorted(symbols.cat.categories)))
    row_keys = compute_row_keys(bars)
    if (np.diff(row_keys) < 0).any():
        bars = bars.take(np.argsort(row_keys, kind="stable"))
    return bars.reset_index(drop=True)


def concat_bars(tables: list[pd.DataFrame]) -> pd.DataFrame:
    """Concatenate and sort bar tables. Rows with the same symbol and date stay in the order of `tables`."""
    tables = [table for table in tables if len(table)]
    return sort_bars(pd.concat(tables, ignore_index=True)) if tables else create_empty_bars()


def create_empty_bars() -> pd.DataFrame:
    """Return a bar table without rows."""
    dtypes = {
        "symbol": "category",
        "date": "datetime64[s]",
        **dict.fromkeys(NUMERIC_COLUMNS, "float64"),
        "implied": bool,
        "source": str,
    }
    return pd.DataFrame({column: pd.Series(dtype=dtype) for column, dtype in dtypes.items()})


def filter_bars_by_date(bars: pd.DataFrame, since: object = None, until: object = None) -> pd.DataFrame:
    """Return the bars from `since` through `until`; `bars` itself if no row is outside. None means no bound."""
    dates = get_dates(bars)
    is_in_range = np.ones(len(bars), bool)
    if since is not None:
        is_in_range &= dates >= to_day(since)
    if until is not None:
        is_in_range &= dates <= to_day(until)
    return bars if is_in_range.all() else sort_bars(bars[is_in_range])


def compute_bar_fingerprint(bars: pd.DataFrame, until: Day | None = None) -> str:
    """Hash the bars through `until`. Later bars, and symbols that have only later bars, do not affect the result."""
    dates = get_dates(bars)
    rows = slice(None) if until is None else dates <= until
    symbol_codes = get_symbol_codes(bars)[rows]
    has_rows = np.bincount(symbol_codes, minlength=len(get_symbols(bars))) > 0
    hasher = hashlib.sha256("\n".join(bars["symbol"].cat.categories[has_rows]).encode())
    compact_codes = np.cumsum(has_rows, dtype=np.int32) - 1
    hasher.update(compact_codes[symbol_codes].data)
    hasher.update(dates[rows].astype(np.int64).data)
    for column in (
        *NUMERIC_COLUMNS,
        *get_exogenous_columns(bars),
        *bars.columns.intersection([MEMBER_COLUMN, INDUSTRY_COLUMN]),
    ):
        values = bars[column].to_numpy(float)[rows]
        hasher.update(np.where(np.isnan(values), -1.0, values).data)  # NaN has many bit patterns
    return hasher.hexdigest()[:_FINGERPRINT_LENGTH]


def to_json_records(table: pd.DataFrame) -> list[Json]:
    """Return one JSON-compatible dict for each row, with dates as YYYY-MM-DD and None for NaN."""
    date_columns = {column: get_dates(table, column).astype(str) for column in table.select_dtypes("datetime").columns}
    cells = table.assign(**date_columns).astype(object)
    return cells.where(cells.notna(), None).to_dict("records")


def to_json_safe(value: Any) -> Any:
    """Replace NaN and infinities with None, recursively in dicts and lists."""
    if isinstance(value, dict):
        return {key: to_json_safe(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(to_json_safe, value))
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    return value
