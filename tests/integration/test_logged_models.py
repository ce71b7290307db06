"""The runs and models that a daily run stores in MLflow."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from importlib.metadata import distribution, version
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
from packaging.requirements import Requirement

import morrow
from morrow.components.storage.workspace import Workspace
from morrow.components.tracking.database import open_client
from tests.support import synthetic

NUMERIC_COLUMNS = ["price", "q05", "q95", "score"]
MAX_ARTIFACT_BYTES = 1.5 * 2**20
PREDICTION_SCRIPT = (
    "import importlib.util, sys, mlflow, pandas; assert not importlib.util.find_spec('morrow'); "
    "mlflow.pyfunc.load_model(sys.argv[1]).predict(pandas.read_csv('bars.csv')).to_csv('forecasts.csv')"
)


def test_daily_run_logs_lineage_models_and_reasons_within_the_size_limit(workspace, tmp_path, shared_prefect):
    bars_path = synthetic.write_csv(synthetic.generate_rows(1, 4000), tmp_path / "one.csv")
    first_result = morrow.run(bars_path, until="2024-06-27", workspace=workspace)
    artifact_bytes = sum(path.stat().st_size for path in workspace.glob("artifacts/**/*") if path.is_file())
    second_result = morrow.run(models="gru,rnn,lstm", workspace=workspace)
    client = open_client(Workspace(workspace))

    run = client.get_run(next(row["run_id"] for row in first_result["scores"] if row["model"] == "gru"))
    (dataset_input,) = run.inputs.dataset_inputs
    profile = json.loads(dataset_input.dataset.profile)
    assert dataset_input.dataset.digest == run.data.params["data_fingerprint"]
    assert "one.csv" in dataset_input.dataset.source
    assert profile["symbols"] == ["600000.SH"]
    assert profile["last"] == "2024-06-27"
    assert run.data.tags["morrow.version"] == version("morrow")
    duration_seconds = (run.info.end_time - run.info.start_time) / 1000
    assert duration_seconds == pytest.approx(run.data.metrics["training_seconds"], abs=0.01)

    # The champion's run also has its refit, and MLflow lists a run's models in no fixed order.
    logged_models = [client.get_logged_model(output.model_id) for output in run.outputs.model_outputs]
    logged_model = next(model for model in logged_models if model.name == "gru")
    loaded_model = mlflow.pyfunc.load_model(logged_model.artifact_location)
    assert loaded_model.metadata.get_input_schema().required_input_names() == ["date", "close"]
    assert loaded_model.predict(loaded_model.input_example)["as_of"].tolist() == ["2024-06-27"]
    assert "rmse" in {metric.key for metric in logged_model.metrics}

    tags = client.get_model_version("one", second_result["champion"]["version"]).tags
    assert "refitted" in tags["champion_because"]
    assert "Since version 1" in tags["first_champion_because"]
    assert artifact_bytes < MAX_ARTIFACT_BYTES


def copy_registered_model(client, model_version, output_directory):
    uri = client.get_model_version_download_uri(model_version.name, model_version.version)
    return shutil.copytree(uri.removeprefix("file://"), output_directory / f"model{model_version.version}")


def find_required_distributions(requirements):
    """Return the installed distributions of `requirements` and of their transitive dependencies."""
    distributions = {}
    visited_keys = set()
    pending_requirements = list(requirements)
    while pending_requirements:
        requirement = pending_requirements.pop()
        installed = distribution(requirement.name)
        distributions[installed.name] = installed
        for extra in "", *requirement.extras:
            if (installed.name, extra) in visited_keys:
                continue
            visited_keys.add((installed.name, extra))
            for dependency in map(Requirement, installed.requires or []):
                if not dependency.marker or dependency.marker.evaluate({"extra": extra}):
                    pending_requirements.append(dependency)
    return list(distributions.values())


def link_requirements(requirements_path, venv_directory):
    """Provide the requirements without a download, as symbolic links to this environment's packages."""
    requirements = [Requirement(line) for line in requirements_path.read_text().splitlines()]
    for requirement in requirements:
        assert version(requirement.name) in requirement.specifier
    site_directory = Path(sysconfig.get_path("purelib", "venv", {"base": str(venv_directory)}))
    for installed in find_required_distributions(requirements):
        for name in {path.parts[0] for path in installed.files} - {"..", "__pycache__"}:
            if not (site_directory / name).is_symlink():
                (site_directory / name).symlink_to(installed.locate_file(name))


def run_in_venv(venv_directory, *arguments):
    """Run the Python of `venv_directory` in its parent directory, without PYTHONPATH."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    command = [venv_directory / "bin" / "python", *arguments]
    subprocess.run(command, check=True, cwd=venv_directory.parent, env=environment, stderr=sys.stdout)


def assert_model_reproduces_forecasts(model_directory, venv_directory, expected_forecasts):
    """Predict from the bars.csv beside `venv_directory`, and check that the model has no pickle file."""
    run_in_venv(venv_directory, "-c", PREDICTION_SCRIPT, model_directory)
    actual = pd.read_csv(venv_directory.parent / "forecasts.csv")
    expected = pd.DataFrame(expected_forecasts)
    np.testing.assert_allclose(actual[NUMERIC_COLUMNS], expected[NUMERIC_COLUMNS].astype(float), rtol=1e-9)
    assert not [path for path in model_directory.rglob("*") if path.suffix in (".pkl", ".pt", ".pickle")]


def test_registered_model_predicts_with_only_its_requirements(workspace, tmp_path, shared_prefect):
    bars_path = synthetic.write_csv(synthetic.generate_rows(1, 400, ar1_coefficient=-0.3), tmp_path / "one.csv")
    result = morrow.run(bars_path, models="gru", workspace=workspace)
    client = open_client(Workspace(workspace))
    champion = client.get_model_version_by_alias("one", "champion")
    assert champion.tags["model"] == "gru"
    model_directory = copy_registered_model(client, champion, tmp_path)
    morrow.check(bars_path, with_bars=True, workspace=workspace)["bars"].to_csv(tmp_path / "bars.csv", index=False)

    venv_directory = tmp_path / "venv"
    venv.create(venv_directory, symlinks=True)
    link_requirements(model_directory / "requirements.txt", venv_directory)
    assert_model_reproduces_forecasts(model_directory, venv_directory, result["forecasts"])


@pytest.mark.long
def test_registered_panel_models_predict_with_requirements_installed_by_pip(workspace, tmp_path, shared_prefect):
    bars = synthetic.generate_rows(22, 320)
    bars_path = synthetic.write_csv(bars.assign(pe=bars["close"] * 0.4), tmp_path / "panel.csv")
    (workspace / "morrow.toml").write_text("[recipes.gru]\nepochs = 2")
    morrow.run(bars_path, models="gru,lightgbm", extras="pe", workspace=workspace)
    client = open_client(Workspace(workspace))
    model_versions = client.search_model_versions()
    assert {"gru", "lightgbm"} & {model_version.tags["model"] for model_version in model_versions}
    morrow.check(bars_path, with_bars=True, workspace=workspace)["bars"].to_csv(tmp_path / "bars.csv", index=False)

    venv_directory = tmp_path / "venv"
    venv.create(venv_directory, with_pip=True, symlinks=True)
    for model_version in model_versions:
        model_directory = copy_registered_model(client, model_version, tmp_path)
        requirements_path = model_directory / "requirements.txt"
        run_in_venv(venv_directory, "-m", "pip", "install", "--quiet", "--no-compile", "-r", requirements_path)
        morrow.promote(int(model_version.version), workspace=workspace)
        expected_forecasts = morrow.forecast(workspace=workspace)["forecasts"]
        assert_model_reproduces_forecasts(model_directory, venv_directory, expected_forecasts)
    shutil.rmtree(venv_directory)
