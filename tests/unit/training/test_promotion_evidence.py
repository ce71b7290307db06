"""The selection of the first champion, and the sanity check of a refit."""

from dataclasses import replace

import numpy as np
import pytest

from morrow.components.domain.settings import Recipe
from morrow.components.evaluation.model_selection import ModelSelector, wrap_estimator
from morrow.components.models.catalogue import MODELS
from morrow.components.models.forecaster import Setup
from morrow.components.models.model import Model
from morrow.components.training.promotion_evidence import check_model_sanity
from tests.support import synthetic

EPOCHS_BY_MODEL = {"gru": None, "rnn": 1, "ridge": None, "naive": None}  # the rnn is deliberately undertrained


class FittedModels:
    """One model of each type, trained on a strongly autocorrelated series."""

    def __init__(self) -> None:
        self.dataset, self.data_split = synthetic.build_dataset(synthetic.generate_rows(1, 1200, ar1_coefficient=-0.6))
        self.models: dict[str, Model] = {}
        for name, epochs in EPOCHS_BY_MODEL.items():
            estimator = MODELS[name].fit(Recipe(model=name, epochs=epochs), self.dataset, self.data_split, Setup(2))
            self.models[name] = wrap_estimator(name, estimator, self.dataset, self.data_split.train, [1])

    def build_selector(self, *names: str) -> ModelSelector:
        return ModelSelector.from_dataset(
            {name: self.models[name] for name in names}, self.dataset, self.data_split.valid
        )


@pytest.fixture(scope="module")
def fitted_models():
    return FittedModels()


@pytest.mark.parametrize(
    ("names", "expected_champion"), [(("gru", "rnn", "naive"), "gru"), (("rnn", "ridge", "naive"), "ridge")]
)
def test_first_champion_is_a_network_unless_a_baseline_is_significantly_better(
    fitted_models: FittedModels, names, expected_champion
):
    champion, _ = fitted_models.build_selector(*names).select_price_model()
    assert champion == expected_champion


def test_trained_model_passes_the_sanity_check(fitted_models: FittedModels):
    selector = fitted_models.build_selector("gru", "naive")
    assert check_model_sanity(selector.models["gru"], selector, fitted_models.dataset) is None


@pytest.mark.parametrize(("width_factor", "expected_reason"), [(np.nan, "not finite"), (50, "times as wide")])
def test_corrupt_interval_fails_the_sanity_check(fitted_models: FittedModels, width_factor, expected_reason):
    selector = fitted_models.build_selector("gru", "naive")
    model = selector.models["gru"]
    estimator = model.estimators["gru"]
    estimator = replace(estimator, arrays=estimator.arrays | {"band": estimator.arrays["band"] * width_factor})
    assert expected_reason in check_model_sanity(
        replace(model, estimators={"gru": estimator}), selector, fitted_models.dataset
    )
