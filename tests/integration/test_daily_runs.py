"""Sequences of daily runs: backfilling, live accuracy, promotion, training failures and idempotency."""

import os
import socket
import time

import numpy as np
import pandas as pd
import pytest

import morrow
from morrow.components.domain.errors import DataNotReadyError, MorrowError
from morrow.components.models.classical import Arima
from morrow.components.models.naive import Naive
from morrow.components.models.recurrent import Recurrent
from morrow.components.reporting.notifications import convert_to_apprise_url
from morrow.components.storage.ledger import Ledger
from morrow.components.storage.workspace import Workspace
from morrow.components.tracking.database import create_mlflow_client
from morrow.components.tracking.registry import ModelRegistry
from tests.support import synthetic
from tests.support.fake_tushare import start_fake_tushare
from tests.support.webhook import start_webhook_server

HORIZONS = [1, 2]
WEBHOOK_KEY = "693a91f6-7xxx-4bc4-97a0-0ec2sifa5aaa"


def raise_injected_error(*_):
    raise RuntimeError("Injected failure.")


def compute_live_accuracy(forecasts, rows):
    """Compute the `live` metrics of `morrow.status` independently, from the ledger's `forecasts` and the bars."""
    scored = forecasts.query("horizon == 1 and not late").merge(rows, on=["symbol", "date"])
    assert (scored["last_close"] != scored["pre_close"]).any(), "The replayed dates must include an ex-dividend date."
    actual = scored["last_close"] * scored["close"] / scored["pre_close"]
    absolute_error = (actual - scored["price"]).abs()
    relative_error = absolute_error / scored["last_close"]
    naive_relative_error = (actual - scored["last_close"]).abs() / scored["last_close"]
    return {
        "rows": len(scored),
        "mae": absolute_error.mean(),
        "mae_vs_naive": relative_error.mean() / naive_relative_error.mean(),
        "coverage": actual.between(scored["q05"], scored["q95"]).mean(),
    }


def replay_daily_runs(rows, day_count, workspace, monkeypatch, models):
    """Run a study on the last `day_count` trading days of `rows`, and check its ledger and its status.

    The runs of the third to fifth days are skipped, and on the last day but one the provider's bars are late.
    Return the duration in seconds of each run on a trading day.
    """
    trading_dates = sorted(set(rows["date"]))[-day_count:]
    skipped_dates = trading_dates[2:5]
    late_bars_date = trading_dates[-2]
    symbols = sorted(set(rows["symbol"]))
    weekdays = pd.bdate_range(trading_dates[0], trading_dates[-1]).strftime("%Y-%m-%d")  # cron also runs on holidays
    durations = []
    with start_fake_tushare(rows, monkeypatch) as provider:
        for today in weekdays:
            monkeypatch.setenv("MORROW_NOW", f"{today}T18:30")
            if today == late_bars_date:
                with pytest.raises(DataNotReadyError):
                    morrow.run(workspace=workspace)
            provider.rows = rows[rows["date"] <= today]
            if today in skipped_dates:
                continue
            inputs = symbols if today == trading_dates[0] else []
            start_time = time.perf_counter()
            morrow.run(*inputs, workspace=workspace, horizons=HORIZONS, peers="none", models=models)
            if today in trading_dates:
                durations.append(time.perf_counter() - start_time)

    forecasts = Ledger(Workspace(workspace), "watchlist").read_forecasts().astype({"as_of": str, "date": str})
    expected_keys = [(symbol, date, horizon) for symbol in symbols for date in trading_dates for horizon in HORIZONS]
    assert sorted(zip(forecasts["symbol"], forecasts["as_of"], forecasts["horizon"])) == expected_keys
    # The last skipped day's forecast at horizon 2 is backfilled before its target date opens, so it is not late.
    expected_late = forecasts["as_of"].isin(skipped_dates) & (forecasts["date"] <= trading_dates[5])
    assert forecasts["late"].tolist() == expected_late.tolist()

    expected_accuracy = compute_live_accuracy(forecasts, rows)
    status = morrow.status(workspace=workspace)
    assert {name: status["live"][name] for name in expected_accuracy} == pytest.approx(expected_accuracy)
    assert status["days_behind"] == 0
    assert status["challenger"]["trial_days"] > 0
    return durations


@pytest.fixture
def bars_path(tmp_path):
    """A CSV file with 300 bars of one symbol, through 2024-06-28."""
    return synthetic.write_csv(synthetic.generate_rows(1, 300), tmp_path / "one.csv")


@pytest.fixture
def unreachable_address():
    """The address of a loopback port that is bound but not listening, so that connections are refused."""
    with socket.socket() as reserved_socket:
        reserved_socket.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{reserved_socket.getsockname()[1]}"


@pytest.fixture(autouse=True)
def unreachable_baostock(unreachable_address, monkeypatch):
    """Make any fallback from the fake Tushare server to Baostock fail."""
    monkeypatch.setenv("BAOSTOCK_ADDRESS", unreachable_address)


def test_replay_backfills_skipped_days_and_prunes_old_versions(workspace, monkeypatch, shared_prefect):
    (workspace / "morrow.toml").write_text("[keep]\nruns = 2")
    rows = synthetic.apply_split(synthetic.generate_rows(2, 300, end="2024-10-10"), "2024-10-09", 1.04)
    replay_daily_runs(rows, 9, workspace, monkeypatch, models="gru")

    client = create_mlflow_client(f"sqlite:///{workspace}/mlflow.db")
    assert len(client.search_model_versions()) == 4
    assert len(list((workspace / "artifacts").rglob("weights.safetensors"))) == 8
    (live_run,) = client.search_runs(["1"], "tags.kind = 'live'")
    coverage_history = client.get_metric_history(live_run.info.run_id, "live_coverage")
    assert [metric.step for metric in coverage_history] == [1, 2, 3, 4, 5]


@pytest.mark.long
def test_long_replay_of_real_bars_backfills_skipped_days(real_data, workspace, monkeypatch, shared_prefect):
    """Set MORROW_REPLAY_DAYS=250 to replay a year."""
    paths = [real_data / f"unadjusted/{code}.csv" for code in ("sh.601857", "sh.601818", "sh.600900")]
    bars = morrow.check(*paths, with_bars=True, until="2024-10-18", workspace=workspace)["bars"]
    rows = bars.astype({"symbol": str, "date": str})
    day_count = int(os.environ.get("MORROW_REPLAY_DAYS", 60))
    durations = replay_daily_runs(rows, day_count, workspace, monkeypatch, models="rnn,lstm,gru")
    print(f"Median seconds per run: {np.median(durations[1:6]):.1f} at first, {np.median(durations[-5:]):.1f} at last.")


def test_challenger_is_promoted_after_winning_shadow_test(workspace, tmp_path, shared_prefect):
    bars_path = synthetic.write_csv(synthetic.generate_rows(1, 700, ar1_coefficient=-0.8), tmp_path / "one.csv")
    result = morrow.run(bars_path, models="naive", until="2023-07-31", workspace=workspace)
    assert result["champion"]["model"] == "naive"

    # A better validation error makes the GRU the challenger, but does not promote it.
    result = morrow.run(models="gru", until="2023-08-01", workspace=workspace)
    assert result["champion"]["model"] == "naive"
    assert morrow.status(workspace=workspace)["challenger"]["model"] == "gru"

    assert morrow.run(workspace=workspace)["champion"]["model"] == "gru"
    alias_changes = morrow.status(workspace=workspace)["moves"]
    assert any("beat the champion in the ledger" in change["reason"] for change in alias_changes)


def test_training_failure_publishes_with_champion_and_notifies(workspace, bars_path, monkeypatch, shared_prefect):
    settings_path = workspace / "morrow.toml"
    with start_webhook_server() as (webhook_url, notifications):
        settings_path.write_text(f'[notify]\nurls = ["{webhook_url}"]')
        first_result = morrow.run(bars_path, models="gru", until="2024-06-27", workspace=workspace)
        with monkeypatch.context() as patch:
            patch.setattr(Recurrent, "learn", raise_injected_error)
            with pytest.raises(MorrowError, match="Training failed") as error_info:
                morrow.run(workspace=workspace)
    assert error_info.value.result["as_of"] == "2024-06-28"
    assert error_info.value.result["champion"] == first_result["champion"]
    assert {notification["path"] for notification in notifications} == {"/hook?key=k"}
    assert [notification["title"] for notification in notifications] == [
        "morrow: one has a new champion",
        "morrow: one as of 2024-06-27",
        "morrow: one as of 2024-06-28",
        "morrow: a run failed",
    ]

    settings_path.unlink()
    assert morrow.run(workspace=workspace)["champion"]["trained_through"] == "2024-06-28"


def test_run_resumes_after_registration_failure_without_retraining(workspace, bars_path, monkeypatch, shared_prefect):
    with monkeypatch.context() as patch:
        patch.setattr(ModelRegistry, "register_version", raise_injected_error)
        with pytest.raises(RuntimeError, match="Injected failure"):
            morrow.run(bars_path, models="gru,lstm,arima", workspace=workspace)
    for model_class in (Recurrent, Arima, Naive):
        monkeypatch.setattr(model_class, "learn", lambda *_: pytest.fail("learn was called despite a cached fit."))
    assert morrow.run(workspace=workspace)["champion"]["version"] == 1


def test_repeated_run_starts_no_flow_until_settings_or_bars_change(
    workspace, tmp_path, monkeypatch, shared_prefect, unreachable_address
):
    rows = synthetic.generate_rows(1, 300)
    bars_path = synthetic.write_csv(rows, tmp_path / "one.csv")
    first_result = morrow.run(bars_path, models="ridge", workspace=workspace)
    with monkeypatch.context() as patch:
        patch.setenv("PREFECT_API_URL", f"http://{unreachable_address}/api")
        assert morrow.run(bars_path, workspace=workspace) == first_result
        assert morrow.run(workspace=workspace) == first_result
        with pytest.raises(MorrowError, match="does not answer"):
            morrow.run(seed=1, workspace=workspace)

    rows.loc[10, ["volume", "amount"]] *= 2  # too old to change the features of the as-of date
    synthetic.write_csv(rows, bars_path)
    morrow.ingest(workspace=workspace)
    assert morrow.run(workspace=workspace)["champion"]["version"] > first_result["champion"]["version"]


def test_train_every_sets_retraining_interval(workspace, shared_prefect):
    (workspace / "morrow.toml").write_text('[studies.one]\nfiles = ["one.csv"]\nmodels = ["ridge"]\ntrain_every = 2')
    synthetic.write_csv(synthetic.generate_rows(1, 300), workspace / "one.csv")
    training_end_dates = [
        morrow.run(until=date, workspace=workspace)["champion"]["trained_through"]
        for date in ("2024-06-26", "2024-06-27", "2024-06-28")
    ]
    assert training_end_dates == ["2024-06-26", "2024-06-26", "2024-06-28"]


@pytest.mark.parametrize(
    ("url", "expected_plugin"),
    [
        (f"https://qyapi.weixin.qq.com/cgi-bin/webhook/send?key={WEBHOOK_KEY}", "NotifyWeComBot"),
        ("https://oapi.dingtalk.com/robot/send?access_token=abc123&secret=SEC1", "NotifyDingTalk"),
        (f"https://open.feishu.cn/open-apis/bot/v2/hook/{WEBHOOK_KEY}", "NotifyFeishu"),
        ("mailtos://user:password@example.com", "NotifyEmail"),
    ],
    ids=["wecom", "dingtalk", "feishu", "email"],
)
def test_notification_url_selects_apprise_plugin(url, expected_plugin):
    import apprise

    plugin = apprise.Apprise.instantiate(convert_to_apprise_url(url))  # only parses the URL; nothing is sent
    assert type(plugin).__name__ == expected_plugin
