"""The stored format of a model: `model.json` and `weights.safetensors`, without pickle.

The task is serialized by `TaskSpec.to_json`. Each estimator class defines the keys of its `facts` and `arrays`.
"""

import json
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from morrow.components.domain.bars import Json
from morrow.components.domain.errors import CorruptFileError, InvalidInputError
from morrow.components.domain.messages import Message
from morrow.components.domain.settings import Recipe
from morrow.components.features.exogenous import Transform
from morrow.components.features.task_spec import TaskSpec
from morrow.components.models.catalogue import get_estimator_class
from morrow.components.models.forecaster import Forecaster

if TYPE_CHECKING:  # `model` imports this module
    from morrow.components.models.model import Model

_FORMAT_VERSION = 1
_METADATA_FILE = "model.json"
_WEIGHTS_FILE = "weights.safetensors"
_LEGACY_HEAD_WEIGHTS = (1, 1, 0)


def _build_document(model: "Model") -> Json:
    estimator_documents = {
        name: {"recipe": estimator.recipe.model_dump(exclude_defaults=True), "facts": estimator.facts}
        for name, estimator in model.estimators.items()
    }
    return {
        "format": _FORMAT_VERSION,
        "name": model.name,
        "members": estimator_documents,
        "pricers": model.price_estimators,
        "rankers": model.rank_estimators,
        "framing": model.task_spec.to_json(),
        "inputs": model.feature_names,
        "trained_through": model.trained_through,
        "symbols": model.symbol_count,
        "published_horizons": model.published_horizons,
        "shares": model.blend_weights,
    }


def serialize_model(model: "Model", model_directory: Path) -> None:
    """Write both files. A tensor's key is `<estimator index>/<key in the estimator's arrays>`."""
    model_directory.mkdir(parents=True, exist_ok=True)
    (model_directory / _METADATA_FILE).write_text(json.dumps(_build_document(model), indent=1))
    tensors = {
        f"{index}/{key}": np.ascontiguousarray(array)
        for index, estimator in enumerate(model.estimators.values())
        for key, array in estimator.arrays.items()
    }
    (model_directory / _WEIGHTS_FILE).write_bytes(safetensors.numpy.save(tensors))


def _read_files(model_directory: Path) -> tuple[Json, dict[str, np.ndarray]]:
    path = model_directory / _METADATA_FILE
    try:
        document = json.loads(path.read_bytes())
        path = model_directory / _WEIGHTS_FILE
        return document, safetensors.numpy.load(path.read_bytes())
    except (FileNotFoundError, ValueError, SafetensorError):
        raise CorruptFileError(
            Message("{path} is missing or damaged. `morrow run` trains a new version.", path=path)
        ) from None


def _migrate_document(document: Json) -> None:
    """Add, in place, the keys that earlier versions did not store, with the values that reproduce their behavior."""
    document.setdefault("shares", {})
    task = document["framing"]
    task.setdefault("transforms", [Transform.LEVEL] * len(task["extras"]))
    task.setdefault("hold", 1)
    task.setdefault("trade_at", "close")
    task.setdefault("neutral", [])
    task.setdefault("peer_group", None)
    for estimator_document in document["members"].values():
        facts = estimator_document["facts"]
        epochs_by_network = facts.get("epochs")
        if isinstance(epochs_by_network, dict) and "rank" in epochs_by_network:
            facts.setdefault("heads", list(_LEGACY_HEAD_WEIGHTS))


def _build_estimators(document: Json, tensors: dict[str, np.ndarray], model_directory: Path) -> dict[str, Forecaster]:
    estimators = {}
    for index, (name, estimator_document) in enumerate(document["members"].items()):
        recipe = Recipe.parse(estimator_document["recipe"], str(model_directory))
        prefix = f"{index}/"
        arrays = {key.removeprefix(prefix): array for key, array in tensors.items() if key.startswith(prefix)}
        estimator_class = get_estimator_class(recipe)
        estimators[name] = estimator_class(recipe, estimator_document["facts"], arrays)
    return estimators


def deserialize_model(model_class: type["Model"], model_directory: Path) -> "Model":
    """Read both files. Raise `CorruptFileError` if one is unreadable, and `InvalidInputError` for another format."""
    document, tensors = _read_files(model_directory)
    if document["format"] != _FORMAT_VERSION:
        raise InvalidInputError(
            Message(
                "The model in {directory} has format {actual}, and this morrow reads {supported}. Upgrade morrow.",
                directory=model_directory,
                actual=document["format"],
                supported=_FORMAT_VERSION,
            )
        )
    _migrate_document(document)
    return model_class(
        name=document["name"],
        estimators=_build_estimators(document, tensors, model_directory),
        price_estimators=document["pricers"],
        rank_estimators=document["rankers"],
        task_spec=TaskSpec.from_json(document["framing"]),
        feature_names=document["inputs"],
        trained_through=document["trained_through"],
        symbol_count=document["symbols"],
        published_horizons=document["published_horizons"],
        blend_weights=document["shares"],
    )
