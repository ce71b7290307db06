"""The page, the terminal and the export label late forecasts and dividend-adjusted outcomes."""

import re

import pytest
from typer.testing import CliRunner

import morrow
from morrow.cli.app import app
from tests.support import synthetic
from tests.support.consistency import read_exported_ledger


def count_intervals(page_html, css_class):
    """Return the number of prediction intervals in the first chart's path with `css_class`."""
    return re.search(rf'<path class="{css_class}" d="([^"]*)"', page_html)[1].count("M")


def test_backfilled_forecasts_and_adjusted_outcomes_are_labeled(workspace, tmp_path, monkeypatch, shared_prefect):
    bars = synthetic.generate_rows(1, 300)
    bars = synthetic.scale_prices(bars, 0.9, bars["date"] == "2024-06-28").round(2)
    bars_path = synthetic.write_csv(bars, tmp_path / "one.csv")
    monkeypatch.setenv("MORROW_NOW", "2024-06-24T19:00")
    morrow.run(bars_path, models="naive", workspace=workspace)
    monkeypatch.setenv("MORROW_NOW", "2024-06-28T19:00")
    (forecast,) = morrow.run(workspace=workspace)["forecasts"]

    page_html = (workspace / "reports" / "one.html").read_text("utf-8")
    assert count_intervals(page_html, "published") == 1
    assert count_intervals(page_html, "late") == 3
    assert forecast["previous_late"] is True
    assert f"{forecast['previous_price']:.2f} (made late)" in page_html

    close = bars["close"].iloc[-1]
    adjusted_close = close * bars["close"].iloc[-2] / bars["pre_close"].iloc[-1]
    assert forecast["previous_bar_price"] == close
    assert forecast["previous_actual"] == pytest.approx(adjusted_close)
    assert f"{close:.2f} (adjusted: {adjusted_close:.2f})" in page_html
    assert "(adjusted:" in CliRunner().invoke(app, ["forecast", "--workspace", str(workspace)]).stdout
    exported_ledger = read_exported_ledger(workspace, "one").set_index("date")
    assert exported_ledger.loc["2024-06-28", "bar_price"] == close
    assert exported_ledger.loc["2024-06-28", "actual"] == pytest.approx(adjusted_close)
