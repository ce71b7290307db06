"""Which bars and values cleaning removes, and the data issues that it reports."""

import numpy as np
import pandas as pd
import pytest

from morrow.components.market.anomalies import detect_anomalies
from morrow.components.market.cleaning import build_remark_issues, clean
from morrow.components.sources.readers.bar_parser import parse_bar_table
from morrow.components.sources.readers.table import convert_frame_to_table
from tests.support import synthetic


def test_only_invalid_bars_are_dropped_and_each_is_reported():
    rows = synthetic.generate_rows(2, 100)
    rows.loc[10, "high"] = 1
    rows.loc[50, "close"] = -5
    rows.loc[99, "low"] = 0
    bars, issues = clean(synthetic.to_bars_table(rows))
    expected = [("600000.SH", rows["date"][row]) for row in (10, 50, 99)]
    assert [(issue.symbol, issue.date) for issue in issues] == expected
    assert "high is below the low" in issues[0].message
    assert "close -5" in issues[1].message
    assert len(bars) == 197


def test_series_with_negative_prefix_starts_after_the_prefix():
    rows = synthetic.generate_rows(1, 100)[["date", "close"]].assign(close=np.linspace(-3.05, 6.85, 100).round(2))
    stored_bars, _ = parse_bar_table(convert_frame_to_table(rows), "unnamed", "test", convert_adjustment=False)
    bars, issues = clean(stored_bars)
    assert issues[0].date == rows["date"][30]
    assert "31 bars" in issues[0].message
    assert len(bars) == 69
    assert np.isnan(bars["pre_close"][0])


def test_conflicting_duplicate_rejects_only_its_symbol():
    rows = synthetic.generate_rows(2, 30)
    rows_with_duplicates = pd.concat([rows, rows.iloc[[3]], synthetic.scale_prices(rows.iloc[[40]], 1.01)])
    bars, issues = parse_bar_table(convert_frame_to_table(rows_with_duplicates), "", "test")
    assert [(issue.symbol, issue.date) for issue in issues] == [("600001.SH", rows["date"][40])]
    assert "ambiguous" in issues[0].message
    assert bars["symbol"].tolist() == ["600000.SH"] * 30


@pytest.mark.parametrize("close", [0, -1])
def test_consecutive_nonpositive_closes_drop_no_earlier_bar(close):
    rows = synthetic.generate_rows(1, 100)
    rows.loc[60:62, "close"] = close
    bars, _ = clean(synthetic.to_bars_table(rows))
    assert len(bars) == 97


def test_each_anomaly_type_has_a_distinct_effect_and_message():
    rows = synthetic.generate_rows(1, 60)
    rows.loc[10, "pre_close"] /= 1.3
    rows.loc[30, "high"] *= 10
    rows.loc[50:, "amount"] *= 10
    rows.loc[59, "date"] = "2024-06-29"
    raw_bars = synthetic.to_bars_table(rows.drop([20, 21]))
    bars, issues = clean(raw_bars)
    message_by_date = {
        issue.date: issue.message for issue in build_remark_issues(raw_bars, detect_anomalies(raw_bars)) + issues
    }
    expected_text_by_row = {
        10: "beyond the day's limit",
        22: "2-day gap",
        30: "Only the close",
        50: "units",
        59: "not a trading day",
    }
    assert len(message_by_date) == 5
    for row, expected_text in expected_text_by_row.items():
        assert expected_text in message_by_date[rows["date"][row]]
    assert len(bars) == 57
    assert bars["pre_close"].isna().sum() == 1
    assert bars["high"].isna().sum() == 1


def test_listing_day_has_no_price_limit():
    rows = synthetic.generate_rows(1, 60)
    rows.loc[0, "pre_close"] /= 3
    _, issues = clean(synthetic.to_bars_table(rows))
    assert issues == []
