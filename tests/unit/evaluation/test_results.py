"""The JSON form of a model's metrics, which is stored with each model version."""

import math

from morrow.components.evaluation.results import ModelMetrics

PRICE_DOCUMENT = {
    "mse": 4.0,
    "rmse": 2.0,
    "mae": 1.5,
    "mape": 1.2,
    "mae_vs_naive": 0.99,
    "p_value": 0.01,
    "verdict": "beats-naive",
    "direction": 0.55,
    "coverage": 0.9,
    "pinball": 0.004,
    "rows": 500,
    "days": 250,
    "brier_skill": 0.02,
    "brier_p_value": 0.3,
}
RANKING_DOCUMENT = {
    "ic": 0.03,
    "rank_ic": 0.04,
    "tradable_ic": 0.025,
    "rank_p_value": 0.001,
    "rank_verdict": "beats-chance",
    "volatility_exposure": -0.2,
    "size_exposure": 0.1,
    "industry_exposure": 0.05,
}
DOCUMENT = {"model": "gru", "run_id": "abc", **PRICE_DOCUMENT, **RANKING_DOCUMENT}


def test_round_trip_keeps_keys_values_and_order():
    assert list(ModelMetrics.from_json(DOCUMENT).to_json().items()) == list(DOCUMENT.items())


def test_model_without_a_ranking_has_null_ranking_keys():
    document = DOCUMENT | dict.fromkeys(RANKING_DOCUMENT)
    metrics = ModelMetrics.from_json(document)
    assert metrics.skill is None
    assert metrics.to_json() == document


def test_metric_absent_from_an_old_document_is_nan_and_serializes_as_null():
    metrics = ModelMetrics.from_json({key: value for key, value in DOCUMENT.items() if key != "brier_skill"})
    assert math.isnan(metrics.errors.brier_skill)
    assert metrics.to_json()["brier_skill"] is None
