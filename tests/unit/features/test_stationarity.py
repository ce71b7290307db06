"""Unit-root tests, and the transforms that they select."""

import numpy as np

from morrow.components.features.dataset import Dataset, frame
from morrow.components.features.panel import Panel
from morrow.components.features.spans import split
from morrow.components.features.stationarity import run_stationarity_tests
from tests.support import synthetic


def test_adf_rejects_a_unit_root_for_returns_but_not_for_prices():
    panel = Panel(synthetic.to_bars_table(synthetic.generate_rows(22, 320).drop(range(100, 130)).drop(range(320, 400))))
    results = run_stationarity_tests(panel, "close", split(panel).train)
    assert np.median([result.adf_before for result in results]) > 0.05
    assert max(result.adf_after for result in results) < 0.05


def test_exogenous_transforms_are_selected_on_the_training_range():
    noise = np.random.default_rng(0).normal(size=900)
    columns = {
        "stationary": noise,
        "walk": 50 * np.exp(0.02 * noise.cumsum()),
        "trending": noise + np.linspace(0, 1.5, 900),
        "indicator": (np.arange(900) > 300).astype(float),
        "walk_after_training": np.where(np.arange(900) < 600, noise, noise.cumsum()),
    }
    panel = Panel(synthetic.to_bars_table(synthetic.generate_rows(1, 900).assign(**columns), list(columns)))
    task_spec = frame(panel, split(panel).train, "close", [1], list(columns))
    assert task_spec.transforms == ("level", "difference", "deviation", "level", "level")
    dataset = Dataset(panel, task_spec)
    np.testing.assert_allclose(
        dataset.features[1:, dataset.feature_names.index("extra_walk_difference")], 0.02 * noise[1:], atol=1e-3
    )
