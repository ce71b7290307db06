"""Workspaces that earlier releases wrote remain fully usable.

Each archive in `tests/fixtures/workspaces` was written from synthetic bars. Its `expected.json` has the results that
the release returned for the study `stored`. Add an archive for every released commit, and never change an old one.

`format-1.tar.gz` is from commit e8141df. `commit-0843042.tar.xz` is a complete workspace except for `prefect/`: two
daily runs of a GRU with peers and reference data, a rollback that pinned the champion, and two backtests.
"""

import json
import tarfile
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import morrow
from morrow.cli.app import app
from morrow.components.storage.bar_store import BarStore
from morrow.components.storage.ledger import Ledger
from morrow.components.storage.reference_store import ReferenceStore
from morrow.components.storage.study_repository import StudyRepository
from morrow.components.storage.workspace import Workspace
from morrow.components.tracking.database import open_client
from morrow.components.tracking.registry_state import ModelVersion
from tests.support import synthetic

ARCHIVE_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "workspaces"
ARCHIVE_NAMES = sorted(
    path.name for pattern in ("format-?.tar.gz", "commit-*.tar.xz") for path in ARCHIVE_DIRECTORY.glob(pattern)
)
ARCHIVE_0843042 = "commit-0843042.tar.xz"
STUDY = "stored"
NUMERIC_COLUMNS = ["price", "q05", "q95", "score"]


def extract_archive(archive_name, output_directory):
    with tarfile.open(ARCHIVE_DIRECTORY / archive_name) as archive:
        archive.extractall(output_directory, filter="data")
    return Workspace(output_directory)


def load_expected_results(workspace):
    return json.loads((workspace.root / "expected.json").read_text("utf-8"))


def assert_stored_data_matches(workspace, expected):
    studies = StudyRepository(workspace)
    state = studies.load_state(STUDY)
    assert studies.resolve_config(state).horizons == [1, 2]
    bars = BarStore(workspace).read_bars(state.symbols, None)
    assert [len(bars), bars["close"].sum()] == pytest.approx(expected["bars"])
    recorded_forecasts = Ledger(workspace, STUDY).read_forecasts()
    assert [len(recorded_forecasts), recorded_forecasts["price"].sum()] == pytest.approx(expected["ledger"])
    assert ReferenceStore(workspace).load_member_lists("000905.SH") == expected.get("lists", {})


def assert_status_matches(status, expected_status):
    """Compare the aliases, their history and the live metrics. A later release may add metrics."""
    live_metrics = {name: status["live"][name] for name in expected_status["live"]}
    assert live_metrics == pytest.approx(expected_status["live"])
    for key in "champion", "previous", "pinned", "moves":
        assert status[key] == expected_status[key], key


def predict_with_registered_champion(workspace):
    client = open_client(workspace)
    version = client.get_model_version_by_alias(STUDY, "champion").version
    model = mlflow.pyfunc.load_model(client.get_model_version_download_uri(STUDY, version))
    return model.predict(morrow.check(study=STUDY, with_bars=True, workspace=workspace.root)["bars"])


@pytest.mark.parametrize("archive_name", ARCHIVE_NAMES)
def test_old_workspace_returns_the_same_results_and_trains_again(archive_name, tmp_path, shared_prefect):
    workspace = extract_archive(archive_name, tmp_path)
    expected = load_expected_results(workspace)
    assert_stored_data_matches(workspace, expected)

    forecasts = pd.DataFrame(morrow.forecast(workspace=tmp_path)["forecasts"])
    expected_forecasts = pd.DataFrame(expected["forecasts"])
    # The tolerances allow for rounding differences between CPUs. A changed feature would exceed them by far.
    pd.testing.assert_frame_equal(forecasts[expected_forecasts.columns], expected_forecasts, rtol=1e-5, atol=1e-3)
    assert_status_matches(morrow.status(workspace=tmp_path), expected["status"])

    client = open_client(workspace)
    versions = [ModelVersion.from_mlflow(version, client) for version in client.search_model_versions()]
    assert sorted(version.load().name for version in versions) == expected["models"]
    predictions = predict_with_registered_champion(workspace)
    np.testing.assert_allclose(predictions[NUMERIC_COLUMNS], forecasts[NUMERIC_COLUMNS])

    morrow.promote(auto=True, workspace=tmp_path)
    assert morrow.run(workspace=tmp_path, seed=1)["champion"]["version"] > len(versions)


def test_status_translates_the_reasons_that_0843042_stored(tmp_path):
    extract_archive(ARCHIVE_0843042, tmp_path)
    invocation = CliRunner().invoke(app, ["status", "--language", "zh", "--workspace", str(tmp_path)])
    assert invocation.exit_code == 0, invocation.output
    assert "冠军已固定：人工回退" in invocation.stdout
    assert "被第 3 版取代" in invocation.stdout
    assert "在影子测试期间重新训练" in invocation.stdout  # stored in a former wording: "refitted during its trial"


def test_compare_reads_the_backtests_that_0843042_stored(tmp_path):
    expected = load_expected_results(extract_archive(ARCHIVE_0843042, tmp_path))["comparison"]
    comparison = morrow.compare(expected["a"]["run_ids"][0], expected["b"]["run_ids"][0], workspace=tmp_path)
    assert comparison["a"] == expected["a"]
    assert comparison["b"] == expected["b"]
    pd.testing.assert_frame_equal(pd.DataFrame(comparison["differences"]), pd.DataFrame(expected["differences"]))


def test_next_daily_run_keeps_the_pin_and_the_shadow_test_that_0843042_stored(tmp_path, monkeypatch, shared_prefect):
    expected_status = load_expected_results(extract_archive(ARCHIVE_0843042, tmp_path))["status"]
    for path in tmp_path / "bars.csv", tmp_path / "peers.csv":
        bars = pd.read_csv(path)
        last_bars = bars[bars["date"] == "2024-06-28"]
        next_bars = last_bars.assign(date="2024-07-01", **dict.fromkeys(synthetic.PRICES, last_bars["close"]))
        synthetic.write_csv(pd.concat([bars, next_bars]), path)
    monkeypatch.setenv("MORROW_NOW", "2024-07-01T19:00")

    result = morrow.run(workspace=tmp_path)

    assert result["as_of"] == "2024-07-01"
    assert result["champion"] == expected_status["champion"]
    status = morrow.status(workspace=tmp_path)
    assert status["pinned"] == expected_status["pinned"]
    assert status["live"]["days"] == expected_status["live"]["days"] + 1
    assert status["challenger"]["trial_days"] == expected_status["challenger"]["trial_days"] + 1


def test_future_bar_stored_by_format_1_does_not_block_a_run(tmp_path, monkeypatch, shared_prefect):
    workspace = extract_archive("format-1-with-a-future-bar.tar.gz", tmp_path)
    monkeypatch.setenv("MORROW_NOW", "2024-06-28T18:30")
    synthetic.write_csv(synthetic.generate_rows(1, 300), tmp_path / "one.csv")
    assert morrow.run(workspace=tmp_path)["champion"]["trained_through"] == "2024-06-28"
    ledger = Ledger(workspace, "one")
    assert ledger.read_forecasts()["as_of"].astype(str).tolist() == ["2024-06-28"]
    assert len(ledger.read_revisions()) == 2
