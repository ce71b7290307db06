"""Conversion of a `RawTable` to bars: traded days only, in shares and currency units, with a `pre_close`."""

import re
from collections.abc import Sequence
from datetime import datetime

import numpy as np
import pandas as pd

from morrow.components.domain import clock
from morrow.components.domain.bars import (
    BAR_COLUMNS,
    HALTED_NEXT_COLUMN,
    NUMERIC_COLUMNS,
    PRICE_COLUMNS,
    ST_COLUMN,
    get_dates,
    get_first_row_mask,
    get_symbol_codes,
    get_symbols,
    sort_bars,
)
from morrow.components.domain.data_quality import DataIssue, Severity, build_row_issues
from morrow.components.domain.errors import InvalidInputError
from morrow.components.domain.messages import Message
from morrow.components.market.cleaning import drop_duplicate_bars
from morrow.components.market.incomplete_bars import drop_incomplete_bars
from morrow.components.market.symbols import (
    find_mainland_symbol,
    find_unqualified_code,
    infer_symbol_from_file_name,
    parse_symbol_cell,
)
from morrow.components.sources.readers import cells
from morrow.components.sources.readers.columns import Column, match_header_fields, normalize_header
from morrow.components.sources.readers.layouts import convert_to_long_format
from morrow.components.sources.readers.pre_close import ADJUSTMENT_COLUMNS, derive_pre_close
from morrow.components.sources.readers.st_columns import derive_st_column, read_st_evidence
from morrow.components.sources.readers.subtractive_adjustment import convert_to_ratio_adjustment, drop_negative_series
from morrow.components.sources.readers.symbol_inference import append_exchanges, resolve_bare_codes
from morrow.components.sources.readers.table import RawTable
from morrow.components.sources.readers.units import convert_turnover_to_amount, normalize_units

_NUMERIC_FIELDS = (*NUMERIC_COLUMNS, *ADJUSTMENT_COLUMNS, "change_fraction", "turnover_value", "tick_volume")
_SAVED_INDEX_HEADERS = ("", "index", "unnamed: 0")
_ST_FLAG_PATTERN = r"1(\.0)?|true|是|y(es)?"
_HALT_PATTERNS_BY_FIELD = {"trading": r"0(\.0)?|false|.*停牌.*", "halted": r"1(\.0)?|true|是"}
_MAX_INCONSISTENT_HIGH_SHARE = 0.02  # of the bars of a headerless table
_MIN_GAP_COUNT = 5  # gaps between bars that are needed to infer the frequency
_MIN_LONG_GAP_DAYS = 5
_MAX_LONG_GAP_SHARE = 0.6
_MIN_MONTHLY_GAP_DAYS = 20
_UNREPORTED_VOLUME_RADIUS = 10  # bars on each side
_MIN_UNREPORTED_VOLUME_BARS = 3  # within that radius
_MAX_SYMBOL_BYTES = 80
_MAX_NAME_LENGTH = 80
_MAX_QUOTED_LINE_LENGTH = 80
_MAX_QUOTED_HEADER_LENGTH = 200


def parse_bar_table(
    table: RawTable,
    name: str,
    source: str,
    extras: Sequence[str] = (),
    saved_at: datetime | None = None,
    convert_adjustment: bool = True,
) -> tuple[pd.DataFrame, list[DataIssue]]:
    """Return the bars of `table`, sorted by symbol and date, and their data issues.

    `name` gives the symbol if neither a column nor the title does. `source` fills the `source` column. `extras` are
    further numeric columns to keep where present. A bar whose session had not closed at `saved_at` is dropped. With
    `convert_adjustment=False`, prices that are adjusted by subtraction are returned unchanged.
    """
    truncated_line = table.truncated_line
    table = convert_to_long_format(table)
    fields = _resolve_fields(table)
    exogenous_indices = _find_exogenous_columns(table.header, fields, extras)
    default_name = table.title if find_mainland_symbol(table.title) else name
    bars, bare_codes = _parse_rows(table, fields, exogenous_indices, default_name)
    issues = _build_truncation_issues(bars, truncated_line)
    bars = _drop_untraded_bars(bars)
    issues += _build_invalid_price_issues(bars)
    if table.is_headerless:
        _validate_default_column_order(bars)
    bars, duplicate_issues = drop_duplicate_bars(bars)
    bars, frequency_issues = _drop_non_daily_symbols(bars)
    bars = resolve_bare_codes(bars, bare_codes, fields)
    bars = normalize_units(bars, fields, table.header)
    bars, incomplete_bar_issues = drop_incomplete_bars(bars, clock.get_current_time(), saved_at)
    if convert_adjustment:
        bars, conversion_issues = convert_to_ratio_adjustment(bars)
        issues += conversion_issues
    # qlib's `factor` accompanies adjusted prices. The other factor headers usually accompany unadjusted ones.
    expect_unadjusted = "factor" in fields and normalize_header(fields["factor"].name).name != "factor"
    bars = derive_pre_close(bars, expect_unadjusted)
    if convert_adjustment:
        bars, negative_price_issues = drop_negative_series(bars)
        issues += negative_price_issues
    bars["source"] = pd.Categorical.from_codes(np.zeros(len(bars), np.int8), [source])
    bars = derive_st_column(bars)
    flag_columns = [
        column for column in (ST_COLUMN, HALTED_NEXT_COLUMN) if column in bars and column not in exogenous_indices
    ]
    output_columns = [*BAR_COLUMNS, *exogenous_indices, *flag_columns, "implied", "source"]
    return bars[output_columns], issues + duplicate_issues + frequency_issues + incomplete_bar_issues


def _resolve_fields(table: RawTable) -> dict[str, Column]:
    """Return the column of each recognized field. `date` and `close` are required."""
    columns_by_field = match_header_fields(table.header[: table.rows.shape[1]])
    for field, (first, *duplicates) in columns_by_field.items():
        if field not in ("symbol", "date", *NUMERIC_COLUMNS):
            continue
        for duplicate in duplicates:
            if not table.rows[first.column_index].equals(table.rows[duplicate.column_index]):
                raise InvalidInputError(
                    Message(
                        "the columns {one!r} and {other!r} could both be the {field}. Remove one.",
                        one=first.name,
                        other=duplicate.name,
                        field=field,
                    )
                )
    fields = {field: columns[0] for field, columns in columns_by_field.items()}
    if "close" not in fields and "adjusted_close" in fields:
        fields["close"] = fields.pop("adjusted_close")
    if "date" not in fields and table.header and table.header[0].strip().lower() in _SAVED_INDEX_HEADERS:
        fields["date"] = Column(0, Message("the first column"), 1)
    missing_fields = [field for field in ("date", "close") if field not in fields]
    if missing_fields:
        raise InvalidInputError(
            Message(
                "no {missing} column among {header}. Name the columns date and close.",
                missing=missing_fields[0] if len(missing_fields) == 1 else Message("date or close"),
                header=", ".join(table.header)[:_MAX_QUOTED_HEADER_LENGTH],
            )
        )
    return fields


def _find_exogenous_columns(header: list[str], fields: dict[str, Column], names: Sequence[str]) -> dict[str, int]:
    """Return the column index of each of `names` that is in `header`, and that of the ST flag."""
    indices_by_header = {normalize_header(text).name: index for index, text in enumerate(header)}
    indices = {}
    for name in names:
        normalized_name = normalize_header(name).name
        if normalized_name in indices_by_header:
            indices[name] = indices_by_header[normalized_name]
    if "st" in fields:
        indices[ST_COLUMN] = fields["st"].column_index
    return indices


def _parse_rows(
    table: RawTable, fields: dict[str, Column], exogenous_indices: dict[str, int], default_name: str
) -> tuple[pd.DataFrame, dict[str, str]]:
    """Return every dated row, parsed and sorted, and the digits of each symbol that was written without an exchange."""
    row_dates = cells.parse_date_column(table.rows[fields["date"].column_index])
    has_date = ~np.isnat(row_dates)
    _validate_undated_rows(table.rows[~has_date], fields)
    if not has_date.any():
        raise InvalidInputError(
            Message("no row has a date in {column!r}. Write dates as YYYY-MM-DD.", column=fields["date"].name)
        )
    rows = table.rows if has_date.all() else table.rows[has_date]
    bars = _parse_numeric_columns(rows, fields, exogenous_indices)
    bars["date"] = row_dates[has_date].astype("datetime64[s]")
    bars["has_halt_flag"] = _parse_halt_flags(rows, fields)
    bars = bars.assign(**read_st_evidence(rows, table.header, fields))
    default_symbol = infer_symbol_from_file_name(default_name)
    if "symbol" in fields:
        symbol_cells = rows[fields["symbol"].column_index]
        if "exchange_code" in fields:
            symbol_cells = append_exchanges(symbol_cells, rows[fields["exchange_code"].column_index])
        bars["symbol"] = _parse_symbols(symbol_cells, default_symbol)
        texts_by_symbol = {parse_symbol_cell(str(cell)): str(cell) for cell in symbol_cells.dropna().unique()}
    else:
        bars["symbol"] = default_symbol
        texts_by_symbol = {default_symbol: default_name}
    digits_by_symbol = {symbol: find_unqualified_code(text) for symbol, text in texts_by_symbol.items()}
    return sort_bars(bars), {symbol: digits for symbol, digits in digits_by_symbol.items() if digits}


def _parse_numeric_columns(
    rows: pd.DataFrame, fields: dict[str, Column], exogenous_indices: dict[str, int]
) -> pd.DataFrame:
    """Return the bar, adjustment and exogenous columns as floats, with `has_ticks` and `has_invalid_price`."""
    indices = exogenous_indices | {
        field: column.column_index for field, column in fields.items() if field in _NUMERIC_FIELDS
    }
    values, invalid_masks = cells.parse_number_columns(
        {field: rows[index] for field, index in indices.items() if field != ST_COLUMN}
    )
    if ST_COLUMN in indices:
        values[ST_COLUMN] = _parse_flags(rows[indices[ST_COLUMN]], _ST_FLAG_PATTERN)
    if "change_fraction" in values:
        values["change_percent"] = 100 * values["change_fraction"]
    column_names = list(dict.fromkeys([*NUMERIC_COLUMNS, *ADJUSTMENT_COLUMNS, *exogenous_indices]))
    bars = pd.DataFrame(values, copy=False).reindex(columns=column_names)
    if "turnover_value" in values and "amount" not in fields:
        turnover = values["turnover_value"] * fields["turnover_value"].unit_multiplier
        bars["amount"] = convert_turnover_to_amount(bars, turnover)
    bars["has_ticks"] = values.get("tick_volume", 0) > 0
    price_masks = [invalid_masks.get(field, np.zeros(len(bars), bool)) for field in PRICE_COLUMNS]
    bars["has_invalid_price"] = np.logical_or.reduce(price_masks)
    return bars


def _validate_undated_rows(undated_rows: pd.DataFrame, fields: dict[str, Column]) -> None:
    """Reject a bar with a malformed date. Footers, totals and repeated headers are accepted, and dropped later."""
    date_cells = undated_rows[fields["date"].column_index].astype("str")
    close_cells = undated_rows[fields["close"].column_index].astype("str")
    leading_digit_pattern = r"^\W*\d"
    is_bar = date_cells.str.contains(leading_digit_pattern, na=False)
    is_bar &= close_cells.str.contains(leading_digit_pattern, na=False)
    if is_bar.any():
        raise InvalidInputError(
            Message(
                "{cell!r} in {column!r} is not a date. Write dates as YYYY-MM-DD.",
                cell=date_cells[is_bar].iloc[0],
                column=fields["date"].name,
            )
        )


def _validate_default_column_order(bars: pd.DataFrame) -> None:
    is_inconsistent = bars["high"] < bars[["open", "low", "close"]].max(axis=1)
    if is_inconsistent.mean() > _MAX_INCONSISTENT_HIGH_SHARE:
        raise InvalidInputError(
            Message("it has no header, and its columns are not date, open, high, low, close. Add a header line.")
        )


def _parse_symbols(column: pd.Series, default_symbol: str) -> pd.Categorical:
    """Return each row's symbol. An empty cell is accepted only in a table of at most one symbol."""
    cell_indices, unique_cells = pd.factorize(column)
    symbols = [parse_symbol_cell(str(cell)) or default_symbol for cell in unique_cells]
    empty_cell_count = (cell_indices < 0).sum()
    if empty_cell_count:
        if len(set(symbols)) > 1:
            raise InvalidInputError(
                Message(
                    "{count} rows have no symbol, and the file has several symbols. Fill in the symbol on every row.",
                    count=empty_cell_count,
                )
            )
        symbols.append(symbols[0] if symbols else default_symbol)  # an empty cell has index -1
    if any(len(symbol.encode()) > _MAX_SYMBOL_BYTES or not symbol.isprintable() for symbol in symbols):
        raise InvalidInputError(
            Message(
                "a symbol is longer than {limit} bytes or contains control characters. Check the symbol column.",
                limit=_MAX_SYMBOL_BYTES,
            )
        )
    unique_symbols, symbol_indices = np.unique(symbols, return_inverse=True)
    return pd.Categorical.from_codes(symbol_indices[cell_indices], unique_symbols)


def _parse_flags(column: pd.Series, true_pattern: str) -> np.ndarray:
    """Return 1 where a cell matches `true_pattern`, NaN where it is empty, and 0 elsewhere."""
    cell_indices, unique_cells = pd.factorize(column)
    flags = [bool(re.fullmatch(true_pattern, str(cell).strip().lower())) for cell in unique_cells]
    return np.array([*flags, np.nan])[cell_indices]


def _parse_halt_flags(rows: pd.DataFrame, fields: dict[str, Column]) -> np.ndarray:
    is_halted = np.zeros(len(rows), bool)
    for field, pattern in _HALT_PATTERNS_BY_FIELD.items():
        if field in fields:
            is_halted |= _parse_flags(rows[fields[field].column_index], pattern) == 1
    return is_halted


def _build_truncation_issues(bars: pd.DataFrame, truncated_line: str) -> list[DataIssue]:
    if not truncated_line:
        return []
    symbols = get_symbols(bars)
    symbol = symbols[0] if len(symbols) == 1 else ""
    message = Message(
        "Dropped as incomplete: the last line is truncated ({line!r}). Export the file again.",
        line=truncated_line[:_MAX_QUOTED_LINE_LENGTH],
    )
    return [DataIssue(symbol, None, message, Severity.INCOMPLETE)]


def _build_invalid_price_issues(bars: pd.DataFrame) -> list[DataIssue]:
    is_affected = (bars["has_invalid_price"] & bars["close"].notna()).to_numpy()
    message = Message("The open, high or low is not a number. The bar is kept without that value.")
    return build_row_issues(bars, is_affected, Severity.MISSING_VALUE, lambda _: message)


def _build_frequency_issue(symbol: str, median_gap_days: float) -> DataIssue:
    is_weekly = median_gap_days < _MIN_MONTHLY_GAP_DAYS
    message = Message(
        "The bars are {frequency}, about {days:.0f} days apart. Export daily bars.",
        frequency=Message("weekly") if is_weekly else Message("monthly or less frequent"),
        days=median_gap_days,
    )
    return DataIssue(symbol, None, message)


def _drop_non_daily_symbols(bars: pd.DataFrame) -> tuple[pd.DataFrame, list[DataIssue]]:
    has_previous = ~get_first_row_mask(bars)
    symbol_indices = get_symbol_codes(bars)
    symbols = get_symbols(bars)
    gap_days = np.diff(get_dates(bars).astype(int), prepend=0)
    is_long_gap = has_previous & (gap_days >= _MIN_LONG_GAP_DAYS)
    gap_counts = np.bincount(symbol_indices[has_previous], minlength=len(symbols))
    long_gap_counts = np.bincount(symbol_indices[is_long_gap], minlength=len(symbols))
    is_non_daily = (gap_counts >= _MIN_GAP_COUNT) & (long_gap_counts > _MAX_LONG_GAP_SHARE * gap_counts)
    if not is_non_daily.any():
        return bars, []
    issues = []
    for symbol_index in np.flatnonzero(is_non_daily):
        median_gap_days = np.median(gap_days[has_previous & (symbol_indices == symbol_index)])
        issues.append(_build_frequency_issue(symbols[symbol_index], median_gap_days))
    return sort_bars(bars[~is_non_daily[symbol_indices]]), issues


def _get_price_movement_mask(bars: pd.DataFrame) -> np.ndarray:
    """Return True where prices show trading: a new intraday range or, without a high and low, a new close."""
    has_previous = ~get_first_row_mask(bars)
    high = bars["high"].to_numpy()
    low = bars["low"].to_numpy()
    close = bars["close"].to_numpy()
    is_new_close = (np.abs(close - np.roll(close, 1)) > 0) & (close != 0) & has_previous
    is_repeated = has_previous & ~is_new_close & (high == np.roll(high, 1)) & (low == np.roll(low, 1))
    return np.where(np.isnan(high - low), is_new_close, (high > low) & (low != 0) & ~is_repeated)


def _get_unreported_volume_mask(bars: pd.DataFrame) -> np.ndarray:
    """Return True for the bars of a period in which prices move and volume is 0.

    An isolated bar of that kind is excluded: vendors write those on holidays.
    """
    mask = (bars["volume"].to_numpy() == 0) & _get_price_movement_mask(bars)
    indices = np.flatnonzero(mask)
    # The offset per symbol keeps a window from spanning two symbols.
    positions = indices + get_symbol_codes(bars)[indices].astype(np.int64) * _UNREPORTED_VOLUME_RADIUS
    window_starts = np.searchsorted(positions, positions - _UNREPORTED_VOLUME_RADIUS)
    window_ends = np.searchsorted(positions, positions + _UNREPORTED_VOLUME_RADIUS, "right")
    mask[indices] = window_ends - window_starts >= _MIN_UNREPORTED_VOLUME_BARS
    return mask


def _get_no_trade_mask(bars: pd.DataFrame) -> np.ndarray:
    """Return True where the volume is 0, or is missing and the price is unchanged, without other signs of trading."""
    volume = bars["volume"].to_numpy()
    close = bars["close"].to_numpy()
    # An index or a currency may have no volume on any date.
    is_volume_reported = (np.bincount(get_symbol_codes(bars), volume > 0) > 0)[get_symbol_codes(bars)]
    is_unchanged = (close == np.roll(close, 1)) & ~get_first_row_mask(bars) & ~(bars["high"] > bars["low"]).to_numpy()
    mask = is_volume_reported & ((volume == 0) | (np.isnan(volume) & is_unchanged))
    if mask.any():
        mask &= ~(bars["has_ticks"].to_numpy() | _get_unreported_volume_mask(bars))
    return mask


def _drop_untraded_bars(bars: pd.DataFrame) -> pd.DataFrame:
    """Drop halted bars and rows without prices, and flag the bar before each halt.

    A row without prices does not count as a halt: its data may not be published yet.
    """
    has_price = np.logical_or.reduce([np.nan_to_num(bars[name].to_numpy()) != 0 for name in PRICE_COLUMNS])
    has_price |= bars["has_invalid_price"].to_numpy()
    is_halted = bars["has_halt_flag"].to_numpy() | _get_no_trade_mask(bars)
    if is_halted.any():
        is_before_halt = np.roll(is_halted & ~get_first_row_mask(bars), -1)
        bars[HALTED_NEXT_COLUMN] = np.where(is_before_halt, 1.0, np.nan)
    is_traded = has_price & ~is_halted
    return bars if is_traded.all() else sort_bars(bars[is_traded])


def read_security_names(table: RawTable, symbols: list[str]) -> dict[str, str]:
    """Return the name of each of `symbols` from its latest row or, for a single symbol, from the title."""
    fields = match_header_fields(table.header[: table.rows.shape[1]])
    if "name" not in fields or "date" not in fields:
        match = re.search(r"[0-9]{6}\s+(\S*[\u4e00-\u9fff].*?)\s+日线", table.title)  # TongDaXin's title format
        return {symbols[0]: match[1]} if match and len(symbols) == 1 else {}
    name_column = fields["name"][0]
    symbol_column = fields["symbol"][0] if "symbol" in fields else name_column
    rows = pd.DataFrame(
        {"symbol": table.rows[symbol_column.column_index], "name": table.rows[name_column.column_index]}
    )
    rows["date"] = cells.parse_date_column(table.rows[fields["date"][0].column_index])
    latest_rows = rows.dropna().sort_values("date").drop_duplicates("symbol", keep="last")
    names = {}
    for symbol_cell, name in zip(latest_rows["symbol"], latest_rows["name"]):
        symbol = symbols[0] if len(symbols) == 1 else parse_symbol_cell(str(symbol_cell))
        if symbol in symbols:
            names[symbol] = str(name).strip()[:_MAX_NAME_LENGTH]
    return names
