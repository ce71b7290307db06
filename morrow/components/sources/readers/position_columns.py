"""Column headers of brokers' position exports, and the units of share counts."""

import re
from collections.abc import Sequence

from morrow.components.sources.readers.columns import SHARES_PER_LOT, match_header_fields, normalize_header

# Normalized column names, in order of preference.
_SYMBOL_HEADERS = "sid security securityid zqdm mstrinstrumentid 证券编号 证券编码 股票编号"
_TOTAL_HEADERS = (
    # These include the trades of the export's day.
    "shares 当前持仓 当前拥股 参考持股 参考持仓 实际数量 实际持仓 实时余额 实时持仓 最新余额 最新数量 最新持仓 "
    "当前数量 当前股数 当前余额 今余额 总持仓 持仓总量 持仓总数 总持股 总数量 总股数 证券数量 持仓数量 持股数量 "
    "持仓股数 持有数量 持有股数 拥股数量 持仓量 持股量 持有量 持仓数 持股数 持仓手数 股票数量 股份数量 "
    "currentamount totalamount totalshares totalquantity totalqty totalvolume mnvolume zqsl "
    # At some brokers these are the balance at the previous settlement.
    "股票余额 股份余额 证券余额 库存数量 "
    # Generic names.
    "持仓 持股 数量 股数 手数 sharesheld quantity qty position holding holdings lots volume"
)
_PTRADE_HEADERS = {"sid", "enableamount"}  # `amount` is a share count beside these, and money elsewhere
_SETTLED_BALANCE_HEADER = "股份余额"
_UNSETTLED_TRADE_PATTERN = re.compile(r"在途|(买入|卖出)成交|(今|今日|当日)[买卖]")
_PARTIAL_COUNT_PATTERN = re.compile(r"可用|可卖|可售|昨|冻结|avail|sellable|enable|can_?use|closeable|yesterday")
_MARKET_HEADERS = (
    "交易市场 市场 市场名称 市场代码 市场类别 市场类型 交易所 交易所名称 交易类别 "
    "market exchange exchangename exchangetype mstrexchangeid"
)
_NAME_HEADERS = "zqmc mstrinstrumentname securityname"
_CURRENCY_HEADERS = "币种 货币 币别 currency"
_PRICE_HEADERS = "市价 当前价 最新价 现价 参考市价 最新价格 lastprice lastsaleprice marketprice mdlastprice"
_TEXT_HEADER_PATTERN = re.compile(r"股东|[账帐][号户]|类[型别]|备注|account|remark|note|type")

MAGNITUDES = {"": 1, "百": 100, "千": 1000, "k": 1000, "万": 10_000, "亿": 100_000_000}
_HEADER_UNIT_PATTERN = re.compile(
    r"(?:单位:?|in ?)?(?P<magnitude>[百千万亿]?)(?:(?P<lot>手|lots?)|[股份张/、]*|shares?|总|合计|total)"
)


def _find_column(header: Sequence[str], names: str) -> int | None:
    normalized_header = [normalize_header(text).name for text in header]
    return next((normalized_header.index(name) for name in names.split() if name in normalized_header), None)


def _find_field_column(header: Sequence[str], field: str, fallback_names: str) -> int | None:
    columns = match_header_fields(list(header)).get(field)
    return columns[0].column_index if columns else _find_column(header, fallback_names)


def find_symbol_column(header: Sequence[str]) -> int | None:
    """Return the index of the security codes."""
    return _find_field_column(header, "symbol", _SYMBOL_HEADERS)


def find_name_column(header: Sequence[str]) -> int | None:
    """Return the index of the security names."""
    return _find_field_column(header, "name", _NAME_HEADERS)


def find_date_column(header: Sequence[str]) -> int | None:
    """Return the index of the positions' date."""
    return _find_field_column(header, "date", "持仓日期")


def find_market_column(header: Sequence[str]) -> int | None:
    """Return the index of the exchange or market."""
    return _find_column(header, _MARKET_HEADERS)


def find_currency_column(header: Sequence[str]) -> int | None:
    """Return the index of the currency."""
    return _find_column(header, _CURRENCY_HEADERS)


def find_price_column(header: Sequence[str]) -> int | None:
    """Return the index of the current market price."""
    return _find_column(header, _PRICE_HEADERS)


def is_position_header(cells: Sequence[str]) -> bool:
    """Whether `cells` name a symbol column and at least one other."""
    return sum(map(bool, cells)) > 1 and find_symbol_column(cells) is not None


def is_text_column(header: Sequence[str], index: int) -> bool:
    """Whether a cell of the column may have no digits."""
    text_indices = (find_symbol_column(header), find_market_column(header), find_currency_column(header))
    return index in text_indices or bool(_TEXT_HEADER_PATTERN.search(header[index].lower()))


def get_shares_per_unit(column_name: str) -> int | None:
    """Return the number of shares in one unit of the column. None for other suffixes, as in 数量(可用) or 持仓(元)."""
    name, unit = normalize_header(column_name)
    match = _HEADER_UNIT_PATTERN.fullmatch(unit.strip())
    if not match:
        return None
    is_in_lots = match["lot"] or name.endswith(("手数", "lots"))
    return MAGNITUDES[match["magnitude"]] * (SHARES_PER_LOT if is_in_lots else 1)


def find_total_columns(header: Sequence[str]) -> list[int]:
    """Return the indices with the most preferred name for the total share count. A sellable count never qualifies."""
    names = [normalize_header(text).name if get_shares_per_unit(text) else "" for text in header]
    candidates = _TOTAL_HEADERS.split()
    if _PTRADE_HEADERS.intersection(names):
        candidates.append("amount")
    preferred_name = next((candidate for candidate in candidates if candidate in names), None)
    return [index for index, name in enumerate(names) if name == preferred_name]


def find_partial_count_columns(header: Sequence[str]) -> list[int]:
    """Return the indices of the columns of sellable, frozen or overnight shares."""
    return [index for index, text in enumerate(header) if _PARTIAL_COUNT_PATTERN.search(text.lower())]


def find_unsettled_trade_columns(header: Sequence[str], total_index: int) -> list[int]:
    """Return the indices of the columns of same-day trades that the column at `total_index` may exclude."""
    if normalize_header(header[total_index]).name != _SETTLED_BALANCE_HEADER:
        return []
    return [index for index, text in enumerate(header) if _UNSETTLED_TRADE_PATTERN.search(text)]
