"""The unit that is compared, saved and served: the estimators that predict the price and those that rank."""

from dataclasses import dataclass, field
from pathlib import Path

from morrow.components.features.task_spec import TaskSpec
from morrow.components.models.forecaster import Forecaster
from morrow.components.models.serialization import deserialize_model, serialize_model

ENSEMBLE = "ensemble"
TUNED_PREFIX = "tuned-"


@dataclass(frozen=True)
class Model:
    """One or more fitted estimators, with the task and the features that they were trained on.

    Attributes:
        price_estimators, rank_estimators: Keys of `estimators`. The outputs of each list are averaged.
        trained_through: The last training date, in ISO format.
        symbol_count: The median number of peers per date at the end of the training range.
        blend_weights: Weights of the rank estimators' daily z-scores. If empty, raw scores are averaged equally.
    """

    name: str
    estimators: dict[str, Forecaster]
    price_estimators: list[str]
    rank_estimators: list[str]
    task_spec: TaskSpec
    feature_names: list[str]
    trained_through: str
    symbol_count: int
    published_horizons: list[int]
    blend_weights: dict[str, float] = field(default_factory=dict)

    @property
    def recipe(self) -> str:
        """The identity of the price estimators' recipes, which promotion compares. A refit does not change it."""
        return "+".join(sorted(self.estimators[name].recipe.identity for name in self.price_estimators))

    @property
    def is_recurrent(self) -> bool:
        """Whether all price estimators are networks."""
        return all(self.estimators[name].recipe.is_network for name in self.price_estimators)

    @property
    def is_servable(self) -> bool:
        """Whether the model may be registered."""
        return all(estimator.is_servable for estimator in self.estimators.values())

    def save(self, model_directory: Path) -> None:
        """Write `model.json` and `weights.safetensors`, creating the directory if necessary."""
        serialize_model(self, model_directory)

    @classmethod
    def load(cls, model_directory: Path) -> "Model":
        """Read a model written by `save`, including one from an earlier version of morrow."""
        return deserialize_model(cls, model_directory)
