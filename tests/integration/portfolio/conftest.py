"""Fixtures for tests that call `morrow.backtest`."""

import shutil

import pytest

from tests.support.backtests import BacktestRunner


@pytest.fixture(scope="module")
def backtest_runner(empty_workspace, prefect_url, tmp_path_factory):
    """One workspace for all backtests of a module."""
    directory = tmp_path_factory.mktemp("backtests")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PREFECT_API_URL", prefect_url)
        patch.setenv("MORROW_WORKSPACE", str(shutil.copytree(empty_workspace, directory / "workspace")))
        patch.setenv("MORROW_NOW", "2024-06-28T19:00+08:00")
        yield BacktestRunner(directory / "trades.csv")
