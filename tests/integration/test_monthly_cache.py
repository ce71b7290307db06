"""The results that a daily run caches for the rest of the month save time and never change the output."""

import shutil

import pytest

import morrow
from morrow.components.models.recurrent import Recurrent
from morrow.components.tracking.database import create_mlflow_client
from morrow.components.training import training_data
from tests.support import synthetic

ROWS = synthetic.generate_rows(21, 330, ar1_coefficient=-0.3)


def extract_numeric_results(result):
    """Return the forecast values and the test metrics of a run, without its version numbers or paths."""
    forecasts = [[row[name] for name in ("price", "q05", "q95", "score", "p_up")] for row in result["forecasts"]]
    metrics = [(row["model"], row["mae"], row["rank_ic"]) for row in result["scores"]]
    return forecasts, metrics


@pytest.fixture
def run_study(tmp_path, monkeypatch, shared_prefect):
    """A function that runs a GRU study as of a date. The size threshold is lowered so that the study is fine-tuned."""
    monkeypatch.setattr(training_data, "MIN_BARS_FOR_FINE_TUNING", 1000)
    bars_path = tmp_path / "panel.csv"

    def run_as_of(workspace, date, rows=ROWS):
        synthetic.write_csv(rows[rows["date"] <= date], bars_path)
        return morrow.run(bars_path, models="gru", workspace=workspace)

    return run_as_of


@pytest.fixture
def uncached_workspace(empty_workspace, tmp_path):
    return shutil.copytree(empty_workspace, tmp_path / "uncached")


def test_later_runs_reuse_cached_fits_and_match_uncached_run(run_study, workspace, uncached_workspace, monkeypatch):
    run_study(workspace, "2024-06-26")
    with monkeypatch.context() as patch:
        patch.setattr(Recurrent, "learn", lambda *_: pytest.fail("Recurrent.learn was called despite a cached fit."))
        run_study(workspace, "2024-06-27")
        cached_result = run_study(workspace, "2024-06-28")
    uncached_result = run_study(uncached_workspace, "2024-06-28")
    assert cached_result["champion"]["trained_through"] == "2024-06-28"
    assert extract_numeric_results(cached_result) == extract_numeric_results(uncached_result)

    client = create_mlflow_client(f"sqlite:///{workspace}/mlflow.db")
    model_runs = client.search_runs(["1"], "tags.model = 'gru' and tags.kind = 'model'")
    reuse_flags = [run.data.tags.get("reused", "").lower() == "true" for run in model_runs]
    assert sorted(reuse_flags) == [False, True, True]


def test_corrected_bar_invalidates_cache_and_corrupt_cache_is_ignored(run_study, workspace, uncached_workspace):
    corrected_rows = ROWS.copy()
    corrected_rows.loc[70, ["volume", "amount"]] *= 3
    original_result = run_study(workspace, "2024-06-27")
    corrected_result = run_study(workspace, "2024-06-27", corrected_rows)
    assert extract_numeric_results(corrected_result) != extract_numeric_results(original_result)

    for cache_path in (workspace / "cache").rglob("*.*"):
        if cache_path.suffix != ".png":
            cache_path.write_bytes(cache_path.read_bytes()[:20])
    assert morrow.forecast(workspace=workspace)["forecasts"] == corrected_result["forecasts"]
    expected_result = run_study(uncached_workspace, "2024-06-28", corrected_rows)
    recovered_result = run_study(workspace, "2024-06-28", corrected_rows)
    assert extract_numeric_results(recovered_result) == extract_numeric_results(expected_result)


def test_forecast_uses_bars_ingested_after_cached_run(workspace, tmp_path, shared_prefect):
    rows = synthetic.generate_rows(1, 300)
    bars_path = synthetic.write_csv(rows[:-1], tmp_path / "one.csv")
    morrow.run(bars_path, models="naive", workspace=workspace)
    assert morrow.forecast(workspace=workspace)["as_of"] == "2024-06-27"

    morrow.ingest(synthetic.write_csv(rows, bars_path), workspace=workspace)
    assert morrow.forecast(workspace=workspace)["as_of"] == "2024-06-28"
    assert morrow.forecast(until="2024-06-27", workspace=workspace)["as_of"] == "2024-06-27"
