"""AdamW with gradient norm clipping, in one implementation for the CPU kernels and one for torch modules."""

from typing import Protocol

import numpy as np
import torch
from torch import Tensor
from torch.optim.adamw import adamw

from morrow.components.nn.cpu.adamw import BETAS, EPSILON, MAX_GRADIENT_NORM, apply_adamw_step


def concat_tensors(tensors: list[Tensor]) -> Tensor:
    """Flatten and concatenate `tensors`. A single tensor is returned as it is, without a copy."""
    return tensors[0] if len(tensors) == 1 else torch.cat([tensor.view(-1) for tensor in tensors])


class Optimizer(Protocol):
    """Updates a network's parameters in place."""

    def step(self, loss: Tensor) -> None:
        """Compute the gradient of `loss` and apply one update."""

    def get_flat_weights(self) -> Tensor:
        """Return the concatenated parameters, detached. The result may share their memory."""


class KernelOptimizer:
    """The `Optimizer` of a single flat parameter on the CPU."""

    def __init__(self, parameters: list[Tensor], learning_rate: float, weight_decay: float) -> None:
        (self._parameter,) = parameters
        self._learning_rate = float(learning_rate)
        self._weight_decay = float(weight_decay)
        self._step_count = 0
        self._weight_tensor = self._parameter.detach()
        self._weight_array = self._weight_tensor.numpy()
        self._first_moments = np.zeros_like(self._weight_array)
        self._second_moments = np.zeros_like(self._weight_array)

    def step(self, loss: Tensor) -> None:
        """Compute the gradient of `loss`, clip its norm and apply one AdamW update."""
        (gradient,) = torch.autograd.grad(loss, [self._parameter])
        self._step_count += 1
        apply_adamw_step(
            self._weight_array,
            gradient.numpy(),
            self._first_moments,
            self._second_moments,
            self._step_count,
            self._learning_rate,
            self._weight_decay,
        )

    def get_flat_weights(self) -> Tensor:
        """Return the parameter, detached and without a copy."""
        return self._weight_tensor


class TorchOptimizer:
    """The `Optimizer` of any parameters on any device.

    It calls torch's fused function, because the first use of `torch.optim.AdamW` imports torch's compiler.
    """

    def __init__(self, parameters: list[Tensor], learning_rate: float, weight_decay: float) -> None:
        self._parameters = parameters
        self._learning_rate = learning_rate
        self._weight_decay = weight_decay
        self._weight_tensors = [parameter.detach() for parameter in parameters]
        self._first_moments = [torch.zeros_like(parameter) for parameter in parameters]
        self._second_moments = [torch.zeros_like(parameter) for parameter in parameters]
        self._step_counts = [parameter.new_zeros(()) for parameter in parameters]

    def step(self, loss: Tensor) -> None:
        """Compute the gradient of `loss`, clip its norm and apply one AdamW update."""
        gradients = [gradient.contiguous() for gradient in torch.autograd.grad(loss, self._parameters)]
        clip_divisor = torch.linalg.vector_norm(concat_tensors(gradients)).div_(MAX_GRADIENT_NORM).clamp_(min=1)
        adamw(
            self._weight_tensors,
            gradients,
            self._first_moments,
            self._second_moments,
            [],
            self._step_counts,
            fused=True,
            capturable=loss.is_cuda,
            grad_scale=clip_divisor,
            amsgrad=False,
            beta1=BETAS[0],
            beta2=BETAS[1],
            lr=self._learning_rate,
            weight_decay=self._weight_decay,
            eps=EPSILON,
            maximize=False,
        )

    def get_flat_weights(self) -> Tensor:
        """Return the concatenated parameters, detached."""
        return concat_tensors(self._weight_tensors)
