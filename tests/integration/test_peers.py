"""Studies whose models are trained on a peer universe, through the commands."""

import json

import mlflow
import numpy as np
import pandas as pd
import pytest
from starlette.testclient import TestClient

import morrow
from morrow.components.domain.errors import InvalidInputError, MorrowError
from morrow.components.models.recurrent import Recurrent
from morrow.components.tracking.database import create_mlflow_client
from morrow.servers.scoring import create_scoring_app
from tests.support import synthetic
from tests.support.fake_baostock import start_fake_baostock

ROWS = synthetic.generate_rows(25, 330, ar1_coefficient=-0.3, ar2_coefficient=0.3)
SYMBOLS = list(ROWS["symbol"].unique())
PEER_SYMBOLS = SYMBOLS[:23]
STUDY_SYMBOL = SYMBOLS[23]
OTHER_SYMBOL = SYMBOLS[24]
PEER_ROWS = ROWS[ROWS["symbol"].isin(PEER_SYMBOLS)]
STUDY_ROWS = ROWS[ROWS["symbol"] == STUDY_SYMBOL]
FORECAST_COLUMNS = ["price", "q05", "q95", "score", "p_up", "percentile"]


@pytest.fixture(autouse=True)
def configure_workspace(workspace, monkeypatch, shared_prefect):
    (workspace / "morrow.toml").write_text("[defaults]\nmodels = ['gru']\n[recipes.gru]\nepochs = 3")
    monkeypatch.setenv("MORROW_WORKSPACE", str(workspace))
    monkeypatch.setenv("MORROW_NOW", "2024-06-28T19:00")


@pytest.fixture
def study_path(tmp_path):
    """The bars of `STUDY_SYMBOL`. The file name makes the study's name `one`."""
    return synthetic.write_csv(STUDY_ROWS, tmp_path / "one.csv")


def select_symbol_rows(symbol):
    return ROWS[ROWS["symbol"] == symbol]


def assert_forecasts_close(actual, expected):
    actual_values = pd.DataFrame(actual)[FORECAST_COLUMNS].to_numpy(float)
    expected_values = pd.DataFrame(expected)[FORECAST_COLUMNS].to_numpy(float)
    np.testing.assert_allclose(actual_values, expected_values, atol=1e-6)


def test_peer_model_is_trained_once_for_all_studies_and_interfaces(workspace, study_path, tmp_path, monkeypatch):
    peers_path = synthetic.write_csv(PEER_ROWS, tmp_path / "peers.csv")
    result = morrow.run(study_path, peers=peers_path)
    (forecast,) = result["forecasts"]
    assert forecast["symbol"] == STUDY_SYMBOL
    assert 0 <= forecast["percentile"] <= 100
    assert result["hint"] is None
    assert result["scores"][0]["rows"] < 70
    assert result["peers"]["rows"] > 70
    assert result["ranking"]["verdict"] == "beats-chance"
    assert morrow.forecast()["forecasts"] == result["forecasts"]

    # Other studies with the same peers reuse the model, and a forecast does not depend on the study's other symbols.
    monkeypatch.setattr(Recurrent, "learn", lambda *_: pytest.fail("Recurrent.learn was called for unchanged peers."))
    short_history = select_symbol_rows(OTHER_SYMBOL).tail(60)
    panel_rows = pd.concat([select_symbol_rows(PEER_SYMBOLS[0]), STUDY_ROWS, short_history])
    panel_forecasts = morrow.run(synthetic.write_csv(panel_rows, tmp_path / "three.csv"), peers=peers_path)["forecasts"]
    assert_forecasts_close([panel_forecasts[1]], [forecast])

    short_history_path = synthetic.write_csv(short_history, tmp_path / "short.csv")
    (short_history_result,) = morrow.run(short_history_path, peers=peers_path, each=True)["studies"]
    assert_forecasts_close(short_history_result["forecasts"], [panel_forecasts[2]])
    assert "no test days yet" in short_history_result["summary"]
    assert json.dumps(short_history_result, allow_nan=False)

    # The scoring server adds the peers' bars from the workspace.
    http_client = TestClient(create_scoring_app(str(workspace), "one"))
    response = http_client.post(
        "/invocations", content=STUDY_ROWS.to_csv(index=False), headers={"content-type": "text/csv"}
    )
    assert_forecasts_close(response.json()["predictions"], [forecast])

    # The pyfunc model requires the peers' bars in its input.
    mlflow_client = create_mlflow_client(f"sqlite:///{workspace}/mlflow.db")
    model = mlflow.pyfunc.load_model(mlflow_client.get_model_version_download_uri("one", "1"))
    bars = morrow.check(study="one", with_bars=True)["bars"]
    assert_forecasts_close(model.predict(bars), [forecast])
    with pytest.raises(InvalidInputError, match="morrow check --study"):
        model.predict(bars[bars["symbol"] == STUDY_SYMBOL])


def test_fetched_study_defaults_to_csi300_peers_and_recovers_from_a_provider_error(monkeypatch):
    monkeypatch.setenv("MORROW_NOW", "2024-06-27T19:00")
    former_member = SYMBOLS[23]
    with start_fake_baostock(ROWS, monkeypatch) as server:
        server.member_lists["000300.SH"] = {
            "2018-01-02": [*SYMBOLS[:21], former_member],
            "2021-01-04": SYMBOLS[:22],
            "2024-01-15": SYMBOLS[1:23],
        }
        first_result = morrow.run(OTHER_SYMBOL)
        assert first_result["peers"]["name"] == "csi300"
        assert len(server.requests) <= 24 + 45  # one for each symbol's bars, and at most 45 others
        assert f"sh.{former_member[:6]}" not in str(server.requests)

        monkeypatch.setenv("MORROW_NOW", "2024-06-28T19:00")
        server.faults["query_hs300_stocks"] = "error"
        with pytest.raises(MorrowError, match="The peers, csi300"):
            morrow.run()
        # The as-of date cannot be later than the peers' last bar.
        assert morrow.forecast()["forecasts"] == first_result["forecasts"]

        server.faults.clear()
        server.requests.clear()
        assert morrow.run()["as_of"] == "2024-06-28"
        assert len(server.requests) <= 10


def test_unavailable_default_peers_give_a_warning_and_file_studies_get_a_hint(study_path, monkeypatch):
    with start_fake_baostock(ROWS, monkeypatch) as server:
        result = morrow.run(OTHER_SYMBOL)
        assert result["peers"] is None
        assert "The peers, csi300, are unavailable" in result["warnings"][0]
        assert morrow.forecast()["warnings"] == result["warnings"]

        server.requests.clear()
        assert "--peers csi300" in morrow.run(study_path)["hint"]
        assert not server.requests


def test_backtest_evaluates_only_study_symbols_with_neutralized_scores(tmp_path):
    rows = synthetic.generate_rows(44, 330, ar2_coefficient=0.3)
    is_peer = rows["symbol"] < "600022"
    predictions_path = tmp_path / "predictions.parquet"
    result = morrow.backtest(
        synthetic.write_csv(rows[~is_peer], tmp_path / "study.csv"),
        peers=synthetic.write_csv(rows[is_peer], tmp_path / "peers.csv"),
        hold=2,
        trade_at="open",
        neutral="volatility",
        valid_from="2024-01-02",
        test_from="2024-04-01",
        predictions=predictions_path,
    )
    scores = pd.read_parquet(predictions_path).set_index(["symbol", "as_of"])["score"]
    assert set(scores.index.levels[0]) == set(rows.loc[~is_peer, "symbol"])

    opens = rows.assign(date=pd.to_datetime(rows["date"])).set_index(["symbol", "date"])["open"].groupby("symbol")
    holding_returns = (opens.shift(-3) / opens.shift(-1)).reindex(scores.index)
    labeled_scores = pd.DataFrame({"score": scores, "holding_return": holding_returns}).dropna()
    daily_rank_ic = labeled_scores.groupby("as_of").corr("spearman").xs("score", level=1)["holding_return"]
    assert result["ranking"]["rank_ic"] == pytest.approx(daily_rank_ic.mean(), abs=1e-4)
    assert result["ranking"]["volatility_exposure"] == pytest.approx(0, abs=1e-3)


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"peers": "csi30"}, "is not a file or a directory"),
        ({"neutral": "beta"}, "volatility"),
        ({"neutral": "industry"}, "--securities"),
        ({"hold": 0}, "hold"),
    ],
)
def test_invalid_ranking_option_is_rejected(options, expected_message, study_path):
    with pytest.raises(InvalidInputError, match=expected_message):
        morrow.run(study_path, **options)


@pytest.mark.parametrize(
    ("peer_rows", "expected_message"),
    [
        pytest.param(ROWS[ROWS["symbol"].isin(SYMBOLS[:10])], "Only 10 peers", id="too-few-symbols"),
        pytest.param(PEER_ROWS[PEER_ROWS["date"] < "2024-05"], "run from .* to 2024-04-30", id="stale-bars"),
    ],
)
def test_insufficient_peer_bars_are_rejected(peer_rows, expected_message, study_path, tmp_path):
    peers_path = synthetic.write_csv(peer_rows, tmp_path / "peers.csv")
    with pytest.raises(InvalidInputError, match=expected_message):
        morrow.run(study_path, peers=peers_path)


def test_reproduce_evaluates_the_default_model_with_and_without_peers_on_the_same_rows(tmp_path):
    paper_path = tmp_path / "paper.toml"
    paper_path.write_text(
        f'title = "Peers"\nsymbol = "{STUDY_SYMBOL}"\ntarget = "open"\nsince = 2020-01-01\nuntil = 2025-01-01\n'
        'claim = { better = "a", worse = "a", on = ["mae"] }\n[recipes.a]\nmodel = "rnn"\nepochs = 1\nwindows = {}'
    )
    model_metrics = morrow.reproduce(str(paper_path), STUDY_ROWS, peers=PEER_ROWS)["scores"]
    row_counts = [(metrics["model"], metrics["rows"]) for metrics in model_metrics[-2:]]
    assert row_counts == [("default", 66), ("default with peers", 66)]
