"""Factor names, and the date from which each value may be used."""

import numpy as np
import pandas as pd
import pytest

from morrow.components.domain.errors import InvalidInputError
from morrow.components.market.factors import select_factor_columns
from morrow.components.sources.readers.factor_tables import read_factors, read_scores
from tests.support import synthetic


@pytest.fixture
def write_table(tmp_path):
    def write_lines(*lines):
        (tmp_path / "table.csv").write_text("\n".join(lines), "utf-8")
        return tmp_path / "table.csv"

    return write_lines


def read_values_by_date(path):
    table = read_factors(path).table
    assert select_factor_columns(table.columns) == ["my_roe"]
    return dict(zip(table["date"].dt.strftime("%Y-%m-%d"), table["my_roe"]))


def read_first_row(path):
    table = read_factors(path).table
    return table[select_factor_columns(table.columns)].iloc[0].to_dict()


@pytest.mark.parametrize(
    ("header", "expected_names"),
    [
        ("PE(TTM),PE(静),ROE(%)", ["my_pe_ttm", "my_pe_静", "my_roe"]),
        ("动量（5日）,动量（20日）,动量[60日]", ["my_动量_5日", "my_动量_20日", "my_动量_60日"]),
        ("mom,mom(20),pe_ttm", ["my_mom", "my_mom_20", "my_pettm"]),
        ("ret_1_5,ret_15,(high-low)", ["my_ret_1_5", "my_ret_15", "my_high_low"]),
    ],
)
def test_only_colliding_names_are_extended(header, expected_names, write_table):
    path = write_table(f"symbol,date,{header}", "600000,2024-05-06,1,2,3")
    assert read_first_row(path) == dict(zip(expected_names, [1, 2, 3]))


def test_names_that_differ_in_punctuation_do_not_depend_on_column_order(write_table):
    row = read_first_row(write_table("symbol,date,a+b,a-b", "600000,2024-05-06,1,2"))
    assert sorted(row.values()) == [1, 2]
    assert read_first_row(write_table("symbol,date,a-b,a+b", "600000,2024-05-06,2,1")) == row


@pytest.mark.parametrize(
    "name",
    ["1D", "10D", "1D12h", "period_5", "fwd_ret_5", "forward_return_20d", "ret_next", "LABEL0", "未来5日收益率"],
)
def test_forward_returns_are_excluded(name, write_table):
    assert read_first_row(write_table(f"asset,date,{name},factor", "600000,2024-05-06,1,2")) == {"my_factor": 2}


@pytest.mark.parametrize("name", ["ret_5d", "forward_pe", "target_price", "5日涨幅", "annual_return", "未来每股收益"])
def test_similar_names_remain_factors(name, write_table):
    assert list(read_first_row(write_table(f"symbol,date,{name}", "600000,2024-05-06,45000")).values()) == [45000]


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("S_INFO_WINDCODE,ANN_DT,REPORT_PERIOD,roe", "600100.SH,20240422,20240331,2"),
        ("SECUCODE,SECURITY_CODE,REPORT_DATE,NOTICE_DATE,roe", "600100.SH,600100,2024-03-31,2024-04-22 00:00:00,2"),
        ("股票代码,股票简称,日期,roe,最新公告日期", "600100,甲公司,2024-03-31,2,2024-04-22"),
        ("order_book_id,quarter,info_date,roe", "600100.XSHG,2024q1,2024-04-22,2"),
        ("symbol,date,roe,publish_date", "600100,2024-03-31,2,20240422"),
        ("symbol,date,roe,disclosure_date", "600100,2024-03-31,2,45404"),
        ("symbol,date,roe,ggrq", "600100,2024-03-31,2,20240422"),
        ("symbol,date,roe,ann_date", "600100,2024-04-22,2,2024-04-10"),
        ("symbol,ann_date,f_ann_date,end_date,roe", "600100,20240422,,20240331,2"),
        ("symbol,date,roe,list_date", "600100,2024-04-22,2,20010102"),
    ],
)
def test_value_is_dated_by_its_announcement(header, row, write_table):
    assert read_values_by_date(write_table(header, row)) == {"2024-04-22": 2}


@pytest.mark.parametrize(
    ("name", "dates"),
    [
        ("date", ["2023-12-31", "2024-03-31", "2024-06-30", "2024-09-30"]),
        ("trade_date", ["2023-12-29", "2024-03-29", "2024-06-28", "2024-09-30"]),
        ("end_date", ["20231231", "20240331", "20240630", "20240930"]),
        ("报告期", ["2023年报", "2024一季报", "2024中报", "2024Q3"]),
    ],
)
def test_quarter_ends_are_delayed_to_the_filing_deadline(name, dates, write_table):
    path = write_table(f"symbol,{name},roe", *(f"600100,{date},{value}" for value, date in enumerate(dates)))
    assert read_values_by_date(path) == {"2024-04-30": 1, "2024-08-31": 2, "2024-10-31": 3}


@pytest.mark.parametrize(
    ("name", "dates"),
    [("known", ["2024-03-31", "2024-06-30"]), ("date", ["2024-03-31", "2024-04-30", "2024-05-31", "2024-06-30"])],
)
def test_known_dates_and_month_ends_are_not_delayed(name, dates, write_table):
    path = write_table(f"symbol,{name},roe", *(f"600100,{date},1" for date in dates))
    assert list(read_values_by_date(path)) == dates


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize(
    "other_row",
    [
        pytest.param("20240422,20240630,9,0", id="announced before its period ends"),
        pytest.param("20240630,20240630,9,0", id="announced on its quarter end"),
        pytest.param("20240510,20221231,9,0", id="restatement of an older period"),
        pytest.param("20240422,20231231,9,0", id="older period on the same date"),
        pytest.param("20240422,20240331,9,1", id="revision with the original date"),
        pytest.param("20240422,20240331,,0", id="duplicate with a missing value"),
        pytest.param(",20001231,9,0", id="no announcement date"),
    ],
)
def test_other_rows_do_not_replace_the_newest_report(other_row, step, write_table):
    rows = ["600100,20240422,20240331,1,0", f"600100,{other_row}"][::step]
    assert read_values_by_date(write_table("code,ann_date,end_date,roe,update_flag", *rows)) == {"2024-04-22": 1}


def test_restatement_of_the_newest_period_applies_from_its_announcement(write_table):
    path = write_table("code,ann_date,end_date,roe", "600100,20240510,20240331,2", "600100,20240422,20240331,1")
    assert read_values_by_date(path) == {"2024-04-22": 1, "2024-05-10": 2}


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["symbol,date,pe,pe", "600100,2024-05-06,1,2"], "several columns are named 'pe'"),
        (["symbol,date,5D", "600100,2024-05-06,1"], "other than forward returns"),
        (["symbol,date,roe,rq", "600100,2024-05-06,1,20240520"], "'rq' holds dates later"),
        (["symbol,end_date,roe", "600100,2024-05-06,1"], "no announcement dates"),
        (["symbol,roe", "600100,1"], "named known or ann_date"),
        (["symbol,ann_date,end_date,roe", "600100,20240301,20240331,1"], "no row has an announcement date after"),
        (["symbol,ann_date,roe", "600100,soon,1"], "'soon' is not a date"),
        (["symbol,date,roe", "600100,2024-05-06,1", "600100,,1"], "row 2 has no date"),
        (["code,ann_date,end_date,roe", "1,20240422,20240331,1", "1,20240422,20240331,2"], "different rows"),
    ],
)
def test_ambiguous_factor_tables_are_rejected(lines, message, write_table):
    with pytest.raises(InvalidInputError, match=message):
        read_factors(write_table(*lines))


def test_score_is_dated_by_its_announcement(write_table):
    scores = read_scores(write_table("symbol,date,score,公告日期", "600100,2024-03-31,1,2024-04-22"))
    assert scores["date"].tolist() == [pd.Timestamp("2024-04-22")]


def test_scores_at_quarter_ends_need_an_explicit_as_of_column(write_table):
    rows = ["600100,2024-03-31,1", "600100,2024-06-30,2"]
    assert len(read_scores(write_table("symbol,as_of,score", *rows))) == 2
    with pytest.raises(InvalidInputError, match="is a quarter end"):
        read_scores(write_table("symbol,date,score", *rows))


def test_factor_is_joined_to_bars_from_its_announcement_date(write_table):
    path = write_table(
        "ts_code,end_date,ann_date,ROE,checked",
        "600000.SH,20240331,20240622,2,checked",
        "600000.SH,20231231,20240622,9,checked",
        "600000.SH,20240531,20240627,3,checked",
        "600001.SH,20231231,20230101,7,checked",
        "Total,,,21",
    )
    bars = read_factors(path).add_factor_columns(synthetic.to_bars_table(synthetic.generate_rows(2, 6)))
    np.testing.assert_array_equal(bars["my_roe"], [np.nan, 2, 2, 2, 3, 3, *[np.nan] * 6])


def test_different_scores_for_one_date_are_rejected(write_table):
    with pytest.raises(InvalidInputError, match="different rows for 2024-06-28"):
        read_scores(write_table("symbol,date,score", "600000,2024-06-28,1", "600000,2024/6/28,2"))
