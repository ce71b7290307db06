"""Reference data of securities: names, industries and listing dates."""

import re
import unicodedata
from typing import NamedTuple


class Security(NamedTuple):
    """`listed` and `delisted` are dates, formatted as YYYY-MM-DD. An unknown value is None."""

    name: str | None = None
    industry: str | None = None
    listed: str | None = None
    delisted: str | None = None


Securities = dict[str, Security]  # by symbol


def _strip_control_characters(text: str | None) -> str | None:
    """Make text from a file or a data provider safe to print on a terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]+", " ", text).strip() if text else None


def merge_securities(*layers: Securities) -> Securities:
    """Merge `layers` field by field. A later layer overrides an earlier one, unless its value is empty."""
    merged: Securities = {}
    for layer in layers:
        for symbol, security in layer.items():
            previous = merged.get(symbol, Security())
            merged[symbol] = Security(*(_strip_control_characters(new) or old for new, old in zip(security, previous)))
    return merged


def _normalize_name(name: str) -> str:
    """Remove the padding spaces and convert the full-width letters that short names may have."""
    return "".join(unicodedata.normalize("NFKC", name).upper().split())


def is_st_name(name: str | None) -> bool:
    """Return whether a short name has a special treatment prefix: ST, *ST, SST or S*ST."""
    return bool(name and re.match(r"\W*S?\*?ST", unicodedata.normalize("NFKC", name)))


def find_symbols_by_name(name: str, securities: Securities) -> list[str]:
    """Return the sorted symbols whose short name is `name`. Delisted ones are included only if there are no others."""
    normalized_name = _normalize_name(name)
    matches = [
        symbol
        for symbol, security in securities.items()
        if security.name and _normalize_name(security.name) == normalized_name
    ]
    listed_matches = [symbol for symbol in matches if not securities[symbol].delisted]
    return sorted(listed_matches or matches)
