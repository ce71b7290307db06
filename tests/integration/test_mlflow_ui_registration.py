"""Versions and aliases that are created in MLflow's UI, with the REST requests that its pages send."""

import json
import shutil
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import pytest

import morrow
from morrow.components.domain.errors import MorrowError
from morrow.components.storage.workspace import Workspace
from morrow.components.tracking import database, internals
from morrow.servers.launch import ServerProcess
from tests.support import synthetic
from tests.support.commands import send_http_request
from tests.support.consistency import assert_outputs_consistent

STUDY = "panel"
BARS = synthetic.generate_rows(24, 300, ar1_coefficient=-0.3)


class TrainedStudy(NamedTuple):
    directory: Path
    result: dict


@pytest.fixture(scope="module")
def trained_study(empty_workspace, prefect_url, tmp_path_factory):
    directory = shutil.copytree(empty_workspace, tmp_path_factory.mktemp("trained") / "workspace")
    bars_path = synthetic.write_csv(BARS, directory.parent / f"{STUDY}.csv")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PREFECT_API_URL", prefect_url)
        result = morrow.run(bars_path, models="naive,ridge", until="2024-06-27", workspace=directory)
    return TrainedStudy(directory, result)


@pytest.fixture
def client(trained_study, tmp_path, monkeypatch, shared_prefect):
    """An MLflow client for a copy of the trained workspace, which is also the commands' default workspace."""
    directory = shutil.copytree(trained_study.directory, tmp_path / "workspace")
    monkeypatch.setenv("MORROW_WORKSPACE", str(directory))
    return database.open_client(Workspace(directory))


def create_untagged_version(client, source, run_id=None, study=STUDY):
    with pytest.MonkeyPatch.context() as patch:  # MLflow resolves `source` through the default tracking URI
        patch.setenv("MLFLOW_TRACKING_URI", client.tracking_uri)
        return int(client.create_model_version(study, source, run_id).version)


def find_candidate(client, name, study=STUDY):
    experiment_id = client.get_experiment_by_name(study).experiment_id
    return next(model for model in client.search_logged_models([experiment_id]) if model.name == name)


def register_candidate(client, name):
    candidate = find_candidate(client, name)
    return create_untagged_version(client, f"models:/{candidate.model_id}", candidate.source_run_id)


def test_candidate_registered_in_the_ui_becomes_the_champion(client, trained_study):
    workspace = Workspace()
    candidate = find_candidate(client, "ridge")
    environment = internals.build_server_environment(client.tracking_uri, database.get_artifact_root(workspace))
    with ServerProcess("mlflow", 0, lambda _: environment) as server:
        api_url = f"{server.wait_until_ready()}/ajax-api/2.0/mlflow"
        request = {
            "name": STUDY,
            "source": f"models:/{candidate.model_id}",
            "run_id": candidate.source_run_id,
            "tags": [],
            "model_id": candidate.model_id,
        }
        _, response = send_http_request(f"{api_url}/model-versions/create", request)
        number = json.loads(response)["model_version"]["version"]
        send_http_request(f"{api_url}/registered-models/alias", {"name": STUDY, "alias": "champion", "version": number})

    status = morrow.status()
    assert status["champion"]["version"] == int(number)
    assert status["champion"]["model"] == "ridge"
    assert status["champion"]["trained_through"] < "2024-06-27"
    assert status["pinned"] == "the alias was moved in MLflow"
    assert status["previous"]["version"] == 1

    forecast = assert_outputs_consistent(workspace.root, STUDY)
    assert forecast["summary"] == trained_study.result["summary"]
    assert forecast["ranking"] == trained_study.result["ranking"]
    assert "Against naive" in (workspace.root / "reports" / f"{STUDY}.html").read_text("utf-8")

    result = morrow.run()
    assert result["as_of"] == "2024-06-28"
    assert result["champion"]["version"] == int(number)
    assert sorted(result["scores"], key=str) == sorted(trained_study.result["scores"], key=str)
    assert morrow.rollback()["champion"]["version"] == 1


def test_run_accepts_untagged_champion_and_challenger_before_any_other_command(client):
    number = register_candidate(client, "naive")
    client.set_registered_model_alias(STUDY, "champion", number)
    client.set_registered_model_alias(STUDY, "challenger", register_candidate(client, "ridge"))
    result = morrow.run()
    assert result["champion"]["version"] == number
    assert result["ranking"] is None
    assert pd.DataFrame(result["forecasts"])["change"].abs().max() < 1e-9


@pytest.mark.parametrize("source_kind", ["logged_model", "run", "version"])
def test_promote_accepts_a_version_without_tags(client, trained_study, source_kind):
    candidate = find_candidate(client, "ridge")
    sources = {
        "logged_model": f"models:/{candidate.model_id}",
        "run": f"runs:/{candidate.source_run_id}/ridge",
        "version": f"models:/{STUDY}/1",
    }
    number = create_untagged_version(client, sources[source_kind], candidate.source_run_id)
    assert morrow.promote(number)["champion"]["version"] == number
    assert morrow.forecast()["ranking"] == trained_study.result["ranking"]


def test_candidate_trained_on_peers_keeps_its_peer_metrics(client, tmp_path):
    peers_path = synthetic.write_csv(BARS, tmp_path / "peers.csv")
    study_path = synthetic.write_csv(
        synthetic.generate_rows(1, 300, seed=5).assign(symbol="600519.SH"), tmp_path / "own.csv"
    )
    expected = morrow.run(study_path, study="own", peers=peers_path, models="ridge")
    candidate = find_candidate(client, "ridge", "own")
    number = create_untagged_version(client, f"models:/{candidate.model_id}", study="own")
    client.set_registered_model_alias("own", "champion", number)
    forecast = morrow.forecast("own")
    assert forecast["champion"]["version"] == number
    assert forecast["peers"] == expected["peers"]
    assert forecast["ranking"] == expected["ranking"]


def test_alias_on_a_foreign_model_is_reverted(client, tmp_path, caplog):
    number = create_untagged_version(client, (tmp_path / "sklearn-model").as_uri())
    client.set_registered_model_alias(STUDY, "champion", number)
    status = morrow.status()
    assert status["champion"]["version"] == 1
    assert status["pinned"] is None
    assert f"Version {number} has no readable morrow model" in caplog.text
    assert int(client.get_model_version_by_alias(STUDY, "champion").version) == 1
    with pytest.raises(MorrowError, match="no readable morrow model"):
        morrow.promote(number)


@pytest.mark.parametrize("number", [1, 2])
def test_alias_that_is_removed_and_set_again_is_published(client, number):
    client.delete_registered_model_alias(STUDY, "champion")
    with pytest.raises(MorrowError, match="has no champion"):
        morrow.status()
    client.set_registered_model_alias(STUDY, "champion", number)
    status = morrow.status()
    assert status["pinned"] == "the alias was moved in MLflow"
    assert status["moves"][-1]["version"] == number
    assert (status["previous"] or {}).get("version") == (1 if number == 2 else None)
    assert assert_outputs_consistent(Workspace().root, STUDY)["champion"]["version"] == number
