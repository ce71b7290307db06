import json

from morrow.components.domain.messages import Message
from morrow.components.reporting.blocks import (
    Text,
    build_chart,
    build_section,
    build_series,
    build_table,
    translate_section,
)
from morrow.components.reporting.section_serialization import deserialize_section, serialize_section
from morrow.components.reporting.translation import Translator

translate = Translator("zh")


def test_stored_section_is_still_translatable():
    series = build_series(Message("actual"), [1, 2], [0.5, float("nan")])
    section = build_section(
        Message("Data"),
        Text(Message("Search {count} rows", count=3), is_warning=True),
        build_table([Message("Model")], [["close"], [Message("all")]], Message("all"), is_prose=True),
        build_chart(Message("Equity"), [series], x_label=Message("epoch"), is_wide=True),
    )
    restored = deserialize_section(json.loads(json.dumps(serialize_section(section))))
    assert restored == section
    translated = translate_section(restored, translate)
    assert translated == translate_section(section, translate)
    assert translated.blocks[1].rows == [["close"], ["全部"]]


def test_section_stored_as_plain_english_loads():
    stored_table = {"type": "table", "columns": ["Model"], "rows": [["gru"]], "marked": "gru", "search": False}
    section = deserialize_section({"title": "Against naive", "blocks": [stored_table]})
    assert section == build_section("Against naive", build_table(["Model"], [["gru"]], "gru"))
