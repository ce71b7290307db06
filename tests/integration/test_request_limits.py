"""A scoring request whose table would be much larger than its body is rejected before the table is built."""

import json

import pytest

from morrow.components.domain.errors import InvalidInputError
from morrow.components.sources.readers.bar_parser import parse_bar_table
from morrow.servers.request_body import parse_body
from tests.support import synthetic

BARS = synthetic.generate_rows(2, 30)
KEYS = [f"key{index}" for index in range(900)]
OVERSIZED_DOCUMENTS = {
    "distinct keys": {"instances": [{f"key{index}": 1} for index in range(5000)]},
    "sparse records": {"dataframe_records": [{key: 1} for key in KEYS] * 5},
    "one wide record": {"dataframe_records": [dict.fromkeys(KEYS, 1), *[{}] * 5000]},
    "one long array": {"instances": [[1] * 900, *[[]] * 5000]},
    "a string among arrays": {"instances": [[1], "x" * 900, *[[]] * 5000]},
    "ragged split": {"dataframe_split": {"columns": KEYS, "data": [[1] * 900, *[[]] * 5000]}},
    "split of empty records": {"dataframe_split": {"columns": KEYS, "data": [{}] * 5000}},
    "split of one column": {"dataframe_split": {"columns": KEYS, "data": {"key0": [1] * 5000}}},
    "columns with distinct indices": {"inputs": {key: {key: 1} for key in KEYS}},
    "repeated scalars": {"inputs": dict.fromkeys(KEYS, 1) | {"close": [1] * 5000}},
    "repeated long scalar": {"inputs": {"symbol": "x" * 50_000, "close": [1] * 5000}},
    "long column name": {"inputs": {"(" * 50_000: [1]}},
    "long cell": {"inputs": {"date": ["1 " * 50_000], "close": [1]}},
    "long nested cell": {"instances": [{"date": [1] * 50_000, "close": 1}]},
}


@pytest.mark.parametrize("shape", OVERSIZED_DOCUMENTS)
def test_oversized_json_shape_is_rejected(shape):
    with pytest.raises(InvalidInputError, match="the limit is"):
        parse_body(json.dumps(OVERSIZED_DOCUMENTS[shape]).encode(), "application/json")


@pytest.mark.parametrize("line_ending", ["\n", "\r"])
def test_csv_with_a_wide_header_and_short_rows_is_rejected(line_ending):
    lines = [",".join(["date", "close", *KEYS]), *["2024-01-02,1"] * 5000]
    with pytest.raises(InvalidInputError, match="the limit is"):
        parse_body(line_ending.join(lines).encode(), "text/csv")


def test_two_level_columns_with_a_distinct_field_per_symbol_are_rejected():
    columns = {"date": ["2024-01-02"], "('close', 'A')": [1]} | {f"('{key}', '{key}')": [1] for key in KEYS}
    table = parse_body(json.dumps({"inputs": columns}).encode(), "application/json")
    with pytest.raises(InvalidInputError, match="same fields"):
        parse_bar_table(table, "unnamed", "request")


@pytest.mark.parametrize("orient", ["list", "dict", "records"])
def test_valid_json_shape_is_accepted(orient):
    table = parse_body(json.dumps({"inputs": BARS.to_dict(orient)}).encode(), "application/json")
    assert table.rows.shape == BARS.shape
