"""A custom module runs only with the user's approval, and edits to the files that it imports are detected."""

import json
import re
import shutil
import sys
from pathlib import Path

import mlflow
import pytest

import morrow
from morrow.components.domain.errors import CorruptFileError, InvalidInputError
from morrow.components.domain.imported_files import find_imported_files
from morrow.components.storage.workspace import Workspace
from morrow.components.tracking.registry_state import load_registry_state
from tests.support import synthetic
from tests.support.commands import run_cli

ROWS = synthetic.generate_rows(1, 300)
MODULE_SOURCE = """\
import os
from pathlib import Path

from torch import nn

import custom_activation


class Linear(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.layer = nn.Linear(inputs, outputs)
        Path(os.environ["EXECUTION_MARKER"]).write_text(f"{inputs} {custom_activation.GAIN}")

    def forward(self, x):
        return self.layer(x) * custom_activation.GAIN
"""
SETTINGS = '[defaults]\nmodels = ["custom"]\n[recipes.custom]\nmodule = "nets.py:Linear"\nepochs = 1\n'


def configure_environment(monkeypatch, directory, prefect_url):
    """Return the path of the marker file that the module's constructor writes."""
    (directory / "library").mkdir()
    (directory / "library/custom_activation.py").write_text("GAIN = 1\n")
    monkeypatch.syspath_prepend(directory / "library")
    monkeypatch.setenv("PYTHONPATH", str(directory / "library"), prepend=":")
    monkeypatch.setenv("XDG_STATE_HOME", str(directory / "state"))
    monkeypatch.setenv("EXECUTION_MARKER", str(directory / "executed"))
    monkeypatch.setenv("PREFECT_API_URL", prefect_url)
    monkeypatch.setenv("MORROW_NOW", "2024-06-28T19:00")
    return directory / "executed"


@pytest.fixture(scope="module")
def trained_workspace(empty_workspace, tmp_path_factory, prefect_url):
    """A workspace trained by another user. Each test has a separate state directory, without approvals."""
    directory = tmp_path_factory.mktemp("author")
    workspace = shutil.copytree(empty_workspace, directory / "workspace")
    (workspace / "nets.py").write_text(MODULE_SOURCE)
    (workspace / "morrow.toml").write_text(SETTINGS)
    with pytest.MonkeyPatch.context() as monkeypatch:
        configure_environment(monkeypatch, directory, prefect_url)
        morrow.run(synthetic.write_csv(ROWS, workspace / "one.csv"), workspace=workspace)
    return workspace


@pytest.fixture
def marker_path(tmp_path, monkeypatch, prefect_url):
    return configure_environment(monkeypatch, tmp_path, prefect_url)


@pytest.fixture
def copied_workspace(trained_workspace, marker_path, tmp_path, monkeypatch):
    workspace = shutil.copytree(trained_workspace, tmp_path / "copy")
    monkeypatch.setenv("MORROW_WORKSPACE", str(workspace))
    return workspace


def test_copied_workspace_executes_no_source(copied_workspace, marker_path, tmp_path):
    positions_path = tmp_path / "positions.csv"
    positions_path.write_text("symbol,shares\n600000,500")
    commands = [
        morrow.forecast,
        lambda: morrow.orders(positions_path, cash=1000),
        morrow.run,
        lambda: morrow.promote(1),
        lambda: morrow.backtest(ROWS, valid_from="2024-02-01", test_from="2024-05-06"),
    ]
    for command in commands:
        with pytest.raises(InvalidInputError, match="not supplied or approved"):
            command()
    assert not marker_path.exists()


def test_reviewed_source_runs_after_approval(copied_workspace):
    with pytest.raises(InvalidInputError) as error_info:
        morrow.forecast()
    match = re.search(r"Review (.+), then run `morrow approve (\w+)`", str(error_info.value))
    assert Path(match[1]).read_text().startswith(MODULE_SOURCE)
    assert run_cli("approve", match[2], workspace=copied_workspace).stdout == "Approved source files: 1.\n"
    assert morrow.forecast()["champion"]["model"] == "custom"


@pytest.mark.parametrize("digest", ["0" * 32, "nets.py", ""])
def test_unknown_digest_is_rejected(marker_path, digest):
    with pytest.raises(InvalidInputError, match="awaits approval"):
        morrow.approve(digest)


def test_changed_stored_source_needs_new_approval(copied_workspace):
    morrow.approve(trust_workspace=True)
    assert morrow.forecast()["champion"]["model"] == "custom"
    for path in copied_workspace.glob("artifacts/**/model.json"):
        path.write_text(path.read_text().replace("import os", "import os, sys"))
    with pytest.raises(InvalidInputError, match="not supplied or approved"):
        morrow.forecast()


def test_released_workspace_is_trusted_only_at_its_original_path(trained_workspace, copied_workspace, tmp_path):
    (copied_workspace / "trust-token").unlink()
    with pytest.raises(InvalidInputError, match="not supplied or approved"):
        morrow.forecast()
    (trained_workspace / "trust-token").unlink()
    assert morrow.forecast(workspace=trained_workspace)["champion"]["model"] == "custom"


def test_workspace_without_identity_is_not_trusted_after_it_gets_one(copied_workspace):
    (copied_workspace / "trust-token").unlink()
    (copied_workspace / "workspace.json").write_text(json.dumps({"format": 1}))
    morrow.study_list()
    assert Workspace(copied_workspace).identity
    with pytest.raises(InvalidInputError, match="not supplied or approved"):
        morrow.forecast()


def test_pyfunc_loading_needs_no_approval(copied_workspace):
    location = load_registry_state(Workspace(copied_workspace), "one").champion.location
    assert len(mlflow.pyfunc.load_model(location).predict(ROWS)) == 1


def test_editing_imported_file_retrains_with_new_code(copied_workspace, marker_path, tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, "custom_activation", raising=False)
    morrow.approve(trust_workspace=True)
    old_recipe = morrow.forecast()["champion"]["recipe"]
    (tmp_path / "library/custom_activation.py").write_text("GAIN = 0.25\n")
    with pytest.raises(CorruptFileError, match=r"custom_activation\.py, which was edited"):
        morrow.forecast()
    assert morrow.run()["champion"]["recipe"] != old_recipe
    assert marker_path.read_text().endswith(" 0.25")


def test_imports_are_resolved_transitively_without_execution(tmp_path):
    (tmp_path / "layers").mkdir()
    (tmp_path / "layers/__init__.py").write_text("raise RuntimeError")
    (tmp_path / "layers/attention.py").write_text("from . import masks\nimport numpy, json")
    (tmp_path / "layers/masks.py").write_text("from .attention import *")
    (tmp_path / "layers/unused.py").write_text("")
    source = f"import sys, torch\nsys.path.insert(0, {str(tmp_path)!r})\nfrom layers.attention import Block"
    module_names = [file.module_name for file in find_imported_files(source)]
    assert module_names == ["layers", "layers.attention", "layers.masks"]


def write_paper(directory, recipe_settings, recipe_name="custom"):
    (directory / "nets.py").write_text(MODULE_SOURCE)
    path = directory / "paper.toml"
    path.write_text(
        'title = "PetroChina"\nsymbol = "601857"\ntarget = "close"\nsince = 2020-01-01\nuntil = 2025-01-01\n'
        f'claim = {{ better = "{recipe_name}", worse = "{recipe_name}", on = ["mae"] }}\n'
        f"[recipes.{recipe_name}]\nepochs = 1\n{recipe_settings}"
    )
    return str(path)


def test_reproduce_trains_module_and_labels_data_with_its_symbol(workspace, marker_path, tmp_path):
    recipe_settings = 'module = "nets.py:Linear"\nwindows = { length = 5, columns = ["open", "high", "close"] }'
    result = morrow.reproduce(
        write_paper(tmp_path, recipe_settings), synthetic.generate_rows(1, 400), workspace=workspace
    )
    page = Path(result["report"]).read_text()
    assert marker_path.read_text().startswith("3 ")
    assert result["symbol"] == "600000.SH"
    assert "not comparable with the paper's" in result["summary"]
    assert "The close of 600000.SH" in page
    assert "of 601857" not in page


@pytest.mark.parametrize(
    ("recipe_name", "recipe_settings", "expected_message"),
    [
        ("custom", 'model = "lstm"\nmodule = "nets.py:Linear"\nwindows = {}', "both `model` and `module`"),
        ("custom", 'module = "missing.py:Linear"', "missing.py:Linear cannot be read"),
        ("custom", 'model = "ridge"', "ridge is no network"),
        ("default", 'model = "lstm"', "reserved"),
    ],
)
def test_reproduce_rejects_invalid_recipe(recipe_name, recipe_settings, expected_message, tmp_path):
    with pytest.raises(InvalidInputError, match=expected_message):
        morrow.reproduce(write_paper(tmp_path, recipe_settings, recipe_name), ROWS, workspace=tmp_path / "workspace")
