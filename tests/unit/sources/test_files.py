"""Reading of bar files, directories and watchlists."""

import gzip
import json
import os
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from morrow.components.domain.bars import NUMERIC_COLUMNS, get_dates
from morrow.components.domain.errors import InvalidInputError
from morrow.components.sources.files import read_bar_files, read_file
from morrow.components.sources.readers.watchlists import read_watchlist
from tests.support import synthetic

ROWS = (
    synthetic.scale_prices(synthetic.generate_rows(1, 40), 31)
    .round(2)
    .assign(amount=lambda rows: (rows["volume"] * rows["close"]).round())
)
HEADERS = [
    list(ROWS),
    [name.upper() for name in ROWS],
    ["Ticker", "Trade_Date", "Open", "High", "Low", "Close/Last", "PreClose", "Volume", "Money"],
    ["股票代码", "日期", "开盘价(元)", "最高价", "最低价", "收盘价", "前收盘", "成交量", "成交金额"],
]
DATE_FORMATS = [
    "%Y-%m-%d",
    "%Y%m%d",
    "%Y/%m/%d",
    "%m/%d/%Y",
    "%d.%m.%Y",
    "%d-%b-%Y",
    "%b %d, %Y",
    "%Y年%m月%d日",
    "%Y-%m-%dT00:00:00+08:00",
    "%Y-%m-%d 23:30:00-05:00",
]


def assert_bars_equal(bars, rows=ROWS):
    assert get_dates(bars).astype(str).tolist() == rows["date"].tolist()
    assert bars["symbol"].tolist() == rows["symbol"].tolist()
    np.testing.assert_allclose(bars[NUMERIC_COLUMNS], rows[NUMERIC_COLUMNS])


@settings(max_examples=150)
@given(
    header=st.sampled_from(HEADERS),
    separator=st.sampled_from(",;\t|"),
    header_separator=st.sampled_from([None, None, "\t", " "]),
    date_format=st.sampled_from(DATE_FORMATS),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "gb18030", "utf-16"]),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    number_style=st.sampled_from(["plain", "grouped", "comma"]),
    title=st.sampled_from(
        ["", "Daily prices, exported 2024-06-28\n\n", "历史行情 日线 不复权\n", "Close price of a stock\n"]
    ),
    is_reversed_with_blank_rows=st.booleans(),
    column_order=st.permutations(range(9)),
)
def test_bars_are_independent_of_encoding_separator_and_locale(
    tmp_path_factory,
    header,
    separator,
    header_separator,
    date_format,
    encoding,
    newline,
    number_style,
    title,
    is_reversed_with_blank_rows,
    column_order,
):
    rows = ROWS.assign(date=pd.to_datetime(ROWS["date"]).dt.strftime(date_format))
    if number_style != "plain":
        mark_translation = str.maketrans(",.", ".," if number_style == "comma" else ",.")
        rows[NUMERIC_COLUMNS] = rows[NUMERIC_COLUMNS].map(lambda value: f"{value:,.2f}".translate(mark_translation))
    lines = (
        rows.iloc[:: -1 if is_reversed_with_blank_rows else 1, list(column_order)]
        .to_csv(index=False, header=False, sep=separator)
        .splitlines()
    )
    if is_reversed_with_blank_rows:
        lines = [*lines[:5], "", separator * 8, *lines[5:], "", "数据来源:通达信"]
    text = title + "\n".join([(header_separator or separator).join(header[index] for index in column_order), *lines])
    path = tmp_path_factory.mktemp("file") / "bars.csv"
    path.write_bytes(text.replace("\n", newline).encode(encoding))
    assert_bars_equal(read_file(path)[0])


def test_workbooks_parquet_and_archives_give_the_same_bars(tmp_path):
    localized_rows = ROWS.assign(date=pd.to_datetime(ROWS["date"]).dt.tz_localize("Asia/Shanghai"))
    localized_rows.set_index("date").to_parquet(tmp_path / "a.parquet")
    ROWS.assign(date=pd.to_datetime(ROWS["date"])).to_excel(tmp_path / "a.xlsx", startrow=2, index=False)
    for name in "a.csv.gz", "a.zip":
        ROWS.to_csv(tmp_path / name)
    for path in tmp_path.iterdir():
        assert_bars_equal(read_file(path)[0])
    assert_bars_equal(read_bar_files(tmp_path)[0])  # four identical files are merged


def test_tushare_and_baostock_units_are_normalized(tmp_path):
    (tmp_path / "t.csv").write_text(
        "ts_code,trade_date,open,high,low,close,pre_close,vol,amount\n600000.SH,20240628,7,7.1,6.8,6.9,6.94,500,345\n"
    )
    (tmp_path / "b.csv").write_text(
        "date,code,open,high,low,close,preclose,volume,amount,tradestatus\n2024-06-27,sh.600000,6.94,6.94,6.94,6.94,6.94,,,0\n2024-06-28,sh.600000,7,7.1,6.8,6.9,6.94,50000,345000,1\n"
    )
    for path in tmp_path.iterdir():
        assert read_file(path)[0][NUMERIC_COLUMNS].to_numpy().tolist() == [[7, 7.1, 6.8, 6.9, 6.94, 50_000, 345_000]]


@pytest.mark.parametrize("column", ["Adj Close", "涨跌幅"])
def test_pre_close_of_a_split_is_derived_from_other_columns(tmp_path, column):
    rows = synthetic.apply_split(ROWS, ROWS["date"][20])
    column_values = ROWS["close"] if column == "Adj Close" else (100 * (ROWS["close"] / ROWS["pre_close"] - 1)).round(2)
    bars, _ = read_file(
        synthetic.write_csv(rows[["date", "close"]].assign(**{column: column_values}), tmp_path / "600000.csv")
    )
    np.testing.assert_allclose(bars["pre_close"][1:], rows["pre_close"][1:], rtol=1e-4)


def test_fractional_change_is_not_read_as_a_percentage(tmp_path):
    rows = ROWS[["date", "close"]].assign(涨跌幅=ROWS["close"] / ROWS["pre_close"] - 1)
    bars, _ = read_file(synthetic.write_csv(rows, tmp_path / "600000.csv"))
    np.testing.assert_allclose(bars["pre_close"][1:], ROWS["close"][:-1])


@pytest.mark.parametrize(
    ("content", "error_pattern"),
    [
        ("", "empty"),
        ("date,close\n", "no bars"),
        ("date,open\n2024-01-02,3\n", "close"),
        ("date,close\n01/02/2024,3\n01/03/2024,4\n", "ambiguous: day first or month first"),
        ("date;close\n2024-01-02;1,234\n2024-01-03;1,250\n", "decimals or thousands"),
        ("date,close\n2024-01-02,3\n2024-13-45,4\n", "'2024-13-45'"),
        ("date,close\n2024-01-02,3.5\n2024-01-03,1,204.5\n2024-01-04,3.5\n", "more cells"),
        ("date,close,close\n2024-01-02,3,4\n", "could both be the close"),
        ("20240102,3,4,5,2,100\n20240103,3,4,5,2,100\n", "no header"),
        ("PAR1 and then nothing", "cannot be read"),
    ],
)
def test_invalid_file_is_rejected_with_the_reason(tmp_path, content, error_pattern):
    path = tmp_path / "600000.csv"
    path.write_text(content)
    with pytest.raises(InvalidInputError, match=error_pattern):
        read_file(path)


def test_excessive_decompressed_size_is_rejected(tmp_path):
    large_content = b"date,close\n" + b"2024-01-02,3\n" * 4_000_000
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(large_content, 6))
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/worksheets/sheet1.xml", large_content)
        archive.writestr("xl/workbook.xml", "")
    pd.DataFrame({"date": np.zeros(8_000_000, "int8"), "close": np.int8(1)}).to_parquet(tmp_path / "a.parquet")
    ROWS.to_excel(tmp_path / "corner.xlsx", startrow=900_000, startcol=16_000)
    for path in tmp_path.iterdir():
        with pytest.raises(InvalidInputError, match="too large"):
            read_file(path)


def test_invalid_file_in_a_directory_is_reported_and_skipped(tmp_path):
    synthetic.write_csv(ROWS, tmp_path / "good.csv")
    (tmp_path / "600519.csv").write_text("nothing here")
    bars, (issue,), _ = read_bar_files(tmp_path)
    assert_bars_equal(bars)
    assert issue.symbol == "600519.SH"


def test_real_exports_match_the_expected_values(real_data):
    for name, expected in json.loads((real_data / "exports/expected.json").read_text()).items():
        bars, _ = read_file(real_data / "exports" / name)
        assert bars["symbol"].nunique() == expected["symbols"], name
        for code, expected_values in expected.get("per_symbol", {"": expected}).items():
            symbol_bars = bars[bars["symbol"].str.startswith(code)]
            assert len(symbol_bars) == expected_values["rows"], name
            assert str(get_dates(symbol_bars)[0]) == expected_values["first"], name
            assert str(get_dates(symbol_bars)[-1]) == expected_values["last"], name
            assert symbol_bars["close"].iloc[-1] == expected_values["last_close"], name


def test_real_bars_drop_halts_and_match_the_vendor_returns(real_data):
    for path in (real_data / "unadjusted").iterdir():
        bars, _ = read_file(path)
        traded = pd.read_csv(path).query("tradestatus == 1")
        assert get_dates(bars).astype(str).tolist() == traded["date"].tolist()
        np.testing.assert_allclose(100 * (bars["close"] / bars["pre_close"] - 1), traded["pctChg"], atol=1e-3)


@pytest.mark.parametrize("header", ["Datum;Erst;Max;Min;Letzt;Stueck", "DATE;OPN;HGH;LW;CLS;QTY"])
def test_unrecognized_header_is_rejected(tmp_path, header):
    lines = ROWS[["date", "open", "high", "low", "close", "volume"]].to_csv(index=False, header=False, sep=";")
    path = tmp_path / "600000.csv"
    path.write_text(f"{header}\n{lines}")
    with pytest.raises(InvalidInputError, match="no header names a close column"):
        read_file(path)


@pytest.mark.parametrize("name", ["factor", "adj_factor"])
@pytest.mark.parametrize("is_adjusted", [True, False])
def test_factor_is_applied_only_to_unadjusted_prices(tmp_path, name, is_adjusted):
    rows = ROWS if is_adjusted else synthetic.apply_split(ROWS, ROWS["date"][20], 1.05)
    rows = rows.drop(columns="pre_close").assign(**{name: np.where(ROWS.index < 20, 1, 1.05)})
    bars, _ = read_file(synthetic.write_csv(rows, tmp_path / "a.csv"))
    np.testing.assert_allclose((bars["close"] / bars["pre_close"])[1:], (ROWS["close"] / ROWS["pre_close"])[1:])


@pytest.mark.parametrize("columns", [list(ROWS), ["symbol", "close", "volume", "date"], ["symbol", "date", "close"]])
def test_last_line_truncated_at_any_offset_is_dropped(tmp_path, columns):
    text = ROWS[columns].to_csv(index=False, float_format="%.2f")
    for removed_length in range(2, len(text.splitlines()[-1])):
        path = tmp_path / "a.csv"
        path.write_text(text[:-removed_length])
        bars, (issue,) = read_file(path)
        assert bars["close"].tolist() == ROWS["close"].tolist()[:-1]
        assert "is truncated" in issue.message


@pytest.mark.parametrize("units_per_second", [1, 1000])
@pytest.mark.parametrize("zone_and_time", ["Asia/Shanghai 00:00", "Asia/Shanghai 15:00", "America/New_York 16:00"])
def test_unix_times_are_converted_to_local_dates(tmp_path, zone_and_time, units_per_second):
    zone, time = zone_and_time.split()
    seconds = pd.to_datetime(ROWS["date"] + " " + time).dt.tz_localize(zone).map(pd.Timestamp.timestamp).astype(int)
    assert_bars_equal(
        read_file(synthetic.write_csv(ROWS.assign(date=seconds * units_per_second), tmp_path / "a.csv"))[0]
    )


def test_bar_saved_before_the_close_is_dropped(tmp_path):
    path = synthetic.write_csv(ROWS, tmp_path / "a.csv")
    modification_time = 1719541800  # 2024-06-28 10:30 in Beijing
    os.utime(path, (modification_time, modification_time))
    bars, (issue,) = read_file(path)
    assert len(bars) == 39
    assert "saved before that day's close" in issue.message


@pytest.mark.parametrize(
    ("text", "codes", "issue_count"),
    [
        ("名称,股数,代码\n茅台,300000,600519\n五粮液,600100,858", ["600519", "000858"], 0),
        ("600519 300000\n601318 600000", ["600519", "601318"], 0),
        ("1. 贵州茅台(600519)\n2. 中国平安(601318)\nAAPL", ["600519", "601318"], 1),
        ("600519,858,601318", ["600519", "601318"], 1),
        ("858\nsh600519 # a comment", ["000858", "600519"], 0),
    ],
)
def test_watchlist_yields_codes_and_reports_unparsed_lines(tmp_path, text, codes, issue_count):
    (tmp_path / "list.txt").write_text(text)
    symbols, _, issues = read_watchlist(tmp_path / "list.txt")
    assert [symbol[:6] for symbol in symbols] == codes
    assert len(issues) == issue_count
