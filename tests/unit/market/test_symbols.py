"""Parsing of symbols from text, table cells and file names."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from morrow.components.market.symbols import infer_symbol_from_file_name, parse_mainland_symbol, parse_symbol_cell

EXCHANGE_BY_PREFIX = {"600": "SH", "688": "SH", "002": "SZ", "300": "SZ", "920": "BJ"}
TEMPLATES = ["{code}", "{code}.{exchange}", "{exchange}{code}", "{exchange}.{code}", "{exchange}#{code}", " {code} "]


@given(st.sampled_from(list(EXCHANGE_BY_PREFIX)), st.integers(0, 999), st.sampled_from(TEMPLATES), st.booleans())
def test_every_format_parses_to_the_canonical_symbol(prefix, number, template, is_lower_case):
    code = f"{prefix}{number:03d}"
    exchange = EXCHANGE_BY_PREFIX[prefix]
    text = template.format(code=code, exchange=exchange.lower() if is_lower_case else exchange)
    expected = f"{code}.{exchange}"
    assert parse_mainland_symbol(text) == expected
    assert parse_symbol_cell(f"'{text}") == expected
    assert infer_symbol_from_file_name(f"export_{text}_daily") == expected


@given(st.text(max_size=12))
def test_parsing_is_idempotent(text):
    symbol = parse_mainland_symbol(text)
    assert symbol is None or parse_mainland_symbol(symbol) == symbol


@pytest.mark.parametrize(
    ("cell", "expected"), [("1", "000001.SZ"), ("651.0", "000651.SZ"), ("sh000001", "000001.SH"), ("aapl", "AAPL")]
)
def test_cell_is_normalized_to_a_symbol(cell, expected):
    assert parse_symbol_cell(cell) == expected


@pytest.mark.parametrize(
    ("stem", "expected"),
    [
        ("yahoo_0700.HK", "0700.HK"),
        ("AAPL Historical Data", "AAPL"),
        ("prices_20240628", "prices_20240628"),
        ("601857_20240628", "601857.SH"),
    ],
)
def test_symbol_is_inferred_from_file_name(stem, expected):
    assert infer_symbol_from_file_name(stem) == expected
