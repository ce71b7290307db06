"""Vendors' column names, zero volumes, Unix times and adjustment by subtraction, through `morrow.check`."""

import json
import tarfile

import numpy as np
import pandas as pd
import pytest

import morrow
from morrow.components.domain.bars import NUMERIC_COLUMNS, PRICE_COLUMNS, get_dates
from morrow.components.domain.errors import InvalidInputError
from morrow.components.sources.readers.bar_parser import parse_bar_table
from morrow.components.sources.readers.cells import parse_date_column
from morrow.components.sources.readers.table import convert_frame_to_table
from tests.support import synthetic

BARS = synthetic.generate_rows(1, 60)
SPLIT_BARS = synthetic.apply_split(BARS, BARS["date"][30])
ERROR_PATTERNS = {
    "weekly_IBM.csv": "weekly",
    "Binance_BTCUSDT_d.csv": "2017-12-18: Two different bars",
    "twse_2330.csv": "2013-02-29",
    "kronos_5min.csv": "intraday",
}


@pytest.fixture
def check_table(tmp_path):
    def run_check(table):
        return morrow.check(
            synthetic.write_csv(table, tmp_path / "bars.csv"), with_bars=True, workspace=tmp_path / "workspace"
        )

    return run_check


def compute_returns(bars):
    return (bars["close"] / bars["pre_close"] - 1).to_numpy()[1:]


def adjust_by_subtraction(bars, dividend_yield):
    """Return `bars` with a 2:1 split and three dividends, as a chart program exports them.

    The true returns stay those of `bars`. A negative `dividend_yield` gives a backward adjustment.
    """
    adjusted = bars.drop(columns="pre_close")
    traded_close = bars["close"].copy()
    offsets = pd.Series(0.0, bars.index)
    for ex_date_index in (100, 250, 400):
        offsets.loc[: ex_date_index - 1] += dividend_yield * traded_close[ex_date_index - 1]
        traded_close.loc[ex_date_index:] *= 1 - dividend_yield
    scale = traded_close / bars["close"]
    adjusted[PRICE_COLUMNS] = bars[PRICE_COLUMNS].mul(scale, axis=0).sub(offsets, axis=0)
    adjusted["amount"] *= scale
    adjusted.loc[:180, "volume"] /= 2
    return adjusted.round(2)


@pytest.mark.parametrize(
    ("symbol", "column_names"),
    [
        ("SH.600000", {"symbol": "code", "date": "time_key", "pre_close": "last_close", "amount": "turnover"}),
        ("600000.SH", {"symbol": "CODES", "date": "DATES", "pre_close": "PRECLOSE"}),
        ("SHSE.600000", {"date": "eob"}),
    ],
    ids=["futu", "choice", "goldminer"],
)
def test_vendor_column_names_give_the_same_bars(check_table, symbol, column_names):
    bars = check_table(SPLIT_BARS.assign(symbol=symbol).rename(columns=column_names))["bars"]
    assert set(bars["symbol"]) == {"600000.SH"}
    np.testing.assert_allclose(bars[NUMERIC_COLUMNS], SPLIT_BARS[NUMERIC_COLUMNS])


def test_the_exchange_column_separates_equal_codes(check_table):
    listings = [("000001", "SSE"), ("000001", "SZSE"), ("00700", "SEHK")]
    table = pd.concat(BARS.assign(symbol=code, exchange=exchange) for code, exchange in listings)
    assert set(check_table(table)["bars"]["symbol"]) == {"000001.SH", "000001.SZ", "0700.HK"}


@pytest.mark.parametrize("turnover_rate", [0.012, 35.0])
def test_a_turnover_rate_is_not_read_as_the_amount(turnover_rate):
    bars = synthetic.to_bars_table(BARS.drop(columns="amount").assign(turnover=turnover_rate))
    assert bars["amount"].isna().all()


def test_open_end_funds_are_not_read_as_stocks(check_table):
    table = pd.concat(BARS[["date"]].assign(fund_id=code, nav_unit=1.5) for code in ("002654", "513050"))
    assert set(check_table(table)["bars"]["symbol"]) == {"002654.OF", "513050.SH"}


@pytest.mark.parametrize("price_columns", [PRICE_COLUMNS, ["close"]], ids=["ohlc", "close"])
def test_a_period_of_zero_volume_with_moving_prices_is_retained(check_table, price_columns):
    table = BARS[["date", *price_columns]].assign(volume=np.where((BARS.index > 0) & (BARS.index < 40), 0, 1000))
    assert len(check_table(table)["bars"]) == len(BARS)


def test_a_zero_volume_bar_with_ticks_is_retained(check_table):
    table = BARS[["date", *PRICE_COLUMNS]].assign(tickvol=5000, vol=np.where(BARS.index == 20, 0, 1000))
    assert len(check_table(table.rename(columns=lambda name: f"<{name.upper()}>"))["bars"]) == len(BARS)


@pytest.mark.parametrize("copied_columns", [PRICE_COLUMNS, ["close"] * 4], ids=["repeated_bar", "flat_bar"])
def test_a_halt_with_zero_volume_is_dropped(copied_columns):
    table = BARS.copy()
    table.loc[20:29, PRICE_COLUMNS] = BARS.loc[19, copied_columns].tolist()
    table.loc[20:29, "volume"] = 0
    assert len(synthetic.to_bars_table(table)) == len(BARS) - 10


def test_an_isolated_zero_volume_bar_is_dropped():
    table = BARS.assign(volume=np.where(BARS.index == 20, 0, 1000))
    assert len(synthetic.to_bars_table(table)) == len(BARS) - 1


@pytest.mark.parametrize("start_date", ["1950-01-03", "1969-11-03"])
def test_check_reads_unix_times_before_1970(check_table, start_date):
    expected = pd.bdate_range(start_date, periods=len(BARS), unit="s")
    table = BARS[["close"]].assign(time=expected.astype(int) + 52_200)
    assert check_table(table)["bars"]["date"].tolist() == expected.tolist()


@pytest.mark.parametrize("units_per_second", [1, 10**3, 10**6, 10**9])
def test_the_unit_of_unix_times_is_inferred_per_column(units_per_second):
    expected = pd.bdate_range("1965-01-04", "1975-01-03", unit="s")
    column = pd.Series(expected.astype(int) * units_per_second).astype("str")
    np.testing.assert_array_equal(parse_date_column(column), expected.to_numpy().astype("datetime64[D]"))


@pytest.mark.parametrize("cells", [["20240627", "20240628", "202406288"], ["202404", "202405", "202406"]])
def test_other_integers_are_not_read_as_unix_times(cells):
    assert np.isnat(parse_date_column(pd.Series(cells))[-1])


@pytest.mark.parametrize("dividend_yield", [0.1, 0.5, -0.2], ids=["forward", "negative_prices", "backward"])
def test_adjustment_by_subtraction_gives_the_true_returns(check_table, dividend_yield):
    true_bars = synthetic.generate_rows(1, 500)
    table = adjust_by_subtraction(true_bars, dividend_yield)
    result = check_table(table)
    errors = np.abs(compute_returns(result["bars"]) - compute_returns(true_bars))
    assert np.quantile(errors, 0.98) < 0.003
    assert result["bars"]["close"].iloc[-1] == table["close"].iloc[-1]
    assert "adjusted by subtraction" in " ".join(issue["message"] for issue in result["problems"])


def test_adjustment_by_ratio_is_unchanged():
    table = synthetic.generate_rows(1, 500)
    table = synthetic.scale_prices(table, 0.4, table.index < 250)
    np.testing.assert_array_equal(synthetic.to_bars_table(table)["close"], table["close"])


def test_the_conversion_can_be_disabled():
    table = adjust_by_subtraction(synthetic.generate_rows(1, 500), 0.1)
    bars, _ = parse_bar_table(convert_frame_to_table(table), "", "test", convert_adjustment=False)
    np.testing.assert_array_equal(bars["close"], table["close"])


def test_a_series_that_crosses_zero_without_an_amount_is_rejected(check_table):
    table = BARS[["date"]].assign(close=np.linspace(-1.05, 4.85, len(BARS)))
    with pytest.raises(InvalidInputError, match="adjustment by subtraction"):
        check_table(table)


def test_archived_real_exports_match_the_expected_values(real_data, tmp_path, monkeypatch):
    monkeypatch.setenv("MORROW_NOW", "2026-12-31T19:00")
    with tarfile.open(real_data / "more_exports/files.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    for name, expected in json.loads((real_data / "more_exports/expected.json").read_text("utf-8")).items():
        if "refuse" in expected:
            with pytest.raises(InvalidInputError, match=ERROR_PATTERNS[name]):
                morrow.check(tmp_path / name, workspace=tmp_path / "workspace")
            continue
        bars = morrow.check(tmp_path / name, with_bars=True, workspace=tmp_path / "workspace")["bars"]
        assert len(bars) == expected["rows"], name
        assert str(get_dates(bars).min()) == expected["first"], name
        assert str(get_dates(bars).max()) == expected["last"], name
        if expected["last_close"] is not None:
            assert bars["close"].iloc[-1] == pytest.approx(expected["last_close"]), name
        if "largest_move" in expected:
            assert np.abs(compute_returns(bars)).max() <= expected["largest_move"], name
        if "not_symbol" in expected:
            assert not bars["symbol"].iloc[0].endswith(expected["not_symbol"]), name
