"""Parsing and classification of symbols. The canonical form of a mainland symbol is `601857.SH`."""

import re
from enum import Enum, auto

_SUFFIX_BY_EXCHANGE_NAME = {
    **dict.fromkeys(("SH", "SS", "SSE", "SHSE", "XSHG"), "SH"),
    **dict.fromkeys(("BJ", "BSE"), "BJ"),
    **dict.fromkeys(("SZ", "SZSE", "XSHE"), "SZ"),
}
_EXCHANGE_PATTERN = "|".join(sorted(_SUFFIX_BY_EXCHANGE_NAME, key=len, reverse=True))
_MAINLAND_SYMBOL_PATTERN = re.compile(
    rf"(?<![A-Z0-9])(?:(?P<prefix>{_EXCHANGE_PATTERN})[.#_:-]?)?"
    r"(?P<code>[0-9]{6})"
    rf"(?:[._-]?(?P<suffix>{_EXCHANGE_PATTERN})(?![A-Z]))?(?![0-9])"
)
_FOREIGN_SYMBOL_PATTERN = re.compile(r"(?<![A-Za-z0-9])[A-Z0-9]{1,6}\.[A-Z]{1,2}(?![A-Za-z0-9])")


class InstrumentType(Enum):
    """The type of a security. Data providers have separate endpoints for each."""

    STOCK = auto()
    FUND = auto()
    INDEX = auto()


def _build_canonical_symbol(match: re.Match[str]) -> str | None:
    """Use the exchange in the match, else infer it from the code. Return None if the code has no known prefix."""
    code = match["code"]
    exchange_name = match["prefix"] or match["suffix"]
    if exchange_name:
        return f"{code}.{_SUFFIX_BY_EXCHANGE_NAME[exchange_name]}"
    if code.startswith(("92", "43", "83", "87", "88")):
        return f"{code}.BJ"
    # Without an exchange, 000001 is the stock and not the index. No stock has the code 000300.
    if code.startswith(("60", "68", "90", "5")) or code == "000300":
        return f"{code}.SH"
    return f"{code}.SZ" if code.startswith(("00", "30", "39", "200", "15", "16")) else None


def parse_mainland_symbol(text: str) -> str | None:
    """Return the canonical symbol if all of `text` is a mainland code in a common format, else None."""
    match = _MAINLAND_SYMBOL_PATTERN.fullmatch(text.strip().upper())
    return _build_canonical_symbol(match) if match else None


def parse_symbol_cell(text: str) -> str:
    """Return the canonical symbol in a table cell, or the cell in upper case if it is not a mainland code.

    Spreadsheets quote a code with ' or ="...", or else convert it to a number without leading zeros.
    """
    unquoted = re.sub(r"""^'|^="(.*)"$""", r"\1", text.strip()).strip()
    value = re.sub(r"^(\d+)\.0$", r"\1", unquoted)
    has_lost_leading_zeros = value.isdigit() and len(value) <= 4
    return parse_mainland_symbol(value.zfill(6) if has_lost_leading_zeros else value) or value.upper()


def find_mainland_symbol(text: str) -> str | None:
    """Return the mainland symbol that occurs in `text`, or None unless there is exactly one."""
    symbols = {_build_canonical_symbol(match) for match in _MAINLAND_SYMBOL_PATTERN.finditer(text.upper())} - {None}
    return symbols.pop() if len(symbols) == 1 else None


def infer_symbol_from_file_name(stem: str) -> str:
    """Return the mainland symbol in `stem`, else a suffixed foreign symbol, else a lone ticker, else `stem` itself."""
    mainland_symbol = find_mainland_symbol(stem)
    if mainland_symbol:
        return mainland_symbol
    foreign_match = _FOREIGN_SYMBOL_PATTERN.search(stem)
    if foreign_match:
        return foreign_match[0]
    tickers = [word for word in re.split(r"[\W_]+", stem) if re.fullmatch(r"[A-Z]{2,5}", word)]
    is_mixed_case_text = re.fullmatch(r"[A-Za-z_ ]+", stem) and not stem.isupper()
    return tickers[0] if is_mixed_case_text and len(tickers) == 1 else stem


def find_unqualified_code(text: str) -> str | None:
    """Return the digits of a code in `text` that has no exchange, else None.

    Such a code may belong to an index or to another market.
    """
    short_match = re.fullmatch(r"\W*([0-9]{1,4})(\.0)?\W*", text)
    if short_match:
        return short_match[1]
    match = _MAINLAND_SYMBOL_PATTERN.search(text.upper())
    return match["code"] if match and not (match["prefix"] or match["suffix"]) else None


def is_mainland(symbol: str) -> bool:
    """Return whether `symbol` is the canonical symbol of a Shanghai, Shenzhen or Beijing security or index."""
    return re.fullmatch(r"[0-9]{6}\.(SH|SZ|BJ)", symbol) is not None


def is_index(symbol: str) -> bool:
    """Return whether `symbol` is a mainland index, or starts with `^` as foreign indices do."""
    return re.fullmatch(r"000[0-9]{3}\.SH|399[0-9]{3}\.SZ|899[0-9]{3}\.BJ|\^.+", symbol) is not None


def is_a_share(symbol: str) -> bool:
    """Return whether `symbol` is an A-share stock, and not a B-share, a fund or an index."""
    return re.fullmatch(r"(60|68)[0-9]{4}\.SH|(00|30)[0-9]{4}\.SZ|(?!899)[0-9]{6}\.BJ", symbol) is not None


def is_former_beijing_code(symbol: str) -> bool:
    """Return whether `symbol` has a prefix that Beijing stocks used before they were renumbered to 920 in 2025."""
    return re.fullmatch(r"(43|83|87|88)[0-9]{4}\.BJ", symbol) is not None


def get_instrument_type(symbol: str) -> InstrumentType:
    """Return the instrument type that the code of `symbol` implies; `STOCK` by default."""
    if is_index(symbol):
        return InstrumentType.INDEX
    return InstrumentType.FUND if re.fullmatch(r"5[0-9]{5}\.SH|1[56][0-9]{4}\.SZ", symbol) else InstrumentType.STOCK
