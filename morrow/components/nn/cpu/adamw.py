"""One AdamW step on flat arrays. With the cold CPU caches that follow a pass, torch's calls take five times as long."""

import math

import numpy as np

from morrow.components.domain.machine import compile_kernel
from morrow.components.nn.cpu.simd import get_pointer, get_zero_vector, load_vector, sum_lanes
from morrow.components.nn.cpu.vector import LANES

BETAS = (0.9, 0.999)
EPSILON = 1e-8
MAX_GRADIENT_NORM = 1.0
_MIN_MOMENT = np.float32(1e-30)  # the moments of a dead unit would decay into denormal numbers, which are slow


@compile_kernel
def apply_adamw_step(
    weights: np.ndarray,
    gradient: np.ndarray,
    first_moments: np.ndarray,
    second_moments: np.ndarray,
    step: int,
    learning_rate: float,
    weight_decay: float,
) -> None:
    """Update `weights` and both moments in place, with `gradient` clipped by its norm. `step` counts from 1."""
    vectorized_count = len(gradient) // LANES * LANES
    lane_sums = get_zero_vector()
    gradient_pointer = get_pointer(gradient, 0)
    for j in range(0, vectorized_count, LANES):
        lane_sums = lane_sums + load_vector(gradient_pointer, j) * load_vector(gradient_pointer, j)
    squared_norm = sum_lanes(lane_sums)
    for value in gradient[vectorized_count:]:
        squared_norm += value * value
    clip_factor = np.float32(MAX_GRADIENT_NORM / np.maximum(math.sqrt(squared_norm), MAX_GRADIENT_NORM))

    first_moment_rate = np.float32(1 - BETAS[0])
    second_moment_rate = np.float32(1 - BETAS[1])
    epsilon = np.float32(EPSILON)
    decay_factor = np.float32(1 - learning_rate * weight_decay)
    step_size = np.float32(learning_rate / (1 - BETAS[0] ** step))
    bias_correction = np.float32((1 - BETAS[1] ** step) ** -0.5)
    for j in range(len(weights)):
        clipped = gradient[j] * clip_factor
        first_moment = first_moments[j] + first_moment_rate * (clipped - first_moments[j])
        second_moment = second_moments[j] + second_moment_rate * (clipped * clipped - second_moments[j])
        first_moments[j] = np.float32(0) if abs(first_moment) < _MIN_MOMENT else first_moment
        second_moments[j] = np.float32(0) if second_moment < _MIN_MOMENT else second_moment
        denominator = np.sqrt(second_moment) * bias_correction + epsilon
        weights[j] = weights[j] * decay_factor - step_size * first_moment / denominator
