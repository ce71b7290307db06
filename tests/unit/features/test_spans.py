"""The chronological split."""

import pytest

from morrow.components.domain.errors import InvalidInputError
from morrow.components.features.panel import Panel
from morrow.components.features.spans import split
from tests.support import synthetic


def test_validation_start_after_test_start_is_rejected():
    panel = Panel(synthetic.to_bars_table(synthetic.generate_rows(1, 320)))
    with pytest.raises(InvalidInputError, match="validation range"):
        split(panel, valid_from="2024-05-01", test_from="2024-03-01")
