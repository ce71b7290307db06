"""Share counts and symbols from brokers' position exports."""

import pandas as pd
import pytest

from morrow.components.domain.errors import InvalidInputError
from morrow.components.sources.readers.positions import read_positions


@pytest.fixture
def read_text(tmp_path):
    def write_and_read(text):
        path = tmp_path / "positions.csv"
        path.write_text(text, "utf-8")
        return read_positions(path)

    return write_and_read


@pytest.mark.parametrize(
    "text",
    [
        "证券代码,股份余额,当前持仓\n600000,0,1000\n600001,500,0",
        '证券代码\t股份余额\t参考持股\t可用股份\t\n="600000"\t0\t1000\t0\t',
        "市场代码,证券代码,昨夜拥股,可用数量,当前拥股\nSH,600000,0,0,1000",
        "证券代码,股票余额,实际数量\n600000,0,1000",
        "证券代码,可卖数量,持仓量\n600000,0,1000",
        "证券代码,数量(可用),数量\n600000,0,1000",
        "stock_code,can_use_volume,yesterday_volume,volume\n600000.SH,0,0,1000",
        "m_strInstrumentID,m_strExchangeID,m_nCanUseVolume,m_nVolume\n600000,SH,0,1000",
        "sid,enable_amount,amount,cost_basis\n600000.SS,0,1000,9.5",
        "stock_code,enable_amount,current_amount\n600000,0,1000",
    ],
)
def test_total_column_is_preferred(read_text, text):
    assert dict(read_text(text)) == {"600000.SH": 1000}


@pytest.mark.parametrize(
    ("column_name", "cell"),
    [
        ("持仓数量(手)", "120"),
        ("持仓数量（万股）", "1.2"),
        ("持仓/手", "120"),
        ("持仓手数", "120"),
        ("Quantity (lots)", "120"),
        ("股票余额(股/份)", "12000"),
        ("持仓数量(手)", "120手"),
        ("持仓数量(手)", "12000股"),
        ("shares", "120手"),
        ("shares", "1.2万股"),
        ("shares", "12,000.00"),
        ("shares", "12.000,00"),
        ("shares", "12 000"),
        ("shares", "１２０００"),
        ("shares", "1.2E+04"),
    ],
)
def test_units_are_converted_to_shares(read_text, column_name, cell):
    assert dict(read_text(f"symbol\t{column_name}\n600000\t{cell}")) == {"600000.SH": 12_000}


@pytest.mark.parametrize(
    ("code", "market", "expected_symbol"),
    [
        ("700", "沪港通", "00700"),
        ("2318", "深HK", "02318"),
        ("000700", "港股通(沪)", "00700"),
        ("00700", "沪港通", "00700"),
        ("700", "深圳Ａ股", "000700.SZ"),
        ("600000", "沪A", "600000.SH"),
        ("150001", "上海", "150001.SH"),
        ("920002", "北京A股", "920002.BJ"),
    ],
)
def test_market_column_determines_the_exchange(read_text, code, market, expected_symbol):
    assert list(read_text(f"证券代码,股票余额,交易市场\n{code},200,{market}")) == [expected_symbol]


def test_zero_padding_without_a_market_warns(read_text):
    assert "700 → 000700.SZ" in read_text("symbol,shares\n700,200").warnings[0]


@pytest.mark.parametrize(
    "text",
    [
        "证券名称 证券代码 可卖数量 证券数量\n万  科Ａ 000002 100 300\n五 粮 液 000858 0 200",
        "证券代码 证券名称 可卖数量 证券数量 备注\n000002 万 科Ａ 100 300\n000858 五 粮 液 0 200 融资",
        "code name market shares\n000002 China Vanke SZ 300\n000858 Wuliangye SZ 200",
        "证券代码  证券名称  冻结数量  证券数量  成本价\n"
        "000002    万 科Ａ             300       10\n"
        "000858    五粮液    100       200       10",
        "symbol,name,shares\n000002,Vanke,300\n000858,Wuliangye,200\n,,500\n导出时间: 2024-06-28",
        "代码: 12345678\n证券代码,股票余额\n000002,300\n000858,200",
        "symbol,shares,\n000002,300,\n\nsymbol,shares,\n000858,200,\n合计：,500,",
    ],
)
def test_cells_are_assigned_to_the_correct_columns(read_text, text):
    assert dict(read_text(text)) == {"000002.SZ": 300, "000858.SZ": 200}


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("证券代码,可用余额\n600000,100", "'可用余额' is not used"),
        ("证券代码,持仓数量(可卖)\n600000,100", "sellable"),
        ("stock_code,yesterday_volume\n600000,100", "overnight"),
        ("证券代码\t可用 数量\n600000\t100", "column named shares"),
        ("symbol,weight\n600000,0.5", "column named shares"),
        ("symbol,shares\n600000,-100", "whole number"),
        ("symbol,shares\n600000,many", "not a number"),
        ("", "empty"),
        ("symbol,amount\n600000,100000", "column named shares"),
        ("证券代码,股份余额,在途股份\n600000,0,100", "row 2 .* unsettled"),
        ("symbol,shares,shares\n600000,100,200", "could each be the total"),
        ("symbol,shares\n600000,\n600007,100", r"row 2 \(600000\).* blank"),
        ("symbol,shares\n600007,100\n600000", r"row 3 \(600000\).* blank"),
        ("symbol,name,shares\n600007,A,100\n,B,100", "row 3 .* no symbol"),
        ("symbol,shares\n600000,12,500", "row 2 .* more cells"),
        ("symbol,shares,note\n600000,1,000", "row 2 .* more cells"),
        ("symbol,shares,note\n600001,100,\n600000,12,500,", "row 3 .* more cells"),
        ("symbol;shares\n600000;1.000", "decimals or thousands"),
        ("symbol,shares\n600000,50%", "not a number of shares"),
        ("symbol,shares\n600000,5000元", "not a number of shares"),
        ('symbol,shares,name\n600000,100,"A\n600001,100,B', "row 2 .* quotation mark"),
        ("证券代码 证券名称 证券数量 可卖数量\n600000 浦发银行 100", "row 2 .* ambiguous"),
        ("证券代码 证券名称 证券数量 可卖数量\n000002 万 科Ａ 100", "row 2 .* ambiguous"),
        ("symbol,shares,market\n2330,100,TWSE", "market 'TWSE'"),
        ("symbol,shares,market\n700,100,沪A", "market '沪A'"),
        ("date,symbol,shares\n2024-06-27,600000,100\n2024-06-28,600000,100", "several dates"),
        ("证券代码,股票余额\n600000,100\n证券代码,成交数量\n600000,100", "second table"),
    ],
)
def test_ambiguous_file_is_rejected_with_its_reason(read_text, text, expected_message):
    with pytest.raises(InvalidInputError, match=expected_message):
        read_text(text)


def test_empty_json_list_has_no_positions(read_text):
    assert dict(read_text("[]")) == {}


def test_null_share_count_in_parquet_is_rejected(tmp_path):
    path = tmp_path / "positions.parquet"
    pd.DataFrame({"symbol": ["600000", "600001"], "shares": [100, None]}).to_parquet(path)
    with pytest.raises(InvalidInputError, match=r"row 2 \(600001\).* blank"):
        read_positions(path)


@pytest.mark.parametrize(
    "text",
    [
        "symbol,shares\n000001.SZ,1000\n600000.SH,300\nsz000001,200\n601857,0",
        '证券代码\t证券名称\t股票余额\t可用余额\t市价\n="000001"\t平安银行\t1,200\t0\t11.2\n'
        '="600000"\t浦发银行\t300\t300\t8\n合计\t\t1500\t\t',
        "币种  余额  可用\n人民币  500.00  500.00\n-----------\n\n"
        "证券名称  证券数量  可卖数量  证券代码\n平安银行  1200  0  000001\n浦发银行  300  300  600000",
        "Positions\n\nCode;Qty\n1;1200.0\n\n600000;300\n",
    ],
)
def test_text_export_with_an_xls_suffix_is_read(text, tmp_path):
    path = tmp_path / "positions.xls"
    path.write_text(text, "gb18030")
    assert read_positions(path) == {"000001.SZ": 1200, "600000.SH": 300}
