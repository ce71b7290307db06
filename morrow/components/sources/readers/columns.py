"""Recognition of column headers. To support another vendor's files, add its headers to `_HEADERS_BY_FIELD`."""

import re
import unicodedata
from typing import NamedTuple

from morrow.components.market.symbols import parse_mainland_symbol

# Space-separated, in order of preference, and in the form that `normalize_header` returns.
_HEADERS_BY_FIELD = {
    "symbol": (
        "tscode symbol code ticker stkcd stockcode secucode windcode sinfowindcode thscode orderbookid instrument "
        "concode securitycode secid stock fundid 股票代码 证券代码 代码 指数代码 基金代码 股票代碼 證券代碼 "
        "證券代號 股票代號 代碼 codes vtsymbol"
    ),
    "date": (
        "tradedate date trddt tradingdate tradedt tradingday 交易日期 日期 交易日 datetime day 交易时间 时间 時間 "
        "timestamp timestamps time data datum fecha dtyyyymmdd 净值日期 日付 データ日付 "
        "dates timekey eob bob"
    ),
    "open": (
        "open openprice opnprc oppr sdqopen openingprice 开盘 开盘价 今开 今开盘 开 開盤 開盤價 始値 "
        "otwarcie eröffnung apertura"
    ),
    "high": ("high highprice hiprc hipr sdqhigh highestprice highest 最高 最高价 高 最高價 高値 najwyzszy hoch máximo"),
    "low": ("low lowprice loprc lopr sdqlow lowestprice lowest 最低 最低价 低 最低價 安値 najnizszy tief mínimo"),
    "close": (
        "close closeprice clsprc clpr sdqclose closingprice closelast 收盘 收盘价 今收 今收盘 收 收盤 收盤價 終値 "
        "zamkniecie schluss schlusskurs cierre último zuletzt last lastprice pxlast price 最新价 价格 "
        "navunit unitnav 单位净值"
    ),
    "pre_close": (
        "preclose prevclose previousclose precloseprice prevcloseprice sdqpreclose prevclpr 前收盘 前收盘价 昨收 "
        "昨收价 昨收盘 昨收盘价 前收 昨日收盘价 lastclose"
    ),
    "adjusted_close": ("adjclose adjustedclose closeadj adjprcwd sdqadjclose 复权收盘价 后复权收盘价 前复权收盘价"),
    "factor": ("adjfactor factor 复权因子"),
    "change_percent": ("pctchg pctchange pchange changepct changepercent change% 涨跌幅 涨幅 漲跌幅 changerate"),
    "change_fraction": ("dret dretwd 日收益率"),
    "volume": (
        "volume vol dnshrtrd turnovervol sdqvolume totalvolume sharestraded 成交量 交易量 总手 成交股数 成交数量 "
        "trdvol totaltradequantity 成交股數 出来高 wolumen volumen volumebtc volumeeth realvolume"
    ),
    "amount": (
        "amount amt money dnvaltrd turnovervalue totalturnover sdqamount 成交额 成交金额 金额 总金额 交易额 成交額 "
        "trdsum 成交金額 volumeusdt volumeusd"
    ),
    "turnover_value": "turnover",  # the amount in Futu and vnpy, but the turnover rate elsewhere
    "tick_volume": "tickvol tickvolume",
    "exchange_code": "exchange",
    "st": "isst st 是否st",
    "name": (
        "name codename secname stockname shortname 股票名称 股票简称 证券简称 证券名称 简称 名称 "
        "指数中文简称 指数名称 基金简称 證券名稱 名稱"
    ),
    "industry": "industry sector 所属行业 行业 行业名称",
    "listed": "listdate ipodate listed 上市日期",
    "delisted": "delistdate outdate delisted 退市日期",
    "start": "start startdate indate from startdatetime 纳入日期 开始日期",
    "end": "end enddate to enddatetime 剔除日期 结束日期",
    "trading": ("tradestatus 交易状态"),
    "halted": ("paused suspended issuspended 是否停牌 停牌 suspendflag"),
}
_UNIT_MULTIPLIERS = (
    ("百万", 1e6),
    ("千万", 1e7),
    ("亿", 1e8),
    ("万", 1e4),
    ("千", 1e3),
    ("million", 1e6),
    ("thousand", 1e3),
    ("lacs", 1e5),
    ("lakh", 1e5),
)
SHARES_PER_LOT = 100
_UNIT_PATTERN = re.compile(r"[(\[](.{0,40}?)[)\]]|/((?:百万|[千万亿])?[元股手])$")
_TICKER_PATTERN = re.compile(r"\^?[A-Z][A-Z0-9]{0,7}([.=/-][A-Z]{1,4})?|[0-9]{4,6}\.[A-Z]{1,4}")


class Column(NamedTuple):
    """A recognized column. `unit_multiplier` is that of the unit in its header: 1e4 for 成交金额(万)."""

    column_index: int
    name: str
    unit_multiplier: float


class NormalizedHeader(NamedTuple):
    """A header's name, in lower case and without punctuation, and its unit."""

    name: str
    unit: str


class _FieldMatch(NamedTuple):
    field: str
    rank: int  # 0 is the field's most preferred header


_MATCHES_BY_HEADER = {
    name: _FieldMatch(field, rank)
    for field, names in _HEADERS_BY_FIELD.items()
    for rank, name in enumerate(names.split())
}


def normalize_header(text: str) -> NormalizedHeader:
    """Split a header into its normalized name and its unit: `Amount (Million)` gives `amount` and `million`."""
    text = unicodedata.normalize("NFKC", text).strip().lower()
    unit = "".join(bracketed + slashed for bracketed, slashed in _UNIT_PATTERN.findall(text))
    name = re.sub(r"[^\w%]|_", "", _UNIT_PATTERN.sub("", text))
    return NormalizedHeader(name, unit)


def _split_bilingual_header(text: str) -> list[str]:
    """Return the normalized parts of a header in two languages, such as 收盘价_Clpr or 收盘Close."""
    parts = [normalize_header(part).name for part in text.split("_")]
    match = re.fullmatch(r"([^a-z0-9]+)([a-z]{3,}%?)", normalize_header(text).name)
    if match:
        parts.append(match[1])
    return parts


def _get_unit_multiplier(unit: str) -> float:
    multiplier = next((value for word, value in _UNIT_MULTIPLIERS if word in unit), 1)
    return multiplier * SHARES_PER_LOT if "手" in unit else multiplier


def match_header_fields(header: list[str]) -> dict[str, list[Column]]:
    """Return, for each field in `header`, the columns with its most preferred name. More than one is ambiguous."""
    columns_by_field: dict[str, list[Column]] = {}
    best_ranks: dict[str, int] = {}
    for column_index, text in enumerate(header):
        name, unit = normalize_header(text)
        candidates = [name, name.rstrip("%")]
        if not text.isascii():
            candidates += _split_bilingual_header(text)
        match = next((_MATCHES_BY_HEADER[key] for key in candidates if key in _MATCHES_BY_HEADER), None)
        if match is None:
            continue
        column = Column(column_index, text, _get_unit_multiplier(unit))
        if match.field not in best_ranks or match.rank < best_ranks[match.field]:
            best_ranks[match.field] = match.rank
            columns_by_field[match.field] = [column]
        elif match.rank == best_ranks[match.field]:
            columns_by_field[match.field].append(column)
    return columns_by_field


def is_wide_header(header: list[str]) -> bool:
    """Return whether `header` is a date column or an unnamed index, and otherwise symbols: a table of closes."""
    names = [name.strip() for name in header]
    tickers = [name for name in names if _TICKER_PATTERN.fullmatch(name) or parse_mainland_symbol(name)]
    if not tickers or len(tickers) < len(names) - 1:
        return False
    fields = match_header_fields(names).keys() - {"st", "end", "start"}  # their headers are also valid tickers
    has_unnamed_index = not fields and not names[0]
    return len(names) > 1 and (fields == {"date"} or has_unnamed_index)
