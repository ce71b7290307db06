"""Conversion of JSON records and HTML tables to tab-separated text, which the table readers parse."""

import csv
import io
import json
import re
from collections.abc import Iterable
from itertools import chain, islice
from typing import NamedTuple

import lxml.html

from morrow.components.domain.errors import InvalidInputError
from morrow.components.domain.messages import Message

_JSON_START = re.compile(r'\s*(?:\[\s*[\[{\]]|\{\s*")')
_MARKUP_START = re.compile(r"\s*<")
_TABLE_TAG = re.compile(r"<table[\s>]", re.IGNORECASE)
_MAX_EXPANSION = 4  # output size over input size; sparse JSON keys, colspan and rowspan expand the table
_MAX_SPAN_DIGITS = 3


class _HtmlCell(NamedTuple):
    text: str
    remaining_row_count: int  # the number of following rows that its rowspan covers


def convert_to_delimited_text(text: str) -> str:
    """Return a JSON or HTML document as tab-separated text, and any other `text` unchanged."""
    max_size = _MAX_EXPANSION * len(text)
    if _JSON_START.match(text):
        return _format_rows(_parse_json_rows(text, max_size))
    if _MARKUP_START.match(text) and _TABLE_TAG.search(text):
        return _format_rows(_parse_html_rows(text, max_size))
    return text


def _format_rows(rows: Iterable[list[str]]) -> str:
    output = io.StringIO()
    csv.writer(output, delimiter="\t", lineterminator="\n").writerows(rows)
    return output.getvalue()


def _normalize_whitespace(text: str) -> str:
    return " ".join(text.split())


def _validate_size(size: int, max_size: int) -> None:
    if size > max_size:
        raise InvalidInputError(
            Message(
                "too large: the table expands to more than {limit:,} characters. Save it as CSV.",
                limit=max_size,
            )
        )


def _parse_json_rows(text: str, max_size: int) -> list[list[str]]:
    """Return a header row of all keys, then one row per record. Numbers keep their source text."""
    try:
        records = json.loads(text, parse_int=str, parse_float=str, parse_constant=str)
    except (json.JSONDecodeError, RecursionError) as error:
        raise InvalidInputError(Message("the JSON is invalid ({cause}). Export it again.", cause=error)) from None
    if not isinstance(records, list) or not all(isinstance(record, dict) for record in records):
        raise InvalidInputError(
            Message("the JSON is not a list of records. Save it as a list with one object per row.")
        )
    keys = list(dict.fromkeys(chain.from_iterable(records)))
    _validate_size(len(keys) * len(records), max_size)
    return [keys, *([_format_json_value(record.get(key)) for key in keys] for record in records)]


def _format_json_value(value: object) -> str:
    return "" if value is None else _normalize_whitespace(str(value))


def _get_span(element: lxml.html.HtmlElement, attribute: str) -> int:
    digits = re.match(rf"\s*([0-9]{{1,{_MAX_SPAN_DIGITS}}})", element.get(attribute, ""))
    return max(1, int(digits[1])) if digits else 1


def _parse_html_row(row: lxml.html.HtmlElement, previous_cells: list[_HtmlCell], max_size: int) -> list[_HtmlCell]:
    """Return one cell per column. A rowspan repeats its text, and a colspan is padded with empty cells."""
    new_cells = (
        _HtmlCell("" if offset else _normalize_whitespace(element.text_content()), _get_span(element, "rowspan") - 1)
        for element in row.iter("td", "th")
        for offset in range(_get_span(element, "colspan"))
    )
    cells = []
    for previous_cell in previous_cells:
        if previous_cell.remaining_row_count:
            cells.append(_HtmlCell(previous_cell.text, previous_cell.remaining_row_count - 1))
        else:
            cells.append(next(new_cells, _HtmlCell("", 0)))
    cells.extend(islice(new_cells, max_size + 1))
    return cells


def _parse_html_rows(text: str, max_size: int) -> list[list[str]]:
    """Return the rows of every table in document order, without the rows that only contain another table."""
    parser = lxml.html.HTMLParser(encoding="utf-8", huge_tree=True)
    document = lxml.html.document_fromstring(text.encode(), parser=parser)
    rows = []
    cells: list[_HtmlCell] = []
    size = 0
    for row in document.iter("tr"):
        if row.find(".//tr") is not None:
            continue
        cells = _parse_html_row(row, cells, max_size)
        size += sum(1 + len(cell.text) for cell in cells)
        _validate_size(size, max_size)
        rows.append([cell.text for cell in cells])
    if not rows:
        raise InvalidInputError(Message("the HTML or XML document has no <tr> rows. Save it as CSV or .xlsx."))
    return rows
