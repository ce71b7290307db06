"""Members, securities and scores in the layouts of vendors, exchanges and pandas."""

import pandas as pd
import pytest

from morrow.components.domain.errors import InvalidInputError
from morrow.components.market.membership import OPEN_END_DATE, MembershipInterval, UniverseMembership
from morrow.components.market.securities import Security
from morrow.components.sources.readers.dataframes import serialize_table
from morrow.components.sources.readers.factor_tables import read_scores
from morrow.components.sources.readers.reference_tables import read_members, read_securities

CSINDEX_HEADER = (
    "日期Date,指数代码 Index Code,指数名称 Index Name,指数英文名称Index Name(Eng),成份券代码Constituent Code,"
    "成份券名称Constituent Name,成份券英文名称Constituent Name(Eng),交易所Exchange"
)
SCORES = pd.Series(
    [1.0, 2.0, 3.0],
    pd.MultiIndex.from_arrays(
        [pd.to_datetime(["2024-05-06", "2024-05-06", "2024-05-07"]), ["000001.SZ", "600000.SH", "600000.SH"]],
        names=["date", "asset"],
    ),
    name="factor",
)
SCORE_LAYOUTS = {
    "alphalens": SCORES,
    "unnamed": SCORES.rename(None).rename_axis([None, None]),
    "unnamed with symbols first": SCORES.rename_axis([None, None]).swaplevel(),
    "matrix": SCORES.unstack(),
    "unnamed matrix": SCORES.rename_axis([None, None]).unstack(),
    "matrix with text dates": SCORES.unstack().set_axis(["20240506", "20240507"]),
    "matrix by as_of": SCORES.rename_axis(["as_of", None]).unstack(),
    "transposed matrix": SCORES.rename_axis([None, None]).unstack().T,
}


@pytest.fixture
def write_table(tmp_path):
    def write_lines(*lines):
        (tmp_path / "table.csv").write_text("\n".join(lines), "utf-8")
        return tmp_path / "table.csv"

    return write_lines


def write_frame(parameter, table, directory):
    serialized = serialize_table(parameter, table)
    (directory / serialized.name).write_bytes(serialized.content)
    return directory / serialized.name


@pytest.mark.parametrize("storage", ["frame", "csv", "parquet"])
@pytest.mark.parametrize("layout", SCORE_LAYOUTS)
def test_score_layouts_are_equivalent(layout, storage, tmp_path):
    path = tmp_path / f"scores.{storage}"
    if storage == "csv":
        SCORE_LAYOUTS[layout].to_csv(path)
    elif storage == "parquet":
        pd.DataFrame(SCORE_LAYOUTS[layout]).rename(columns=str).to_parquet(path)
    else:
        path = write_frame("scores", SCORE_LAYOUTS[layout], tmp_path)
    assert read_scores(path).set_index(["date", "symbol"])["score"].to_dict() == SCORES.to_dict()


def test_score_matrix_may_have_over_a_thousand_symbols(tmp_path):
    symbols = [f"{code}.SH" for code in range(600000, 601100)]
    matrix = pd.DataFrame(1.0, pd.bdate_range("2024-05-06", periods=2), symbols)
    matrix.to_csv(tmp_path / "scores.csv")
    assert len(read_scores(tmp_path / "scores.csv")) == 2200
    assert len(read_scores(write_frame("scores", matrix, tmp_path))) == 2200


def test_frame_with_two_different_columns_of_one_name_is_rejected():
    with pytest.raises(InvalidInputError, match="`factors`: several columns are named 'pe'"):
        serialize_table("factors", pd.DataFrame([["600000", 1, 2]], columns=["symbol", "pe", "pe"]))


@pytest.mark.parametrize(
    "lines",
    [
        ["index_code,con_code,in_date,out_date", "000300.SH,600000.SH,20170103,20170921", "000300.SH,1,20170103,"],
        ["symbol,start,end", "600000,42738,42999", "000001,42738,2958465"],
        ["symbol,start,end", "600000,2017-01-03,2017-09-21", "000001,2017-01-03,至今"],
        ["symbol,start,end", "600000,20170103,20170921", "000001,20170103,99991231"],
        [
            "S_INFO_WINDCODE,S_CON_WINDCODE,S_CON_INDATE,S_CON_OUTDATE",
            "000300.SH,600000.SH,20170103,20170921",
            "000300.SH,000001.SZ,20170103,",
        ],
        [
            "index_code,con_code,trade_date,weight",
            "399300.SZ,000001.SZ,20170922,100",
            "399300.SZ,000001.SZ,20170103,50",
            "399300.SZ,600000.SH,20170103,50",
        ],
        ["updateDate,code", "2017-01-03,sh.600000", "2017-01-03,sz.000001", "2017-09-22,sz.000001"],
        ["date,600000.SH,000001.SZ", "2017-01-03,True,True", "2017-09-22,False,True"],
    ],
)
def test_member_layouts_are_equivalent(lines, write_table):
    expected = [
        MembershipInterval("000001.SZ", "2017-01-03", OPEN_END_DATE),
        MembershipInterval("600000.SH", "2017-01-03", "2017-09-21"),
    ]
    assert read_members(write_table(*lines)).intervals == expected


def test_one_index_list_does_not_end_the_members_of_another(write_table):
    path = write_table("index_code,con_code,trade_date", "000300.SH,600000.SH,20240131", "000905.SH,1,20240229")
    assert [interval.end for interval in read_members(path).intervals] == [OPEN_END_DATE, OPEN_END_DATE]


def test_single_member_list_applies_only_from_its_date(write_table):
    path = write_table(CSINDEX_HEADER, "20240628,000300,沪深300,CSI 300,000001,平安银行,Ping An Bank,深圳证券交易所")
    assert read_members(path).intervals == [MembershipInterval("000001.SZ", "2024-06-28", OPEN_END_DATE)]


@pytest.mark.parametrize(
    "lines",
    [
        ["symbol,date", "600000,2017-01-03", "000001,2018-01-03"],
        ["symbol,date,类型", "600000,2017-01-03,调入", "600000,2018-01-03,调出"],
    ],
)
def test_membership_changes_are_not_read_as_full_lists(lines, write_table):
    with pytest.raises(InvalidInputError, match="membership changes"):
        read_members(write_table(*lines))


@pytest.mark.parametrize(
    ("header", "row", "expected"),
    [
        (
            "order_book_id,industry_code,symbol,industry_name,listed_date,de_listed_date",
            "000001.XSHE,J66,平安银行,银行,1991-04-03,0000-00-00",
            Security("平安银行", "银行", "1991-04-03"),
        ),
        (
            ",display_name,name,start_date,end_date,type",
            "000001.XSHE,平安银行,PAYH,1991-04-03,2200-01-01,stock",
            Security("平安银行", None, "1991-04-03"),
        ),
        (CSINDEX_HEADER, "20240628,000300,沪深300,CSI 300,000001,平安银行,Ping An,深交所", Security("平安银行")),
        (
            "板块,公司全称,A股代码,A股简称,A股上市日期,B股代码,B股 简 称,B股上市日期,所属行业",
            "主板,平安银行股份有限公司,000001,平安银行,1991-04-03,,,,J 金融业",
            Security("平安银行", "J 金融业", "1991-04-03"),
        ),
        (
            "原公司代码,原公司简称,上市日期,终止上市日期",
            "000001,甲公司,1991-04-03,2020-01-02",
            Security("甲公司", None, "1991-04-03", "2020-01-02"),
        ),
        ("ts_code,con_code,con_name", "885800.TI,000001.SZ,平安银行", Security("平安银行")),
        ("ts_code,symbol,industry", "000001.SZ,000001,银行", Security(industry="银行")),
        ("id,symbol,industry", "000001.XSHE,平安银行,银行", Security("平安银行", "银行")),
        ("指数代码,指数名称,证券代码,行业", "000300,沪深300,000001,银行", Security(industry="银行")),
        ("ts_code,name,in_date,out_date", "000001.SZ,平安银行,20100104,20200102", Security("平安银行")),
    ],
)
def test_securities_are_read_from_the_right_columns(header, row, expected, write_table):
    assert read_securities(write_table(header, row)) == {"000001.SZ": expected}


def test_latest_name_is_used_in_any_row_order(write_table):
    path = write_table("ts_code,name,start_date", "600100.SH,*ST甲,20240101", "600100.SH,甲公司,20010101")
    assert read_securities(path)["600100.SH"].name == "*ST甲"


def test_several_undated_names_for_one_symbol_are_rejected(write_table):
    with pytest.raises(InvalidInputError, match=r"000300\.SH has several rows"):
        read_securities(write_table("code,member,name", "000300,600000,浦发银行", "000300,000001,平安银行"))


def test_real_members_are_the_same_as_dated_lists(real_data, tmp_path):
    members = read_members(real_data / "reference" / "csi300.csv")
    lists = {date: members.select_date_range(date, date).symbols for date in ("2015-06-30", "2019-06-28", "2022-06-30")}
    rows = [("399300.SZ", symbol, date) for date, symbols in lists.items() for symbol in symbols]
    frame = pd.DataFrame(rows, columns=["index_code", "con_code", "trade_date"])
    assert read_members(write_frame("members", frame, tmp_path)) == UniverseMembership.from_constituent_lists(lists)


def test_real_securities_are_the_same_in_ricequant_layout(real_data, tmp_path):
    path = real_data / "reference" / "securities.csv"
    names = {"ts_code": "order_book_id", "name": "symbol", "industry": "industry_name", "list_date": "listed_date"}
    frame = pd.read_csv(path).rename(columns=names)
    assert len(read_securities(path)) == len(frame)
    assert read_securities(write_frame("securities", frame, tmp_path)) == read_securities(path)
