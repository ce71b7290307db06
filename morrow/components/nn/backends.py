"""The trainer's `Backend` protocol, implemented for the CPU kernels, for torch.nn on a GPU and for custom modules.

The order in which a backend draws from `generator` determines the weights that a seed produces.
"""

from typing import NamedTuple, Protocol

import numpy as np
import torch

from morrow.components.nn.cpu.executor import KernelExecutor
from morrow.components.nn.custom_module import CustomModuleSpec, CustomNetwork
from morrow.components.nn.networks import KernelNetwork, TorchNetwork
from morrow.components.nn.optimizers import KernelOptimizer, Optimizer, TorchOptimizer
from morrow.components.nn.sequences import SequenceData
from morrow.components.nn.weights import NetworkSpec, Weights, flatten_weights, initialize_weights, unflatten_weights


class BackendOptions(NamedTuple):
    """The settings of the network and the optimizer. Custom modules ignore `initial_weights`."""

    device: torch.device
    max_batch_size: int
    burn_in_steps: int
    label_steps: int
    learning_rate: float
    weight_decay: float
    initial_weights: Weights | None


class Backend(Protocol):
    """A network with its optimizer."""

    @property
    def network(self) -> torch.nn.Module:
        """The module that maps row indices and a dropout mask to outputs."""

    @property
    def optimizer(self) -> Optimizer:
        """The optimizer of the network's trainable parameters."""

    @property
    def torch_generator(self) -> torch.Generator:
        """The generator of the dropout masks, on the network's device."""

    @property
    def initial_flat_weights(self) -> np.ndarray:
        """The weights before training, in the optimizer's flat order."""

    def export_weights(self, flat_weights: np.ndarray) -> Weights:
        """Convert weights in the optimizer's flat order to the stored form, by name."""


def _create_torch_generator(generator: np.random.Generator, device: torch.device) -> torch.Generator:
    return torch.Generator(device).manual_seed(int(generator.integers(2**63)))


def _get_initial_flat_weights(spec: NetworkSpec, options: BackendOptions, generator: np.random.Generator) -> np.ndarray:
    if options.initial_weights:
        return flatten_weights(spec, options.initial_weights)
    return initialize_weights(spec, generator)


class KernelBackend:
    """A built-in network on the CPU kernels."""

    def __init__(
        self, spec: NetworkSpec, data: SequenceData, options: BackendOptions, generator: np.random.Generator
    ) -> None:
        self._spec = spec
        self.initial_flat_weights = _get_initial_flat_weights(spec, options, generator)
        self.torch_generator = _create_torch_generator(generator, options.device)
        executor = KernelExecutor(
            spec, self.initial_flat_weights, data, options.max_batch_size, options.burn_in_steps, options.label_steps
        )
        self.network = KernelNetwork(executor, generator.spawn(1)[0])
        self.optimizer = KernelOptimizer([self.network.flat_weights], options.learning_rate, options.weight_decay)

    def export_weights(self, flat_weights: np.ndarray) -> Weights:
        """Return copies of `flat_weights` by name, in the stored orientation."""
        return unflatten_weights(self._spec, flat_weights)


class TorchBackend:
    """A built-in network on torch.nn, for a GPU."""

    def __init__(
        self, spec: NetworkSpec, data: SequenceData, options: BackendOptions, generator: np.random.Generator
    ) -> None:
        self._spec = spec
        self.initial_flat_weights = _get_initial_flat_weights(spec, options, generator)
        self.torch_generator = _create_torch_generator(generator, options.device)
        self.network = TorchNetwork(spec, self.initial_flat_weights, data, options.label_steps, self.torch_generator)
        self.optimizer = TorchOptimizer(list(self.network.parameters()), options.learning_rate, options.weight_decay)

    def export_weights(self, flat_weights: np.ndarray) -> Weights:
        """Return copies of `flat_weights` by name, in the stored orientation."""
        return unflatten_weights(self._spec, flat_weights)


class CustomModuleBackend:
    """A user-supplied module on any device. Every export validates the module's output shape and causality."""

    def __init__(
        self, spec: CustomModuleSpec, data: SequenceData, options: BackendOptions, generator: np.random.Generator
    ) -> None:
        self.network = CustomNetwork(spec, data, options.label_steps, options.device)
        parameters = self.network.get_trainable_parameters()
        self.optimizer = TorchOptimizer(parameters, options.learning_rate, options.weight_decay)
        self.torch_generator = _create_torch_generator(generator, options.device)
        self.initial_flat_weights = self.optimizer.get_flat_weights().cpu().numpy()

    def export_weights(self, flat_weights: np.ndarray) -> Weights:
        """Validate the module, and return its state dict with `flat_weights` as the trainable parameters."""
        self.network.validate_outputs()
        return self.network.export_state(flat_weights)


def create_backend(
    spec: NetworkSpec | CustomModuleSpec, data: SequenceData, options: BackendOptions, generator: np.random.Generator
) -> Backend:
    """Build the backend that trains `spec` on `options.device`."""
    if isinstance(spec, CustomModuleSpec):
        return CustomModuleBackend(spec, data, options, generator)
    if options.device.type == "cpu":
        return KernelBackend(spec, data, options, generator)
    return TorchBackend(spec, data, options, generator)
