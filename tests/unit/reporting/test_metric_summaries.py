from types import SimpleNamespace

import pytest

from morrow.components.reporting.metric_summaries import describe_price_verdict


@pytest.mark.parametrize(
    ("mae_vs_naive", "p_value", "expected_comparison", "expected_advice"),
    [
        (0.999, 3.6e-07, "slightly better", "real but too small to matter"),
        (1.001, 3.6e-07, "slightly worse", "real but too small to matter"),
        (0.999, 0.4, "no better and no worse", "the usual result"),
    ],
)
def test_tie_is_described_by_its_significance(mae_vs_naive, p_value, expected_comparison, expected_advice):
    errors = SimpleNamespace(verdict="ties-naive", days=250, mae_vs_naive=mae_vs_naive, p_value=p_value)
    sentence = describe_price_verdict(SimpleNamespace(model="gru", errors=errors))
    assert expected_comparison in sentence
    assert expected_advice in sentence
