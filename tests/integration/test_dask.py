"""Training on a local Dask cluster gives the same results as training in the command's process."""

import shutil

import pytest

import morrow
from tests.support import synthetic
from tests.support.cluster import query_prefect
from tests.support.commands import find_marked_processes, run_cli_json, wait_until

SPLIT_DATES = {"valid_from": "2023-11-01", "test_from": "2024-03-01"}


@pytest.fixture
def dask_workspace(empty_workspace, tmp_path):
    directory = shutil.copytree(empty_workspace, tmp_path / "dask")
    (directory / "morrow.toml").write_text('dask = "local:2"')
    return directory


def count_dask_task_runs(api_url):
    filters = {"task_runs": {"name": {"like_": "train on Dask"}, "state": {"type": {"any_": ["COMPLETED"]}}}}
    return len(query_prefect(api_url, "task_runs", filters))


@pytest.mark.parametrize("models", ["gru", pytest.param("gru,lstm", marks=pytest.mark.long)])
def test_concurrent_studies_equal_local_runs_and_leave_no_process(
    models, workspace, dask_workspace, tmp_path, shared_prefect, prefect_url
):
    rows = synthetic.generate_rows(3, 300)[:-200]  # the third symbol has only 100 bars
    bars_path = synthetic.write_csv(rows, tmp_path / "three.csv")
    process_mark = str(tmp_path)
    initial_task_run_count = count_dask_task_runs(prefect_url)

    local_result = morrow.run(bars_path, each=True, models=models, workspace=workspace)
    dask_result = run_cli_json(
        "run", bars_path, "--each", "--models", models, workspace=dask_workspace, env={"MORROW_TEST_MARK": process_mark}
    )

    wait_until(lambda: not find_marked_processes(process_mark), 10)
    wait_until(lambda: count_dask_task_runs(prefect_url) >= initial_task_run_count + 2, 30)
    assert [study["study"] for study in local_result["studies"]] == ["600000.SH", "600001.SH"]
    assert "Too short" in local_result["errors"]["600002.SH"]
    local_forecasts = [study["forecasts"] for study in local_result["studies"]]
    assert [study["forecasts"] for study in dask_result["studies"]] == local_forecasts
    assert morrow.forecast("600001", workspace=dask_workspace)["forecasts"][0]["score"] is None
    assert not list(dask_workspace.rglob("bars.parquet"))


@pytest.mark.long
def test_tuning_and_backtest_equal_local_runs(workspace, dask_workspace, tmp_path, shared_prefect):
    bars_path = synthetic.write_csv(synthetic.generate_rows(1, 400, ar1_coefficient=-0.3), tmp_path / "one.csv")

    def tune_and_backtest(directory):
        tuning = morrow.tune(bars_path, trials=8, models="gru", workspace=directory)["tuning"]
        backtest = morrow.backtest(bars_path, refit_every=30, models="gru", workspace=directory, **SPLIT_DATES)
        return {key: tuning[key] for key in ("winner", "objective", "pruned")} | {"by_year": backtest["by_year"]}

    expected = tune_and_backtest(workspace)
    assert tune_and_backtest(dask_workspace) == expected
