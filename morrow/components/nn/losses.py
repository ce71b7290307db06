"""Loss functions of (outputs, labels, label_mask). A missing label and its mask are both 0, so it adds no loss."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, mse_loss

LossFunction = Callable[[Tensor, Tensor, Tensor], Tensor]
# The cross-entropy of p = 0.5. It is subtracted to make the training loss comparable with the validation pinball loss.
_BASELINE_CROSS_ENTROPY = float(np.log(2))


def compute_squared_loss(outputs: Tensor, labels: Tensor, label_mask: Tensor) -> Tensor:
    """Return the masked squared error, averaged over all elements."""
    return mse_loss(outputs * label_mask, labels)


def build_pinball_loss(tail_probability: float, interval_widths: np.ndarray) -> LossFunction:
    """Return a loss that adds the pinball loss of three quantiles and the cross-entropy of the direction.

    `interval_widths`, [2, labels], are the base distances from the median to the lower and upper quantile. The outputs
    are four blocks of one value per label: the median, the log multipliers of the two widths, and the logit of a
    positive label. The quantiles therefore cannot cross. The outer quantiles' loss is detached from the median, whose
    signal is much weaker.
    """
    widths_by_device: dict[torch.device, Tensor] = {}

    def compute_loss(outputs: Tensor, labels: Tensor, label_mask: Tensor) -> Tensor:
        if outputs.device not in widths_by_device:
            widths_by_device[outputs.device] = outputs.new_tensor(interval_widths)
        lower_width, upper_width = widths_by_device[outputs.device]
        median, lower_log_scale, upper_log_scale, up_logit = outputs.chunk(4, dim=-1)
        error = labels - median
        above_lower = error.detach() + lower_width * lower_log_scale.exp()
        below_upper = upper_width * upper_log_scale.exp() - error.detach()
        quantile_loss = (
            0.5 * error.abs()
            + tail_probability * (above_lower + below_upper)
            + (-above_lower).relu()
            + (-below_upper).relu()
        )
        direction_loss = binary_cross_entropy_with_logits(up_logit, (labels > 0).float(), reduction="none")
        return ((quantile_loss + (direction_loss - _BASELINE_CROSS_ENTROPY)) * label_mask).mean()

    return compute_loss
