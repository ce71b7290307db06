"""Checks that `forecast`, the forecast CSV, the ledger and the HTML page report the same forecasts."""

import html
import re
from decimal import ROUND_HALF_UP, Decimal

import pandas as pd

import morrow

KEY_COLUMNS = ["symbol", "as_of", "horizon"]
DISPLAYED_COLUMNS = [*KEY_COLUMNS, "date", "price", "q05", "q95", "last_close", "model_version"]
_MAX_CHECKED_EXCLUSIONS = 10


def read_exported_ledger(workspace, study, **options):
    """Call `morrow.export` with `options`, and return the exported rows as a DataFrame."""
    export_path = workspace / "export.csv"
    morrow.export(export_path, study, workspace, **options)
    return pd.read_csv(export_path, encoding="utf-8-sig")


def compute_main_board_limits(close):
    """Return the lower and upper price limits after `close`: 10% either way, rounded half up to 0.01."""
    limits = (Decimal(str(close)) * Decimal(ratio) for ratio in ("0.9", "1.1"))
    return [float(limit.quantize(Decimal("0.01"), ROUND_HALF_UP)) for limit in limits]


def _assert_card_shows_forecast(page, forecast):
    card = re.search(rf'<article data-symbol="{forecast.symbol}">.*?</article>', page, re.S)[0]
    assert forecast.date in card
    assert f"{forecast.price:,.2f} " in card
    assert f"{forecast.q05:,.2f} ~ {forecast.q95:,.2f}" in card


def assert_outputs_consistent(workspace, study):
    """Assert that the CSV, the ledger and the page agree with `morrow.forecast`, and return its result.

    Also assert that every forecast at horizon 1 is within the main board's price limits.
    """
    result = morrow.forecast(study, workspace)
    forecasts = pd.DataFrame(result["forecasts"])[DISPLAYED_COLUMNS]
    csv_rows = pd.read_csv(workspace / "forecasts" / f"{study}.csv", encoding="utf-8-sig")
    ledger_rows = forecasts[KEY_COLUMNS].merge(read_exported_ledger(workspace, study), how="left")
    pd.testing.assert_frame_equal(csv_rows[DISPLAYED_COLUMNS], forecasts)
    pd.testing.assert_frame_equal(ledger_rows[DISPLAYED_COLUMNS], forecasts)

    page_source = (workspace / "reports" / f"{study}.html").read_text("utf-8")
    page = html.unescape(page_source.partition("</main>")[0])
    champion = result["champion"]
    assert f"champion: {champion['model']}, version {champion['version']}," in page
    for forecast in forecasts.itertuples():
        _assert_card_shows_forecast(page, forecast)
        if forecast.horizon == 1:
            lower_limit, upper_limit = compute_main_board_limits(forecast.last_close)
            assert lower_limit <= forecast.q05 <= forecast.price <= forecast.q95 <= upper_limit
    for exclusion in result["left_out"][:_MAX_CHECKED_EXCLUSIONS]:
        assert exclusion["reason"] in page
    return result
