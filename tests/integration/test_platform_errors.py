"""Simulated errors that are specific to Windows, macOS, notebooks or a GPU with too little memory."""

import asyncio
import builtins
from pathlib import Path

import pytest

import morrow
from morrow.components.domain.errors import GpuOutOfMemoryError, MorrowError
from morrow.components.models.recurrent import Recurrent
from tests.support import synthetic
from tests.support.webhook import start_webhook_server

pytestmark = pytest.mark.usefixtures("shared_prefect")


@pytest.fixture
def bars_path(tmp_path):
    return synthetic.write_csv(synthetic.generate_rows(1, 300), tmp_path / "one.csv")


def test_locked_forecast_csv_is_reported_and_written_by_next_run(bars_path, workspace, monkeypatch):
    original_replace = Path.replace
    csv_path = workspace / "forecasts/one.csv"

    def replace_unless_locked(source, target):
        """Raise the error that Windows raises for a file that is open in Excel."""
        if target == csv_path:
            raise PermissionError(13, "Access is denied")
        return original_replace(source, target)

    morrow.run(bars_path, models="naive", until="2024-06-27", workspace=workspace)
    with start_webhook_server() as (webhook_url, notifications):
        (workspace / "morrow.toml").write_text(f'[notify]\nurls = ["{webhook_url}"]')
        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", replace_unless_locked)
            assert morrow.run(workspace=workspace)["as_of"] == "2024-06-28"
            with pytest.raises(MorrowError, match="open in Excel"):
                morrow.export(csv_path, workspace=workspace)
        assert "2024-07-01" not in csv_path.read_text("utf-8")
        morrow.run(workspace=workspace)
    assert "2024-07-01" in csv_path.read_text("utf-8")
    assert len(notifications) == 1
    assert "has earlier forecasts" in notifications[0]["message"]


def test_missing_openmp_skips_only_lightgbm(bars_path, workspace, monkeypatch):
    original_import = builtins.__import__

    def import_without_openmp(name, *args, **kwargs):
        if name == "lightgbm":
            raise OSError("Library not loaded: @rpath/libomp.dylib")
        return original_import(name, *args, **kwargs)

    monkeypatch.setattr(builtins, "__import__", import_without_openmp)
    result = morrow.run(bars_path, models="gru,lightgbm", workspace=workspace)
    assert {metrics["model"] for metrics in result["scores"]} == {"gru", "naive"}
    assert "brew install libomp" in Path(result["report"]).read_text("utf-8")


def test_training_falls_back_to_cpu_when_gpu_is_out_of_memory(bars_path, workspace, monkeypatch):
    original_learn = Recurrent.learn

    def fit_only_on_cpu(self, dataset, train_range, validation_range, setup):
        if setup.device != "cpu":
            raise GpuOutOfMemoryError("The GPU ran out of memory.")
        original_learn(self, dataset, train_range, validation_range, setup)

    monkeypatch.setattr(Recurrent, "learn", fit_only_on_cpu)
    assert morrow.run(bars_path, models="gru", workspace=workspace)["champion"]["model"] == "gru"


def test_run_inside_event_loop_leaves_no_unawaited_coroutine(bars_path, workspace, recwarn):
    """A notebook runs an event loop, in which Prefect's functions that flush events and logs become coroutines."""

    async def run_notebook_cell():
        return morrow.run(bars_path, models="naive", workspace=workspace)

    assert asyncio.run(run_notebook_cell())["forecasts"]
    assert [warning for warning in recwarn if "never awaited" in str(warning.message)] == []
