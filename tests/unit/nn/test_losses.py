"""The training losses against values computed by hand."""

import numpy as np
import pytest
import torch

from morrow.components.nn import losses


def test_pinball_loss_sums_the_quantiles_and_masks_missing_labels():
    compute_loss = losses.build_pinball_loss(0.05, np.array([[1.0], [2.0]], np.float32))
    # Quantiles -0.5, 0.5 and 2.5 against 3: 0.05 x 3.5 + 0.5 x 2.5 + 0.95 x 0.5 = 1.9. The second row has no label.
    outputs = torch.tensor([[0.5, 0, 0, 0]] * 2)
    labels = torch.tensor([[3.0], [0]])
    label_mask = torch.tensor([[1.0], [0]])
    assert compute_loss(outputs, labels, label_mask).item() == pytest.approx(1.9 / 2)
