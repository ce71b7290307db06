"""Encodings, JSON records and HTML tables."""

import json

import pandas as pd
import pytest

import morrow
from morrow.components.domain.errors import InvalidInputError
from morrow.components.sources.readers.formats import decode_table_text
from morrow.components.sources.readers.symbol_tables import read_symbol_table
from tests.support import synthetic

BARS = synthetic.generate_rows(1, 400)[["date", "close"]].round(2)
CHINESE_BARS = BARS.set_axis(["日期", "收盘"], axis=1)
POSITIONS = pd.DataFrame({"证券代码": ["600108", "002385"], "证券名称": ["丙 公司", None], "股票余额": [5000, 3000]})


def read_closes(path):
    return morrow.check(path, with_bars=True, workspace=path.parent / "workspace")["bars"]["close"].tolist()


@pytest.mark.parametrize("encoding", ["gbk", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("row_count", [1, 400])
def test_check_reads_a_chinese_header_at_any_file_length(tmp_path, encoding, row_count):
    path = tmp_path / "600000.csv"
    CHINESE_BARS.tail(row_count).to_csv(path, index=False, encoding=encoding)
    assert read_closes(path) == BARS["close"].tail(row_count).tolist()


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("证券代码,股票余额\n600108,5000\n", "gbk"),
        ("证券代码,证券名称,股票余额,可用余额\n", "gbk"),
        ("泓博医药\n", "gbk"),
        ("データ日付,終値,始値,高値,安値\n", "cp932"),
        ("Datum;Eröffnung;Hoch;Tief;Schluss\n", "cp1252"),
        ("<DATE>,<CLOSE>\n", "ascii"),
        ("", "ascii"),
    ],
)
def test_short_text_is_decoded_unchanged(text, encoding):
    assert decode_table_text(text.encode(encoding)) == text


def test_a_gbk_footer_after_a_long_ascii_body_is_accepted():
    body = "2024-01-02,3.5\n" * 30_000
    assert decode_table_text(f"{body}数据来源:通达信".encode("gbk")).startswith(body)


@pytest.mark.parametrize("content", [b"date,close\n\x81\xff\x81\xff", "日期,收盘\n".encode("utf-16")[:-1]])
def test_undecodable_bytes_are_rejected(content):
    with pytest.raises(InvalidInputError, match="UTF-8"):
        decode_table_text(content)


@pytest.mark.parametrize(
    ("file_name", "text"),
    [
        ("600000.json", CHINESE_BARS.to_json(orient="records", force_ascii=False)),
        ("600000.xls", CHINESE_BARS.to_html(index=False)),
    ],
    ids=["json", "html"],
)
def test_check_reads_json_records_and_html_tables(tmp_path, file_name, text):
    path = tmp_path / file_name
    path.write_text(text, "gbk")
    assert read_closes(path) == BARS["close"].tolist()


@pytest.mark.parametrize(
    "text",
    [POSITIONS.to_json(orient="records"), POSITIONS.to_html(index=False, na_rep="")],
    ids=["json", "html"],
)
def test_leading_zeros_spaces_and_empty_cells_stay_aligned(tmp_path, text):
    path = tmp_path / "positions.xls"
    path.write_text(text, "gbk")
    rows = read_symbol_table(path).rows.iloc[:, :3].fillna("")
    assert rows.to_numpy().tolist() == [["600108", "丙 公司", "5000"], ["002385", "", "3000"]]


def test_html_spans_and_layout_tables_keep_columns_aligned():
    table = "<table><tr><td rowspan=2>A<td>1<td>2<tr><td>3<td>4<tr><td colspan=2>Total<td>6</table>"
    text = decode_table_text(f"<table><tr><td>{table}</td></tr></table>".encode())
    assert text == "A\t1\t2\nA\t3\t4\nTotal\t\t6\n"


@pytest.mark.parametrize(
    ("text", "error_pattern"),
    [
        ('[{"code": "600108"', "JSON is invalid"),
        ('{"code": "600108"}', "not a list of records"),
        (json.dumps([{f"key{index}": 1} for index in range(5000)]), "too large"),
        ("<table><tr>" + "<td colspan=999>" * 1000, "too large"),
        ("<Workbook><Table><Row/></Table></Workbook>", "no <tr> rows"),
    ],
    ids=["truncated", "object", "sparse_keys", "colspan", "xml"],
)
def test_invalid_documents_are_rejected_with_the_reason(text, error_pattern):
    with pytest.raises(InvalidInputError, match=error_pattern):
        decode_table_text(text.encode())
