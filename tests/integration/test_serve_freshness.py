"""A running `morrow serve` follows the registry and the study's input files."""

import json
import shutil
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

import morrow
from morrow.components.storage.workspace import Workspace
from morrow.components.tracking.database import open_client
from tests.support import synthetic
from tests.support.commands import MORROW_COMMAND, find_free_port, send_http_request, start_process, wait_until

BARS = synthetic.generate_rows(3, 300)
SYMBOLS = BARS["symbol"].unique().tolist()


class ServedStudy(NamedTuple):
    url: str
    workspace: Path
    members_path: Path
    factors_path: Path


def write_members(path, symbols):
    synthetic.write_csv(pd.DataFrame({"symbol": symbols, "start": "2020-01-01", "end": "2030-01-01"}), path)


def write_factors(path, seed):
    synthetic.write_csv(
        BARS[["symbol", "date"]].assign(signal=np.random.default_rng(seed).normal(size=len(BARS))), path
    )


@pytest.fixture(scope="module")
def served_study(empty_workspace, prefect_url, tmp_path_factory):
    directory = tmp_path_factory.mktemp("served")
    port = find_free_port()
    workspace = shutil.copytree(empty_workspace, directory / "workspace")
    study = ServedStudy(f"http://127.0.0.1:{port}", workspace, directory / "members.csv", directory / "factors.csv")
    write_members(study.members_path, SYMBOLS)
    write_factors(study.factors_path, seed=0)
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("PREFECT_API_URL", prefect_url)
        morrow.run(
            synthetic.write_csv(BARS, directory / "three.csv"),
            study="three",
            models="naive,ridge",
            members=study.members_path,
            factors=study.factors_path,
            workspace=workspace,
        )
    log_path = directory / "log"
    with start_process([*MORROW_COMMAND, "serve", "--port", port, "--workspace", workspace], log_path):
        wait_until(lambda: send_http_request(f"{study.url}/ping")[0] == 200, log=log_path)
        yield study


def post_bars(study):
    status, body = send_http_request(f"{study.url}/invocations", {"dataframe_records": BARS.to_dict("records")})
    assert status == 200, body
    return pd.DataFrame(json.loads(body)["predictions"])


def get_forecasts(study):
    status, body = send_http_request(f"{study.url}/forecasts")
    assert status == 200, body
    return pd.DataFrame(json.loads(body)["forecasts"])


def test_all_routes_show_the_same_champion_after_an_alias_change(served_study):
    client = open_client(Workspace(served_study.workspace))
    assert set(get_forecasts(served_study)["model_version"]) == {1}
    client.set_registered_model_alias("three", "champion", 2)
    assert ", version 2, trained through" in send_http_request(served_study.url)[1]
    assert set(get_forecasts(served_study)["model_version"]) == {2}
    assert set(post_bars(served_study)["model_version"]) == {2}

    client.delete_registered_model_alias("three", "champion")
    assert send_http_request(served_study.url)[0] == 503
    assert send_http_request(f"{served_study.url}/forecasts")[0] == 503
    client.set_registered_model_alias("three", "champion", 1)
    assert set(get_forecasts(served_study)["model_version"]) == {1}
    assert ", version 1, trained through" in send_http_request(served_study.url)[1]


def test_edited_members_take_effect_without_a_restart(served_study):
    assert post_bars(served_study)["symbol"].tolist() == SYMBOLS
    assert get_forecasts(served_study)["symbol"].tolist() == SYMBOLS
    write_members(served_study.members_path, SYMBOLS[:2])
    assert post_bars(served_study)["symbol"].tolist() == SYMBOLS[:2]
    assert get_forecasts(served_study)["symbol"].tolist() == SYMBOLS[:2]


def test_edited_factors_take_effect_without_a_restart(served_study):
    client = open_client(Workspace(served_study.workspace))
    (ridge_version,) = client.search_model_versions("tags.model = 'ridge'")
    morrow.promote(int(ridge_version.version), workspace=served_study.workspace)
    old_scores = post_bars(served_study)["score"]
    get_forecasts(served_study)
    write_factors(served_study.factors_path, seed=1)
    expected_scores = pd.DataFrame(morrow.forecast(workspace=served_study.workspace)["forecasts"])["score"]
    assert not np.allclose(old_scores, expected_scores)
    np.testing.assert_allclose(post_bars(served_study)["score"], expected_scores, rtol=1e-5)
    np.testing.assert_allclose(get_forecasts(served_study)["score"], expected_scores)


def test_records_with_distinct_keys_are_rejected(served_study):
    records = [{f"key{index}": 1} for index in range(7000)]
    status, body = send_http_request(f"{served_study.url}/invocations", {"dataframe_records": records})
    assert status == 400
    assert "7,000 columns or distinct keys, and the limit is 1,000" in body


def test_bars_with_all_distinct_symbols_and_dates_are_rejected(served_study):
    dates = pd.bdate_range(end="2024-06-28", periods=3000).strftime("%Y-%m-%d")
    records = [{"symbol": f"S{index}", "date": date, "close": 1} for index, date in enumerate(dates)]
    status, body = send_http_request(f"{served_study.url}/invocations", {"dataframe_records": records})
    assert status == 400
    assert "spread over 3,000 symbols and 3,000 dates" in body
