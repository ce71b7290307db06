"""Both optimizers against torch.optim."""

import pytest
import torch

from morrow.components.nn.optimizers import KernelOptimizer, TorchOptimizer


@pytest.mark.parametrize("weight_count", [1, 16, 77])
@pytest.mark.parametrize("optimizer_class", [KernelOptimizer, TorchOptimizer])
def test_optimizer_matches_adamw_with_gradient_clipping(optimizer_class, weight_count):
    actual = torch.nn.Parameter(torch.linspace(-2, 3, weight_count))
    expected = torch.nn.Parameter(torch.linspace(-2, 3, weight_count))
    optimizer = optimizer_class([actual], 0.1, 0.5)
    reference = torch.optim.AdamW([expected], 0.1, weight_decay=0.5)
    for loss_scale in (10, 0.001, 3, 0, 1e-7, 0.02):
        optimizer.step(loss_scale * (actual**2).sum())
        reference.zero_grad()
        (loss_scale * (expected**2).sum()).backward()
        torch.nn.utils.clip_grad_norm_([expected], 1)
        reference.step()
    torch.testing.assert_close(actual, expected)
