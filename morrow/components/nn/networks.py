"""The built-in recurrent network as a torch module, in one implementation for the CPU and one for a GPU.

Both take row indices into the features, [batch, steps], and an optional input dropout mask, [batch, features]. Both
return the outputs of the labeled steps, [batch, label steps, outputs]. Their concatenated parameters are in the order
of `get_parameter_shapes`.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from morrow.components.nn.cpu.executor import KernelExecutor
from morrow.components.nn.devices import convert_out_of_memory_error, get_shared_tensor
from morrow.components.nn.sequences import SequenceData, get_sequence_rows, scale_features
from morrow.components.nn.weights import NetworkSpec, Weights, flatten_weights

_INFERENCE_BATCH_SIZE = 8192


class _KernelFunction(torch.autograd.Function):
    """Connects the kernels to autograd. `flat_weights` is passed only to receive its gradient."""

    @staticmethod
    def forward(ctx: Any, flat_weights: Tensor, executor: KernelExecutor, batch: tuple[Any, ...]) -> Tensor:
        ctx.kernel_executor = executor
        return torch.from_numpy(executor.forward(*batch))

    @staticmethod
    def backward(ctx: Any, output_gradient: Tensor) -> Any:
        return torch.from_numpy(ctx.kernel_executor.backward(output_gradient.numpy())), None, None


class KernelNetwork(nn.Module):
    """The network on the CPU kernels. It has one tape and one gradient buffer, so steps must not overlap."""

    def __init__(self, executor: KernelExecutor, generator: np.random.Generator) -> None:
        super().__init__()
        self._executor = executor
        self._generator = generator
        self.flat_weights = nn.Parameter(torch.from_numpy(executor.flat_weights))

    def forward(self, row_indices: Tensor, dropout_mask: Tensor | None = None) -> Tensor:
        """Map `row_indices`, [batch, steps], to the outputs, [batch, label steps, outputs]."""
        dropout_seed = self._generator.bit_generator.random_raw() >> 32
        batch = (row_indices.numpy(), None if dropout_mask is None else dropout_mask.numpy(), dropout_seed)
        return _KernelFunction.apply(self.flat_weights, self._executor, batch)


class TorchNetwork(nn.Module):
    """The network on torch.nn, with all features on the device of `generator`.

    Each layer is a separate module, because cuDNN's own dropout has one random state for the whole process, from which
    concurrent trainings would draw in a nondeterministic order.
    """

    def __init__(
        self,
        spec: NetworkSpec,
        flat_weights: np.ndarray,
        data: SequenceData,
        label_steps: int,
        generator: torch.Generator,
    ) -> None:
        super().__init__()
        device = generator.device
        offset, inverse_scale, clip_limit = data.scaler
        self._spec = spec
        self._label_steps = label_steps
        self._generator = generator
        self._features = get_shared_tensor(data.features, device)
        self._offset = torch.tensor(offset, device=device)
        self._inverse_scale = torch.tensor(inverse_scale, device=device)
        self._clip_limit = clip_limit.item()
        layer_class = getattr(nn, spec.architecture.upper())
        self.recurrent_layers = nn.ModuleList(
            layer_class(spec.hidden_size if index else spec.input_size, spec.hidden_size)
            for index in range(spec.layer_count)
        )
        if spec.head_size:
            self.head_input_layer = nn.Linear(spec.input_size, spec.head_size)
            self.head_state_layer = nn.Linear(spec.hidden_size, spec.head_size, bias=False)
        self.output_layer = nn.Linear(spec.head_size or spec.hidden_size, spec.output_size)
        nn.utils.vector_to_parameters(torch.tensor(flat_weights), self.parameters())
        self.to(device)

    def forward(self, row_indices: Tensor, dropout_mask: Tensor | None = None) -> Tensor:
        """Map `row_indices`, [batch, steps], to the outputs, [batch, label steps, outputs]."""
        # cuDNN expects [steps, batch, features].
        inputs = scale_features(self._features[row_indices.T], self._offset, self._inverse_scale, self._clip_limit)
        if dropout_mask is not None:
            inputs = inputs * dropout_mask
        states = inputs
        for index, layer in enumerate(self.recurrent_layers):
            if index and self._spec.dropout:
                states = self._apply_dropout(states)
            states = layer(states)[0]
        states = states[-self._label_steps :]
        if self._spec.head_size:
            states = (self.head_input_layer(inputs[-self._label_steps :]) + self.head_state_layer(states)).relu()
        return self.output_layer(states).transpose(0, 1)

    def _apply_dropout(self, states: Tensor) -> Tensor:
        keep_probability = 1 - self._spec.dropout
        mask = torch.empty_like(states).bernoulli_(keep_probability, generator=self._generator)
        return states * mask.div_(keep_probability)


@torch.no_grad()
def predict_outputs_on_device(
    device: str,
    architecture: str,
    weights: Weights,
    data: SequenceData,
    start_rows: np.ndarray,
    burn_in_steps: int,
    output_steps: int,
) -> np.ndarray:
    """Compute `inference.predict_outputs` with torch.nn on `device`, where training has already put the features."""
    spec = NetworkSpec.from_weights(architecture, weights)
    row_indices = get_sequence_rows(start_rows, np.arange(-burn_in_steps, output_steps), data.history_length)
    with convert_out_of_memory_error():
        network = TorchNetwork(spec, flatten_weights(spec, weights), data, output_steps, torch.Generator(device))
        batches = torch.from_numpy(row_indices).to(device).split(_INFERENCE_BATCH_SIZE)
        return torch.cat([network(batch).cpu() for batch in batches]).numpy()
