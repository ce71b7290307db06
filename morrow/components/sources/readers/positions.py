"""Reads share counts by symbol from a broker's position export."""

import re
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

from morrow.components.domain.errors import InvalidInputError
from morrow.components.domain.messages import Message, join_messages
from morrow.components.market.symbols import (
    find_mainland_symbol,
    find_unqualified_code,
    is_a_share,
    parse_mainland_symbol,
    parse_symbol_cell,
)
from morrow.components.sources.files import wrap_read_errors
from morrow.components.sources.readers import position_columns
from morrow.components.sources.readers.columns import SHARES_PER_LOT
from morrow.components.sources.readers.position_table import (
    PositionRow,
    PositionTable,
    is_security_code,
    read_position_table,
)
from morrow.components.sources.readers.symbol_tables import format_header

_MAX_SHARE_COUNT = 10**12
_WHOLE_NUMBER_TOLERANCE = Decimal("1e-6")
_MAX_NAME_LENGTH = 80
_MAX_QUOTED_CELL_LENGTH = 40
_MAX_LISTED_CODES = 20
_MAINLAND_CODE_LENGTH = 6
_HONG_KONG_CODE_LENGTH = 5
_SHARE_COUNT_PATTERN = re.compile(
    r"(?P<number>[-+]?(?:\d{1,3}(?:[,'’ ]\d{3})+|\d+)(?:\.\d*)?(?:e[-+]?\d{1,2})?)"
    r" ?(?P<magnitude>[百千万亿k]?)(?P<unit>手|lots?|[股份张]|shares?|)"
)
_DECIMAL_COMMA_PATTERN = re.compile(r"(\d{1,3}(?:\.\d{3})+|\d+),(\d{1,2})")
_AMBIGUOUS_POINT_PATTERN = re.compile(r"[1-9]\d{0,2}\.\d{3}")
_DECIMAL_POINT_PATTERN = re.compile(r"(0|\d{4,}|.*,\d{3})\.\d{3}")
_HONG_KONG_PATTERN = re.compile(r"港|HK|HONG ?KONG|^[HS]GT$|^[GS]$")  # G and S are Hundsun's Stock Connect codes
_EXCHANGE_PATTERNS = {
    "SH": re.compile(r"沪|上海|上[A交]|科创|^(SH|SS|XSHG)(A|E|SE)?$|SHANGHAI"),
    "SZ": re.compile(r"深|创业|^(SZ|XSHE)(A|SE)?$|SHENZHEN"),
    "BJ": re.compile(r"^[北京]|^(BJ|BSE)$|BEIJING"),
}


@dataclass(frozen=True, eq=False)
class PositionFile(Mapping[str, int]):
    """Share counts by symbol. `column_name` is the header of the column that they were read from."""

    share_counts: dict[str, int]
    names: dict[str, str]
    market_prices: dict[str, float]  # of the symbols for which the file has one
    column_name: str
    warnings: list[str]

    def __getitem__(self, symbol: str) -> int:
        return self.share_counts[symbol]

    def __iter__(self) -> Iterator[str]:
        return iter(self.share_counts)

    def __len__(self) -> int:
        return len(self.share_counts)


def read_positions(path: Path) -> PositionFile:
    """Read the open positions. The rows of one symbol, such as those of several accounts, are summed."""
    with wrap_read_errors(path):
        return _PositionParser(read_position_table(path)).parse_rows()


def _select_total_column(table: PositionTable) -> int:
    """Return the index of the total share count. Several such columns must agree in every row."""
    indices = position_columns.find_total_columns(table.header)
    if not indices:
        message = Message(
            "it needs a column named shares (or 股票余额, 当前持仓) with the total held; it has {columns}.",
            columns=format_header(table.header),
        )
        partial_indices = position_columns.find_partial_count_columns(table.header)
        if partial_indices:
            explanation = Message(
                "{column!r} is not used, because a sellable or overnight count omits the day's purchases.",
                column=table.header[partial_indices[0]],
            )
            message = join_messages([message, explanation])
        raise InvalidInputError(message)
    for row in table.rows:
        if len({row.get_cell(index) for index in indices}) > 1:
            raise InvalidInputError(
                Message(
                    "the columns {columns} could each be the total held, and they differ. Keep one of them.",
                    columns=", ".join(table.header[index] for index in indices),
                )
            )
    return indices[0]


class _PositionParser:
    """Converts the text cells of one table to symbols and share counts."""

    def __init__(self, table: PositionTable) -> None:
        self._rows = table.rows
        self._header = table.header
        self._total_index = _select_total_column(table)
        self._column_name = table.header[self._total_index]
        self._shares_per_unit = position_columns.get_shares_per_unit(self._column_name) or 1
        self._symbol_index = position_columns.find_symbol_column(table.header)
        self._name_index = position_columns.find_name_column(table.header)
        self._market_index = position_columns.find_market_column(table.header)
        self._currency_index = position_columns.find_currency_column(table.header)
        self._unsettled_indices = position_columns.find_unsettled_trade_columns(table.header, self._total_index)
        total_cells = [row.get_cell(self._total_index) for row in table.rows]
        self._has_decimal_point = any(map(_DECIMAL_POINT_PATTERN.fullmatch, total_cells))
        self._zero_padded_codes: list[str] = []

    def parse_rows(self) -> PositionFile:
        """Parse every row. A row that is ambiguous is an error."""
        date_index = position_columns.find_date_column(self._header)
        price_index = position_columns.find_price_column(self._header)
        share_counts: dict[str, int] = {}
        names: dict[str, str] = {}
        market_prices: dict[str, float] = {}
        dates: dict[str, str] = {}
        for row in self._rows:
            if self._is_annotation(row):
                continue
            share_count = self._parse_share_count(row)
            if not row.get_cell(self._symbol_index):
                is_unlabeled_sum = share_count == sum(share_counts.values()) and not row.get_cell(self._name_index)
                if is_unlabeled_sum or not share_count:
                    continue
                raise row.build_error(Message("it has shares but no symbol. Fill in the symbol, or delete the row."))
            symbol = self._parse_symbol(row)
            self._check_settled(row)
            date = row.get_cell(date_index)
            first_date = dates.setdefault(symbol, date)
            if date != first_date:
                raise row.build_error(
                    Message("{symbol} is listed for several dates. Keep only the current positions.", symbol=symbol)
                )
            share_counts[symbol] = share_counts.get(symbol, 0) + share_count
            names[symbol] = row.get_cell(self._name_index)[:_MAX_NAME_LENGTH]
            if re.fullmatch(r"\d+(\.\d+)?", row.get_cell(price_index)):
                market_prices[symbol] = float(row.get_cell(price_index))
        open_positions = {symbol: count for symbol, count in sorted(share_counts.items()) if count}
        return PositionFile(open_positions, names, market_prices, self._column_name, self._build_warnings())

    def _build_warnings(self) -> list[str]:
        if not self._zero_padded_codes:
            return []
        warning = Message(
            "Codes without leading zeros or a market were read as Shenzhen's: {codes}. "
            "Write a Hong Kong code with five digits.",
            codes=", ".join(self._zero_padded_codes[:_MAX_LISTED_CODES]),
        )
        return [warning]

    def _is_annotation(self, row: PositionRow) -> bool:
        """Whether `row` is a footer or a separator line: it has neither a security code nor a share count."""
        symbol_cell = row.get_cell(self._symbol_index)
        has_code = is_security_code(symbol_cell) or find_mainland_symbol(symbol_cell)
        return not has_code and not re.match(r"\W*\d", row.get_cell(self._total_index))

    def _normalize_share_count(self, row: PositionRow, cell: str) -> str:
        """Return `cell` unquoted, in lower case, with half-width characters and a point as its decimal mark."""
        text = unicodedata.normalize("NFKC", cell).lower().strip("=\"' ")
        decimal_comma_match = _DECIMAL_COMMA_PATTERN.fullmatch(text)
        if decimal_comma_match:
            integer_part, fraction = decimal_comma_match.groups()
            return f"{integer_part.replace('.', '')}.{fraction}"
        if _AMBIGUOUS_POINT_PATTERN.fullmatch(text) and self._shares_per_unit == 1 and not self._has_decimal_point:
            raise row.build_error(
                Message("the point in {cell!r} could mark decimals or thousands. Write digits only.", cell=cell)
            )
        return text

    def _parse_share_count(self, row: PositionRow) -> int:
        cell = row.get_cell(self._total_index)
        if not cell:
            raise row.build_error(
                Message("{column!r} is blank. Fill in the share count, or 0 if none is held.", column=self._column_name)
            )
        match = _SHARE_COUNT_PATTERN.fullmatch(self._normalize_share_count(row, cell))
        if not match:
            raise row.build_error(
                Message(
                    "{cell!r} in {column!r} is not a number of shares. Write it as 1000, 1000股 or 10手.",
                    cell=cell[:_MAX_QUOTED_CELL_LENGTH],
                    column=self._column_name,
                )
            )
        count = Decimal(re.sub(r"[,'’ ]", "", match["number"])) * position_columns.MAGNITUDES[match["magnitude"]]
        if match["unit"].startswith(("手", "lot")):
            count *= SHARES_PER_LOT
        elif not match["unit"]:
            count *= self._shares_per_unit
        if not 0 <= count <= _MAX_SHARE_COUNT or abs(count - round(count)) > _WHOLE_NUMBER_TOLERANCE:
            raise row.build_error(
                Message(
                    "{cell!r} in {column!r} must be a whole number of shares from 0 to {maximum:,}.",
                    cell=cell[:_MAX_QUOTED_CELL_LENGTH],
                    column=self._column_name,
                    maximum=_MAX_SHARE_COUNT,
                )
            )
        return round(count)

    def _check_settled(self, row: PositionRow) -> None:
        """Reject a row with same-day trades that its share count may not include."""
        for index in self._unsettled_indices:
            if re.search("[1-9]", row.get_cell(index)):
                raise row.build_error(
                    Message(
                        "{column!r} may omit the unsettled trades in {other!r}. "
                        "Export the current total (当前持仓, 参考持股), or export after settlement.",
                        column=self._column_name,
                        other=self._header[index],
                    )
                )

    def _parse_symbol(self, row: PositionRow) -> str:
        """Return the row's symbol. The market and currency columns determine the exchange of a bare code."""
        cell = unicodedata.normalize("NFKC", row.get_cell(self._symbol_index))
        symbol = parse_mainland_symbol(parse_symbol_cell(cell)) or find_mainland_symbol(cell) or parse_symbol_cell(cell)
        code = find_unqualified_code(cell)
        if code is None:
            return symbol
        market = unicodedata.normalize("NFKC", row.get_cell(self._market_index)).upper()
        currency = row.get_cell(self._currency_index).upper()
        is_short_code = len(code) < _MAINLAND_CODE_LENGTH
        is_hong_kong = _HONG_KONG_PATTERN.search(market) or _HONG_KONG_PATTERN.search(currency)
        if is_hong_kong and (is_short_code or code.startswith("0")):
            return code.lstrip("0").zfill(_HONG_KONG_CODE_LENGTH)
        exchanges = [exchange for exchange, pattern in _EXCHANGE_PATTERNS.items() if pattern.search(market)]
        is_other_exchange = exchanges and symbol[-2:] not in exchanges
        if is_other_exchange and not is_a_share(symbol):
            return f"{code.zfill(_MAINLAND_CODE_LENGTH)}.{exchanges[0]}"
        is_unknown_market = market and not exchanges and not re.fullmatch(r"\d|A股?|CN", market)
        if is_other_exchange or (is_short_code and is_unknown_market):
            raise row.build_error(
                Message(
                    "the code {code} does not identify a stock on the market {market!r}. "
                    "Write it with its exchange, as in 000001.SZ or 00700.HK.",
                    code=code,
                    market=row.get_cell(self._market_index),
                )
            )
        if is_short_code and not market:
            self._zero_padded_codes.append(f"{code} → {symbol}")
        return symbol
