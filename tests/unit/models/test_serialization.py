"""The keys of model.json, and the migration of models that earlier versions saved."""

import json
from pathlib import Path

import pytest

from morrow.components.domain.errors import CorruptFileError, InvalidInputError
from morrow.components.domain.settings import Recipe
from morrow.components.features.exogenous import Transform
from morrow.components.features.task_spec import TaskSpec
from morrow.components.models.model import Model
from morrow.components.models.recurrent import Recurrent

TASK_SPEC = TaskSpec(
    exogenous_columns=("pe",),
    transforms=(Transform.DIFFERENCE,),
    holding_period=5,
    trade_at="open",
    peer_group="csi300",
)


@pytest.fixture
def metadata_path(tmp_path: Path) -> Path:
    estimator = Recurrent(Recipe(model="gru"), {"epochs": {"price": 1, "rank": 1}, "heads": [0.5, 0.5]})
    model = Model("gru", {"gru": estimator}, ["gru"], ["gru"], TASK_SPEC, ["return"], "2024-06-28", 3, [1], {"gru": 1})
    model.save(tmp_path)
    return tmp_path / "model.json"


def test_saved_document_has_the_stored_keys(metadata_path):
    assert json.loads(metadata_path.read_text()) == {
        "format": 1,
        "name": "gru",
        "members": {
            "gru": {"recipe": {"model": "gru"}, "facts": {"epochs": {"price": 1, "rank": 1}, "heads": [0.5, 0.5]}}
        },
        "pricers": ["gru"],
        "rankers": ["gru"],
        "framing": {
            "target": "close",
            "horizons": [1],
            "extras": ["pe"],
            "peers": False,
            "transforms": ["difference"],
            "hold": 5,
            "trade_at": "open",
            "neutral": None,
            "peer_group": "csi300",
        },
        "inputs": ["return"],
        "trained_through": "2024-06-28",
        "symbols": 3,
        "published_horizons": [1],
        "shares": {"gru": 1},
    }


def test_missing_keys_get_the_defaults_of_earlier_versions(metadata_path):
    document = json.loads(metadata_path.read_text())
    document["framing"] = {"target": "close", "horizons": [1], "extras": ["pe"], "peers": False}
    del document["shares"]
    del document["members"]["gru"]["facts"]["heads"]
    metadata_path.write_text(json.dumps(document))
    model = Model.load(metadata_path.parent)
    assert model.task_spec == TaskSpec(exogenous_columns=("pe",), transforms=(Transform.LEVEL,), neutral_styles=())
    assert model.blend_weights == {}
    assert model.estimators["gru"].facts["heads"] == [1, 1, 0]


def test_newer_format_is_rejected(metadata_path):
    metadata_path.write_text(json.dumps({"format": 2}))
    with pytest.raises(InvalidInputError, match="has format 2"):
        Model.load(metadata_path.parent)


@pytest.mark.parametrize("file_name", ["model.json", "weights.safetensors"])
def test_corrupt_file_is_named_in_the_error(metadata_path, file_name):
    metadata_path.with_name(file_name).write_text("{")
    with pytest.raises(CorruptFileError, match=file_name):
        Model.load(metadata_path.parent)
