"""The stored form of report sections, as in a model version's `figures.json`. Messages keep their ids."""

from morrow.components.domain.bars import Json
from morrow.components.domain.stored_text import deserialize_text, serialize_text
from morrow.components.reporting.blocks import Block, Chart, Section, Series, Table, Text


def _serialize_series(series: Series) -> Json:
    return {
        "name": serialize_text(series.name),
        "x": series.x,
        "y": series.y,
        "dated": series.has_dates,
        "mark": series.style,
        "colour": series.color,
    }


def _deserialize_series(document: Json) -> Series:
    return Series(
        name=deserialize_text(document["name"]),
        x=document["x"],
        y=document["y"],
        has_dates=document["dated"],
        style=document["mark"],
        color=document["colour"],
    )


def _serialize_block(block: Block) -> Json:
    if isinstance(block, Text):
        return {"type": "text", "text": serialize_text(block.text), "warning": block.is_warning}
    if isinstance(block, Table):
        return {
            "type": "table",
            "columns": list(map(serialize_text, block.columns)),
            "rows": [list(map(serialize_text, row)) for row in block.rows],
            "marked": None if block.highlighted_key is None else serialize_text(block.highlighted_key),
            "search": block.is_searchable,
            "prose": block.is_prose,
        }
    return {
        "type": "chart",
        "title": serialize_text(block.title),
        "series": list(map(_serialize_series, block.series)),
        "x": serialize_text(block.x_label),
        "y": serialize_text(block.y_label),
        "log": block.is_log_scale,
        "wide": block.is_wide,
    }


def _deserialize_block(document: Json) -> Block:
    if document["type"] == "text":
        return Text(deserialize_text(document["text"]), document["warning"])
    if document["type"] == "table":
        return Table(
            columns=list(map(deserialize_text, document["columns"])),
            rows=[list(map(deserialize_text, row)) for row in document["rows"]],
            highlighted_key=deserialize_text(document["marked"]),
            is_searchable=document["search"],
            is_prose=document.get("prose", False),  # absent in older files
        )
    return Chart(
        title=deserialize_text(document["title"]),
        series=list(map(_deserialize_series, document["series"])),
        x_label=deserialize_text(document["x"]),
        y_label=deserialize_text(document["y"]),
        is_log_scale=document["log"],
        is_wide=document["wide"],
    )


def serialize_section(section: Section) -> Json:
    """Return the stored form of `section`."""
    return {"title": serialize_text(section.title), "blocks": list(map(_serialize_block, section.blocks))}


def deserialize_section(document: Json) -> Section:
    """Invert `serialize_section`. Text that an older release stored as plain English is not translatable."""
    return Section(deserialize_text(document["title"]), list(map(_deserialize_block, document["blocks"])))
