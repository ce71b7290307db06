"""The CPU kernels and the torch implementation of the network, against torch.nn in float64."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from morrow.components.nn import inference
from morrow.components.nn.cpu.executor import KernelExecutor
from morrow.components.nn.networks import KernelNetwork, TorchNetwork
from morrow.components.nn.optimizers import concat_tensors
from morrow.components.nn.sequences import SequenceData
from morrow.components.nn.weights import (
    NetworkSpec,
    flatten_weights,
    get_parameter_shapes,
    initialize_weights,
    unflatten_weights,
)

ARCHITECTURES = ["rnn", "lstm", "gru"]
IMPLEMENTATIONS = [
    "kernels",
    "torch",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")),
]


def build_unscaled_data(features) -> SequenceData:
    """Return one series with an identity scaler."""
    feature_count = features.shape[1]
    scaler = (np.zeros(feature_count, np.float32), np.ones(feature_count, np.float32), np.full(1, np.inf, np.float32))
    return SequenceData(features, np.arange(len(features)), scaler)


def build_network(implementation, spec, flat_weights, data, batch_size, step_count, label_steps):
    if implementation == "kernels":
        executor = KernelExecutor(spec, flat_weights, data, batch_size, step_count - label_steps, label_steps)
        return KernelNetwork(executor, np.random.default_rng(0))
    device = "cuda" if implementation == "cuda" else "cpu"
    return TorchNetwork(spec, flat_weights, data, label_steps, torch.Generator(device).manual_seed(0))


def run_network(network, spec, row_indices, output_gradient=1, dropout_mask=None):
    """Return each weight's gradient by name, and the outputs under `outputs`."""
    device = next(network.parameters()).device
    mask_tensor = None if dropout_mask is None else torch.tensor(dropout_mask, device=device)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        outputs = network(torch.tensor(row_indices, device=device), mask_tensor)
        loss = (outputs.cpu() * torch.tensor(output_gradient)).sum()
        gradients = torch.autograd.grad(loss, list(network.parameters()))
    flat_gradient = concat_tensors([gradient.contiguous() for gradient in gradients]).cpu().numpy()
    return unflatten_weights(spec, flat_gradient) | {"outputs": outputs.detach().cpu().numpy()}


def run_reference(spec: NetworkSpec, weights, input_array, output_gradient):
    """Compute the result of `run_network` with torch.nn in float64, from stored weights and scaled inputs."""
    recurrent = getattr(nn, spec.architecture.upper())(
        spec.input_size, spec.hidden_size, spec.layer_count, batch_first=True
    ).double()
    tensors = {name: torch.tensor(weight, dtype=torch.float64, requires_grad=True) for name, weight in weights.items()}
    recurrent.load_state_dict({name: tensor for name, tensor in tensors.items() if name.startswith(("weight", "bias"))})
    tensors |= dict(recurrent.named_parameters())
    inputs = torch.tensor(input_array)
    label_steps = output_gradient.shape[1]
    hidden = recurrent(inputs)[0][:, -label_steps:]
    if spec.head_size:
        input_product = inputs[:, -label_steps:] @ tensors["mix_input"]
        hidden = (hidden @ tensors["mix_state"] + input_product + tensors["mix_bias"]).relu()
    outputs = hidden @ tensors["out_weight"] + tensors["out_bias"]
    gradients = torch.autograd.grad((outputs * torch.tensor(output_gradient)).sum(), list(tensors.values()))
    gradients_by_name = {name: gradient.numpy() for name, gradient in zip(tensors, gradients)}
    return gradients_by_name | {"outputs": outputs.detach().numpy()}


@pytest.mark.parametrize("implementation", IMPLEMENTATIONS)
@pytest.mark.parametrize("architecture", ARCHITECTURES)
@settings(max_examples=60)
@given(
    input_size=st.sampled_from([1, 2, 9, 16, 33, 130]),
    hidden_size=st.sampled_from([1, 3, 15, 16, 17, 50, 64, 129]),
    layer_count=st.integers(1, 3),
    head_size=st.sampled_from([0, 0, 1, 19, 96]),
    output_size=st.sampled_from([1, 3, 18]),
    batch_size=st.sampled_from([1, 7, 16, 33, 70]),
    step_count=st.integers(1, 24),
    feature_std=st.sampled_from([0.01, 1, 30, 1000]),
    dtype=st.sampled_from([np.float16, np.float32]),
    seed=st.integers(0, 1000),
)
def test_outputs_and_gradients_match_torch(
    implementation,
    architecture,
    input_size,
    hidden_size,
    layer_count,
    head_size,
    output_size,
    batch_size,
    step_count,
    feature_std,
    dtype,
    seed,
):
    generator = np.random.default_rng(seed)
    label_steps = seed % step_count + 1
    spec = NetworkSpec(
        architecture, input_size, hidden_size, layer_count, 0, head_size, output_size, zero_init_output=False
    )
    features = generator.normal(0, feature_std, (60, input_size)).astype(dtype)
    offset, inverse_scale = generator.random((2, input_size), np.float32)
    clip_limit = 2 * feature_std
    data = SequenceData(features, np.arange(60), (offset, inverse_scale, np.full(1, clip_limit, np.float32)))
    flat_weights = initialize_weights(spec, generator)
    max_batch_size = batch_size + seed % 40
    network = build_network(implementation, spec, flat_weights, data, max_batch_size, step_count, label_steps)

    for sequence_count in (max_batch_size, batch_size):  # the full batch leaves stale values in the buffers
        row_indices = generator.integers(60, size=(sequence_count, step_count))
        dropout_mask = generator.random((sequence_count, input_size), np.float32)
        output_gradient = generator.normal(size=(sequence_count, label_steps, output_size)).astype(np.float32)
        actual = run_network(network, spec, row_indices, output_gradient, dropout_mask)

    inputs = ((features[row_indices].astype(float) - offset) * inverse_scale).clip(-clip_limit, clip_limit)
    weights = unflatten_weights(spec, flat_weights)
    for name, expected in run_reference(spec, weights, inputs * dropout_mask[:, None], output_gradient).items():
        # Sums of large inputs lose float32 precision through cancellation.
        tolerance = 1e-5 * max(1, feature_std / 3) * max(1, np.abs(expected).max())
        np.testing.assert_allclose(actual[name], expected, rtol=0, atol=tolerance, err_msg=name)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_inference_matches_torch_and_reads_no_earlier_series(architecture):
    generator = np.random.default_rng(0)
    spec = NetworkSpec(architecture, 5, 20, 2, 0, 7, 2, zero_init_output=False)
    weights = unflatten_weights(spec, initialize_weights(spec, generator))
    features = generator.normal(size=(2100, 5)).astype(np.float32)
    data = build_unscaled_data(features)._replace(history_length=np.arange(2100) % 700)
    row_indices = np.array(
        [[min(max(row + step, row // 700 * 700), 2099) for step in range(-9, 12)] for row in range(2100)]
    )
    expected = run_reference(spec, weights, features[row_indices].astype(float), np.ones((2100, 12, 2)))["outputs"]
    actual = inference.predict_outputs(architecture, weights, data, np.arange(2100), 9, 12)
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_every_float16_value_is_converted_exactly():
    features = np.arange(2**16, dtype=np.uint16).view(np.float16)[:, None]
    spec = NetworkSpec("rnn", 1, 1, 1, 0, 2, 1)
    weights = {name: np.zeros(shape[::-1], np.float32) for name, shape in get_parameter_shapes(spec).items()}
    # The network computes relu(x) - relu(-x), which is x.
    weights["mix_input"][0] = (1, -1)
    weights["out_weight"][:, 0] = (1, -1)
    actual = inference.predict_outputs("rnn", weights, build_unscaled_data(features), np.arange(2**16), 0, 1)
    # Infinity times a weight of 0 is NaN, and a NaN input is imputed with 0.
    expected = np.where(np.isinf(features), np.nan, np.nan_to_num(features))
    np.testing.assert_array_equal(actual.ravel(), expected.ravel())


@pytest.mark.parametrize(("feature_count", "dtype"), [(2, np.float32), (3, np.float64)])
def test_features_with_the_wrong_shape_or_dtype_are_rejected(feature_count, dtype):
    spec = NetworkSpec("gru", 3, 4, 1, 0, 0, 1)
    data = build_unscaled_data(np.zeros((9, feature_count), dtype))
    with pytest.raises(ValueError, match=r"float16 or float32 with shape \(9, 3\)"):
        KernelExecutor(spec, initialize_weights(spec, np.random.default_rng(0)), data, 4, 1, 1)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_results_do_not_depend_on_the_thread_count(architecture, monkeypatch):
    generator = np.random.default_rng(0)
    spec = NetworkSpec(architecture, 7, 120, 2, 0.2, 30, 2, zero_init_output=False)
    data = build_unscaled_data(generator.normal(size=(1800, 7)).astype(np.float32))
    flat_weights = initialize_weights(spec, generator)

    def run_with_threads(thread_count):
        monkeypatch.setenv("MORROW_THREADS", str(thread_count))
        network = build_network("kernels", spec, flat_weights, data, 200, 9, 3)
        return [run_network(network, spec, np.arange(1800).reshape(200, 9)) for _ in range(5)]

    expected = run_with_threads(1)
    np.testing.assert_equal(run_with_threads(2), expected)
    np.testing.assert_equal(run_with_threads(5), expected)


@pytest.mark.parametrize("implementation", ["kernels", "torch"])
@pytest.mark.parametrize("head_size", [0, 5])
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_missing_feature_is_imputed_with_the_mean(architecture, head_size, implementation):
    generator = np.random.default_rng(0)
    spec = NetworkSpec(architecture, 3, 50, 2, 0, head_size, 2, zero_init_output=False)
    features = generator.normal(size=(40, 3)).astype(np.float32)
    row_indices = np.arange(40).reshape(5, 8)
    flat_weights = initialize_weights(spec, generator)

    def run_with_value(value):
        features[row_indices[2, 4], 1] = value
        network = build_network(implementation, spec, flat_weights, build_unscaled_data(features), 5, 8, 8)
        return run_network(network, spec, row_indices)

    np.testing.assert_equal(run_with_value(np.nan), run_with_value(0))


@pytest.mark.parametrize("implementation", IMPLEMENTATIONS)
def test_dropout_has_the_expected_distribution_and_gradient(implementation):
    spec = NetworkSpec("rnn", 40, 40, 2, 0.3, 0, 40)
    row_indices = np.zeros((100, 50), int)
    # With identity weights each layer is tanh of its input, so the mask can be recovered from the outputs.
    weights = {
        name: np.eye(40) if name.startswith(("weight_ih", "out_weight")) else np.zeros(shape)
        for name, shape in get_parameter_shapes(spec).items()
    }
    data = build_unscaled_data(np.full((1, 40), 0.5, np.float32))
    network = build_network(implementation, spec, flatten_weights(spec, weights).astype(np.float32), data, 100, 50, 50)

    result = run_network(network, spec, row_indices)
    mask = np.arctanh(result["outputs"].astype(float)) / np.tanh(0.5)
    is_dropped = mask == 0
    np.testing.assert_allclose(mask[~is_dropped], 1 / 0.7, rtol=1e-4)
    assert is_dropped.mean() == pytest.approx(0.3, abs=0.004)

    shifted_masks = [np.roll(is_dropped, shift, axis) for axis in range(3) for shift in (1, 16)]
    next_step_mask = run_network(network, spec, row_indices)["outputs"] == 0
    for other_mask in [*shifted_masks, next_step_mask]:
        assert abs(np.corrcoef(is_dropped.ravel(), other_mask.ravel())[0, 1]) < 0.01

    bias_gradients = (1 - result["outputs"] ** 2) * mask * (1 - np.tanh(0.5) ** 2)
    np.testing.assert_allclose(result["bias_ih_l0"], bias_gradients.sum(axis=(0, 1)), rtol=1e-4)
