"""The forecast page, the terminal output and the notification of a daily run, and the `study` commands."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import morrow
from morrow.cli.app import app
from morrow.components.domain.errors import InvalidInputError
from tests.support import synthetic
from tests.support.browser import open_browser_page, save_screenshot
from tests.support.webhook import start_webhook_server

RED = "rgb(198, 47, 58)"
GREEN = "rgb(26, 127, 75)"
MARKUP_NAME = "<img src=x onerror=alert(1)>"
FORMULA_NAME = "=HYPERLINK(1)"
MOBILE_WIDTH = 390
DESKTOP_WIDTH = 1400
VIEWPORT_HEIGHT = 844
MAX_SYMBOLS_WITHOUT_SEARCH = 8
# The names of models, statistical tests, metrics and options, which a Chinese page shows in English.
UNTRANSLATED_TERMS = {
    *("morrow", "naive", "ridge", "Great", "Expectations"),
    *("Diebold", "Mariano", "KPSS", "ADF"),
    *("Brier", "Rank", "MSE", "RMSE", "MAE", "MAPE"),
    *("FILE", "peers", "csi", "none"),
}


@pytest.fixture(autouse=True)
def command_environment(workspace, monkeypatch, shared_prefect):
    monkeypatch.setenv("MORROW_WORKSPACE", str(workspace))
    monkeypatch.setenv("MORROW_NOW", "2024-06-28T19:00")


def invoke_cli(*arguments, stdin=None):
    """Run the command line in this process."""
    return CliRunner().invoke(app, list(map(str, arguments)), input=stdin)


def write_securities(bars, output_directory):
    """Write a name for every symbol in `bars`, and return the path. The first two names need escaping."""
    symbols = bars["symbol"].unique()
    names = [MARKUP_NAME, FORMULA_NAME, *(f"股票{index}" for index in range(2, len(symbols)))]
    securities = pd.DataFrame({"symbol": symbols, "name": names[: len(symbols)]})
    return synthetic.write_csv(securities, output_directory / "names.csv")


def assert_card_shows_forecast(card, forecast, language):
    card_text = card.inner_text()
    assert forecast["name"] in card_text
    assert f"{forecast['last_close']:.2f} → {forecast['price']:.2f}" in card_text
    assert f"{forecast['p_up']:.0%}" in card_text
    assert f"{forecast['q05']:.2f} ~ {forecast['q95']:.2f}" in card_text
    assert f"{forecast['limit_down']:.2f} ~ {forecast['limit_up']:.2f}" in card_text
    assert card.locator(".tested").bounding_box()["width"] > 100
    assert card.evaluate("card => card.scrollWidth <= card.clientWidth")
    if abs(forecast["change"]) > 1e-4:
        # A rise is red in Chinese and green in English.
        expected_color = RED if (forecast["change"] > 0) == (language == "zh") else GREEN
        assert card.locator(".move b").evaluate("price => getComputedStyle(price).color") == expected_color


def assert_page_shows_forecasts(page, result, language, width):
    """Check the layout at `width` pixels, and the cards of the lowest change, the highest and the first symbol."""
    page.set_viewport_size({"width": width, "height": VIEWPORT_HEIGHT})
    page.goto(Path(result["report"]).as_uri())
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.locator("img").count() == 0
    assert page.locator("details[open]").count() == 0
    first_card_box = page.locator("article dl").first.bounding_box()
    assert first_card_box["y"] + first_card_box["height"] < VIEWPORT_HEIGHT

    forecasts_by_change = sorted(result["forecasts"], key=lambda forecast: forecast["change"])
    for forecast in forecasts_by_change[0], forecasts_by_change[-1], result["forecasts"][0]:
        if len(forecasts_by_change) > MAX_SYMBOLS_WITHOUT_SEARCH:
            page.locator("#find").fill(forecast["symbol"][:6])
        assert_card_shows_forecast(page.locator(f'article[data-symbol="{forecast["symbol"]}"]'), forecast, language)


def find_english_terms(page):
    """Expand every section, and return the English terms outside security names and drifted feature names."""
    page.evaluate("document.querySelectorAll('details').forEach(section => section.open = true)")
    text = page.inner_text("main").replace(MARKUP_NAME, "").replace(FORMULA_NAME, "")
    return set(re.findall(r"[A-Za-z]{3,}", re.sub(r"\w+ [+-]\d\.\d", "", text)))


def assert_swipe_on_chart_scrolls(mobile_page):
    start_y = mobile_page.locator("svg").first.bounding_box()["y"] + 50
    devtools_session = mobile_page.context.new_cdp_session(mobile_page)
    for step in range(6):
        event_type = "touchMove" if step else "touchStart"
        touch_point = {"x": 200, "y": start_y - 30 * step}
        devtools_session.send("Input.dispatchTouchEvent", {"type": event_type, "touchPoints": [touch_point]})
    mobile_page.wait_for_function("scrollY > 50")


@pytest.mark.parametrize("symbol_count", [1, 5, 300, pytest.param(5000, marks=pytest.mark.long)])
def test_page_shows_the_forecasts_in_both_languages_and_widths(symbol_count, tmp_path):
    bars = synthetic.generate_rows(symbol_count, 260, ar1_coefficient=-0.3)
    bars_path = tmp_path / "股票.parquet"
    bars.to_parquet(bars_path)
    securities_path = write_securities(bars, tmp_path)
    results_by_language = {}
    with open_browser_page() as page:
        page.on("pageerror", lambda error: pytest.fail(str(error)))
        for language in "en", "zh":
            result = morrow.run(bars_path, models="ridge", securities=securities_path, language=language)
            results_by_language[language] = result
            for width in MOBILE_WIDTH, DESKTOP_WIDTH:
                assert_page_shows_forecasts(page, result, language, width)
                save_screenshot(page, f"page-{symbol_count}-{language}-{width}")
        assert page.locator("#old").is_visible()  # the expiry warning uses the browser's clock, not MORROW_NOW
        assert find_english_terms(page) <= UNTRANSLATED_TERMS

    assert results_by_language["en"] == results_by_language["zh"]
    if symbol_count <= 300:
        assert Path(results_by_language["zh"]["report"]).stat().st_size < 2 * 2**20


def test_all_outputs_report_a_limit_down_day_outside_the_intervals(workspace, tmp_path, monkeypatch):
    bars = synthetic.generate_rows(5, 300).assign(isST=0)
    limit_down_prices = np.floor(bars["pre_close"] * 90 + 0.5) / 100
    for column in "open", "high", "low", "close":
        bars.loc[bars["date"] == "2024-06-28", column] = limit_down_prices
    bars_path = synthetic.write_csv(bars, tmp_path / "five.csv")
    monkeypatch.setenv("MORROW_NOW", "2024-06-27T19:00")
    previous_result = morrow.run(bars_path, models="ridge", securities=write_securities(bars, tmp_path))
    monkeypatch.setenv("MORROW_NOW", "2024-06-28T19:00")
    with start_webhook_server() as (webhook_url, notifications):
        (workspace / "morrow.toml").write_text(f'language = "zh"\n[notify]\nurls = ["{webhook_url}"]')
        result = morrow.run()

    for previous_forecast, forecast in zip(previous_result["forecasts"], result["forecasts"], strict=True):
        assert forecast["previous_price"] == previous_forecast["price"]
        assert forecast["previous_q05"] == previous_forecast["q05"]
        assert forecast["previous_actual"] == pytest.approx(forecast["last_close"])
        assert forecast["previous_in_band"] is False
        assert forecast["record_days"] == 1
        assert forecast["record_coverage"] == 0
        assert forecast["flags"] == ["limit_down"]

    expected_warning = "上次的 5 个预测中，5 个低于 90% 区间"
    assert notifications[-1]["message"].startswith(expected_warning)
    assert "股票2 600002.SH" in notifications[-1]["message"]
    assert expected_warning in Path(result["report"]).read_text("utf-8")
    assert expected_warning in invoke_cli("forecast").stdout
    assert "limit down" in invoke_cli("forecast", "--language", "en").stdout
    forecast_table = pd.read_csv(workspace / "forecasts/five.csv", encoding="utf-8-sig")
    assert forecast_table["name"][1] == f"'{FORMULA_NAME}"
    assert set(forecast_table["flags"]) == {"limit_down"}

    with open_browser_page() as page:
        viewport = {"width": MOBILE_WIDTH, "height": VIEWPORT_HEIGHT}
        mobile_page = page.context.browser.new_page(viewport=viewport, has_touch=True, is_mobile=True)
        mobile_page.clock.install(time="2024-06-28T20:00:00+08:00")
        mobile_page.goto(Path(result["report"]).as_uri())
        assert not mobile_page.locator("#old").is_visible()
        assert "2024-06-28" in mobile_page.inner_text(".subtitle")
        assert_swipe_on_chart_scrolls(mobile_page)


def test_error_is_translated_on_stderr_but_not_in_json(workspace):
    (workspace / "morrow.toml").write_text('language = "zh"')
    invocation = invoke_cli("run", "missing.csv", "--json")
    assert "does not exist" in invocation.stdout
    assert "不存在" in invocation.stderr


def test_study_commands_add_remove_list_and_delete(tmp_path):
    bars = synthetic.generate_rows(4, 300)
    three_symbols_path = synthetic.write_csv(bars[:900], tmp_path / "three.csv")
    fourth_symbol_path = synthetic.write_csv(bars[900:], tmp_path / "fourth.csv")
    assert len(morrow.study_add("banks", three_symbols_path)["studies"][0]["symbols"]) == 3
    morrow.study_remove("banks", "600001")
    assert invoke_cli("study", "add", "banks", fourth_symbol_path).exit_code == 0
    result = morrow.run(models="ridge")
    assert [forecast["symbol"] for forecast in result["forecasts"]] == ["600000.SH", "600002.SH", "600003.SH"]
    assert result["left_out"] == []
    assert len(morrow.study_add("banks", three_symbols_path)["studies"][0]["symbols"]) == 4
    with pytest.raises(InvalidInputError, match="has no symbol 601857"):
        morrow.study_remove("banks", "601857")

    assert invoke_cli("study", "delete", "banks", stdin="n\n").exit_code == 2
    assert invoke_cli("study", "delete", "banks").exit_code == 2
    assert "banks" in invoke_cli("study", "list").stdout
    assert invoke_cli("study", "delete", "banks", stdin="y\n").exit_code == 0
    assert morrow.study_list() == {"studies": []}
    assert not Path(result["report"]).exists()


def test_study_commands_reject_a_study_defined_in_the_settings_file(workspace, tmp_path):
    bars = synthetic.generate_rows(2, 300)
    configured_path = synthetic.write_csv(bars[:300], tmp_path / "configured.csv")
    additional_path = synthetic.write_csv(bars[300:], tmp_path / "additional.csv")
    (workspace / "morrow.toml").write_text(f"[studies.configured]\nfiles = ['{configured_path}']")
    with pytest.raises(InvalidInputError, match="Change it there"):
        morrow.study_add("configured", additional_path)
    with pytest.raises(InvalidInputError, match="Change it there"):
        morrow.study_delete("configured", yes=True)
