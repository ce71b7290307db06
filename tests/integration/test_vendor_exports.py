"""Synthetic files with the layouts and defects of real exports. The expected values are model-labelled."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import morrow
from morrow.components.domain.errors import InvalidInputError
from morrow.components.storage.study_repository import StudyRepository
from morrow.components.storage.workspace import Workspace
from tests.support import synthetic
from tests.support.fake_baostock import start_fake_baostock

EXPORT_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "vendor_exports"
EXPECTED = json.loads((EXPORT_DIRECTORY / "expected.json").read_text("utf-8"))


def select_file_names(*keys):
    """Return the names of the files whose expected values include any of `keys`."""
    return [file_name for file_name, expected in EXPECTED.items() if expected.keys() & keys]


@pytest.mark.parametrize("file_name", select_file_names("symbols"))
def test_check_returns_the_expected_symbols_volumes_and_returns(file_name, tmp_path, monkeypatch):
    monkeypatch.setenv("MORROW_NOW", "2024-06-28T10:30" if file_name.startswith("midday") else "2024-12-31T19:00")
    expected = EXPECTED[file_name]
    result = morrow.check(EXPORT_DIRECTORY / file_name, with_bars=True, workspace=tmp_path)
    assert {row.pop("symbol"): row for row in result["symbols"]} == expected["symbols"]
    bars = result["bars"].set_index("date")
    if "first_volume" in expected:
        assert bars["volume"].iloc[0] == pytest.approx(expected["first_volume"])
    if "last_volume" in expected:
        assert bars["volume"].iloc[-1] == pytest.approx(expected["last_volume"])
    for date, expected_return in expected.get("returns", {}).items():
        assert bars["close"][date] / bars["pre_close"][date] - 1 == pytest.approx(expected_return, abs=1e-6)


@pytest.mark.parametrize(
    ("file_name", "error_pattern"), [("weekly_XYZ.csv", "weekly"), ("same_close_twice_XYZ.csv", "05-17.*volume")]
)
def test_check_rejects_weekly_and_conflicting_bars(file_name, error_pattern, tmp_path):
    with pytest.raises(InvalidInputError, match=error_pattern):
        morrow.check(EXPORT_DIRECTORY / file_name, workspace=tmp_path)


@pytest.mark.parametrize(
    "file_name", [*select_file_names("next_day", "band_within", "must_name"), "stock_split_002594.SZ.csv"]
)
def test_run_forecasts_the_next_session_with_a_plausible_interval(file_name, workspace, shared_prefect):
    expected = EXPECTED[file_name]
    result = morrow.run(EXPORT_DIRECTORY / file_name, models="gru", workspace=workspace)
    (forecast,) = result["forecasts"]
    assert forecast["date"] == expected.get("next_day", "2024-07-01")
    lower_bound, upper_bound = expected.get("band_within", forecast["last_close"] * np.array([0.93, 1.07]))
    assert lower_bound <= forecast["q05"] < forecast["q95"] <= upper_bound
    assert expected.get("must_name", "") in Path(result["report"]).read_text("utf-8")
    expected_exclusions = ["601857.SH"] if "listing" in file_name else []
    assert [exclusion["symbol"] for exclusion in result["left_out"]] == expected_exclusions


def test_stock_and_index_with_the_same_code_are_stored_separately(tmp_path):
    file_names = ["bank_000001.XSHE.csv", "index_000001.csv"]
    results = [morrow.ingest(EXPORT_DIRECTORY / file_name, workspace=tmp_path) for file_name in file_names]
    row_counts = [(row["symbol"], row["rows"]) for result in results for row in result["symbols"]]
    assert row_counts == [("000001.SZ", 60), ("000001.SH", 300)]


@pytest.mark.parametrize("file_name", select_file_names("listed"))
def test_ingest_reads_every_symbol_of_a_watchlist(file_name, tmp_path, monkeypatch):
    monkeypatch.setenv("MORROW_NOW", "2024-06-28T19:00")
    shutil.copy(EXPORT_DIRECTORY / file_name, tmp_path / "list.txt")
    (tmp_path / "morrow.toml").write_text('[studies.mine]\nsymbols_file = "list.txt"')
    expected_symbols = EXPECTED[file_name]["listed"]
    rows = pd.concat(synthetic.generate_rows(1, 9).assign(symbol=symbol) for symbol in expected_symbols)
    with start_fake_baostock(rows, monkeypatch):
        issues = morrow.ingest(workspace=tmp_path)["problems"]
    assert StudyRepository(Workspace(tmp_path)).load_state("mine").symbols == sorted(expected_symbols)
    assert not issues  # each line with only a name has its code on another line
