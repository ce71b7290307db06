"""Walk-forward backtests, universe membership, tuning and paper reproduction, through the commands."""

from importlib.resources import files

import mlflow
import numpy as np
import pandas as pd
import pytest

import morrow
from morrow.components.features.dataset_cache import DatasetCache
from morrow.components.market.screening import screen_bars
from morrow.components.models.forecasting import predict_latest_prices
from morrow.components.models.model import Model
from morrow.components.tracking.database import create_mlflow_client
from tests.support import synthetic
from tests.support.commands import MORROW_COMMAND, start_process, wait_until

pytestmark = pytest.mark.usefixtures("shared_prefect")

PREDICTION_COLUMNS = ["price", "q05", "q95", "score"]
SPLIT_DATES = {"valid_from": "2023-11-01", "test_from": "2024-03-01"}
CUTOFF_DATE = "2024-05-20"  # in the second fold with refit_every=45
SINE_WAVE_PAPER = """\
title = "Sine wave"
symbol = "600000.SH"
target = "close"
since = 2020-01-01
until = 2025-01-01
claim = {{ better = "a", worse = "b", on = ["mae"] }}

[recipes.a]
model = "gru"
epochs = 25
hidden = 8
learning_rate = 0.01
windows = {{ length = 5, differences = {differences} }}

[recipes.b]
model = "rnn"
epochs = 1
windows = {{}}
"""


def create_workspace_client(workspace):
    return create_mlflow_client(f"sqlite:///{workspace}/mlflow.db")


def write_settings(workspace, epochs):
    settings = f"[defaults]\nmodels = ['gru', 'reversal']\n[recipes.gru]\nepochs = {epochs}"
    (workspace / "morrow.toml").write_text(settings)


def write_members(intervals, path):
    """Write `(symbol, start, end)` tuples as a members file. An empty `end` is an open interval."""
    return synthetic.write_csv(pd.DataFrame(intervals, columns=["symbol", "start", "end"]), path)


def run_backtest(bars_path, workspace, **options):
    """Return the backtest's result and its table of predictions."""
    predictions_path = bars_path.with_name("predictions.parquet")
    result = morrow.backtest(bars_path, predictions=predictions_path, workspace=workspace, **SPLIT_DATES, **options)
    return result, pd.read_parquet(predictions_path)


def load_logged_model(workspace, run_id):
    (model_output,) = create_workspace_client(workspace).get_run(run_id).outputs.model_outputs
    return Model.load(next(workspace.glob(f"artifacts/*/models/{model_output.model_id}/artifacts/data/morrow")))


def test_backtest_has_no_look_ahead_and_matches_daily_inference(workspace, tmp_path):
    write_settings(workspace, epochs=3)
    rows = synthetic.generate_rows(22, 400, ar1_coefficient=0.1, ar2_coefficient=0.3)
    bars_path = synthetic.write_csv(rows, tmp_path / "original.csv")
    modified_path = synthetic.write_csv(synthetic.replace_rows_after(rows, CUTOFF_DATE), tmp_path / "modified.csv")
    _, modified_predictions = run_backtest(modified_path, workspace, refit_every=45)
    result, predictions = run_backtest(bars_path, workspace, refit_every=45)

    is_after_cutoff = predictions["as_of"] > CUTOFF_DATE
    pd.testing.assert_frame_equal(modified_predictions[~is_after_cutoff], predictions[~is_after_cutoff], rtol=1e-6)
    assert not np.allclose(modified_predictions["score"][is_after_cutoff], predictions["score"][is_after_cutoff])
    assert len(predictions) == (rows["date"] >= SPLIT_DATES["test_from"]).sum()
    assert result["by_year"][-1]["rank_ic"] > 0.05
    assert result["portfolio"]["filled"] > 0
    assert not (workspace / "bars").exists()

    # With refit_every="never", the model that is logged to MLflow is the first fold's.
    single_fit_result, _ = run_backtest(bars_path, workspace, refit_every="never")
    run_id = next(metrics["run_id"] for metrics in single_fit_result["scores"] if metrics["model"] == "gru")
    first_fold_date = "2024-04-10"
    screened_bars = screen_bars(synthetic.to_bars_table(rows[rows["date"] <= first_fold_date]))
    forecasts = predict_latest_prices(load_logged_model(workspace, run_id), DatasetCache(screened_bars)).table
    expected = predictions.loc[predictions["as_of"] == first_fold_date, PREDICTION_COLUMNS]
    np.testing.assert_allclose(forecasts[PREDICTION_COLUMNS], expected, rtol=1e-5, atol=1e-5)


def test_membership_change_does_not_affect_earlier_predictions(workspace, tmp_path):
    write_settings(workspace, epochs=2)
    rows = synthetic.generate_rows(26, 400, ar2_coefficient=0.3).replace("600025.SH", "000905.SH")
    bars_path = synthetic.write_csv(rows, tmp_path / "panel.csv")
    symbols = rows["symbol"].unique()
    initial_members = symbols[:23]

    earlier_predictions = []
    for removed_symbol, added_symbol in (symbols[0], symbols[23]), (symbols[1], symbols[24]):
        intervals = [
            (symbol, "2020-01-01", CUTOFF_DATE if symbol == removed_symbol else "") for symbol in initial_members
        ]
        members_path = write_members([*intervals, (added_symbol, "2024-05-21", "")], tmp_path / "members.csv")
        _, predictions = run_backtest(bars_path, workspace, refit_every=45, members=members_path)
        is_after_cutoff = predictions["as_of"] > CUTOFF_DATE
        assert set(predictions.loc[is_after_cutoff, "symbol"]) == {*initial_members, added_symbol} - {removed_symbol}
        earlier_predictions.append(predictions[~is_after_cutoff].reset_index(drop=True))
    pd.testing.assert_frame_equal(*earlier_predictions, check_categorical=False, rtol=1e-6)


def test_daily_run_publishes_current_members_with_security_names(workspace, tmp_path):
    former_member = "600000.SH"
    index_symbol = "000905.SH"
    rows = synthetic.generate_rows(6, 300).replace("600005.SH", index_symbol)
    bars_path = synthetic.write_csv(rows, tmp_path / "panel.csv")
    intervals = [
        (symbol, "2020-01-01", "2024-06-03" if symbol == former_member else "") for symbol in rows["symbol"].unique()
    ]
    members_path = write_members(intervals, tmp_path / "members.csv")
    securities_path = tmp_path / "names.csv"
    securities_path.write_text("代码,名称\n600001,邯郸钢铁", "gb18030")

    result = morrow.run(bars_path, models="gru", members=members_path, securities=securities_path, workspace=workspace)
    forecasts_by_symbol = {forecast["symbol"]: forecast for forecast in result["forecasts"]}
    assert former_member not in forecasts_by_symbol
    assert len(forecasts_by_symbol) == 5
    assert forecasts_by_symbol[index_symbol]["score"] is None
    assert forecasts_by_symbol["600001.SH"]["name"] == "邯郸钢铁"
    assert morrow.forecast(workspace=workspace)["forecasts"] == result["forecasts"]

    client = create_workspace_client(workspace)
    version = client.get_model_version_by_alias("panel", "champion").version
    model = mlflow.pyfunc.load_model(client.get_model_version_download_uri("panel", version))
    predictions = model.predict(morrow.check(bars_path, with_bars=True, workspace=workspace)["bars"])
    expected_prices = {symbol: forecast["price"] for symbol, forecast in forecasts_by_symbol.items()}
    assert dict(zip(predictions["symbol"], predictions["price"])) == pytest.approx(expected_prices)


def test_killed_tuning_resumes_and_registers_a_challenger(workspace, tmp_path):
    bars_path = synthetic.write_csv(synthetic.generate_rows(1, 400, ar1_coefficient=-0.3), tmp_path / "one.csv")
    champion_name = morrow.run(bars_path, models="gru", workspace=workspace)["champion"]["model"]
    log_path = tmp_path / "tune.log"
    # Leaving the block kills the process.
    with start_process([*MORROW_COMMAND, "tune", "--trials", "500", "--workspace", workspace], log_path):
        wait_until(lambda: "Trial 1:" in log_path.read_text(), 120, log_path)
    logged_trial_count = log_path.read_text().count("Trial ")

    tuning = morrow.tune(trials=logged_trial_count + 5, workspace=workspace)["tuning"]
    assert logged_trial_count <= tuning["resumed_after"] <= logged_trial_count + 1
    assert tuning["trials"] == logged_trial_count + 5

    status = morrow.status(workspace=workspace)
    assert status["champion"]["model"] == champion_name
    assert status["challenger"]["model"] == tuning["winner"]

    child_run_filter = f"tags.`mlflow.parentRunId` = '{tuning['run_id']}'"
    child_runs = create_workspace_client(workspace).search_runs(["1"], child_run_filter)
    assert len(child_runs) == tuning["trials"] - tuning["resumed_after"]


@pytest.mark.parametrize(
    ("paper_name", "file_name", "expected_row_counts", "expected_naive_rmse", "expected_adf_p"),
    [
        ("petrochina", "601857_akshare_qfq.csv", {"rows": 2431, "train_rows": 2131, "test_rows": 300}, 0.0504, 0.306),
        ("everbright", "601818_unadjusted.csv", {"rows": 2054, "train_rows": 1643, "test_rows": 411}, 0.0337, None),
    ],
    ids=["petrochina", "everbright"],
)
def test_reproduction_matches_the_paper_split_and_baseline(
    paper_name, file_name, expected_row_counts, expected_naive_rmse, expected_adf_p, real_data, workspace, tmp_path
):
    """Trains for 3 epochs instead of the paper's 100, which benchmarks/papers.py uses."""
    paper_text = files("morrow.flows").joinpath(f"papers/{paper_name}.toml").read_text()
    paper_path = tmp_path / "paper.toml"
    paper_path.write_text(paper_text.replace("epochs = 100", "epochs = 3"))

    result = morrow.reproduce(str(paper_path), real_data / "papers" / file_name, workspace=workspace)
    metrics_by_model = {metrics["model"]: metrics for metrics in result["scores"]}
    naive_rmse = metrics_by_model["naive"]["rmse"]
    assert {key: result[key] for key in expected_row_counts} == expected_row_counts
    assert {metrics["rows"] for metrics in metrics_by_model.values()} == {expected_row_counts["test_rows"]}
    assert round(naive_rmse, 4) == expected_naive_rmse
    assert metrics_by_model["default"]["rmse"] <= 1.02 * naive_rmse
    if expected_adf_p is not None:
        assert round(result["adf_p"], 3) == expected_adf_p


@pytest.mark.parametrize("differences", ["true", "false"])
def test_windowed_network_learns_a_sine_wave(differences, workspace, tmp_path):
    rows = synthetic.generate_rows(1, 600)[["date"]].assign(close=10 + 0.5 * np.sin(np.arange(600)))
    paper_path = tmp_path / "wave.toml"
    paper_path.write_text(SINE_WAVE_PAPER.format(differences=differences))
    result = morrow.reproduce(str(paper_path), synthetic.write_csv(rows, tmp_path / "600000.csv"), workspace=workspace)
    assert result["scores"][0]["mae_vs_naive"] < 0.2
    assert result["claim"]["holds"]
