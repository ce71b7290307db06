"""Compiled loops for the rolling windows and cross-sectional ranks of `panel`. Each writes its result to `output`.

`history_length` is the number of earlier bars of the row's symbol, so 0 marks the start of a symbol.
"""

from typing import Any

import numpy as np

from morrow.components.domain.machine import compile_kernel

RANK_SCALE = 12**0.5  # gives a uniform variable on [-0.5, 0.5] unit variance


@compile_kernel
def fill_rolling_mean(values: Any, history_length: Any, window: int, output: Any) -> None:
    """Compute the mean of each symbol's last `window` values, skipping NaN."""
    total = 0.0
    count = 0
    for i in range(len(values)):
        if history_length[i] == 0:
            total = 0.0
            count = 0
        if not np.isnan(values[i]):
            total += values[i]
            count += 1
        if history_length[i] >= window and not np.isnan(values[i - window]):
            total -= values[i - window]
            count -= 1
        output[i] = total / count if count else np.nan


@compile_kernel
def fill_ewm_mean(values: Any, history_length: Any, window: int, decay: float, output: Any) -> None:
    """Compute the mean of each symbol's last `window` values with weights `decay ** lag`, skipping NaN."""
    total = 0.0
    weight = 0.0
    expired_weight = decay**window
    for i in range(len(values)):
        if history_length[i] == 0:
            total = 0.0
            weight = 0.0
        total *= decay
        weight *= decay
        if not np.isnan(values[i]):
            total += values[i]
            weight += 1
        if history_length[i] >= window and not np.isnan(values[i - window]):
            total -= expired_weight * values[i - window]
            weight -= expired_weight
        # A weight below that of the oldest value is rounding error: the window holds only NaN.
        output[i] = total / weight if weight > expired_weight / 2 else np.nan


@compile_kernel
def fill_rolling_max(values: Any, history_length: Any, window: int, output: Any) -> None:
    """Compute the maximum of each symbol's last `window` values, skipping NaN."""
    max_index = 0
    for i in range(len(values)):
        window_start = i - min(history_length[i], window - 1)
        if max_index < window_start:
            max_index = window_start
            for j in range(window_start, i):
                if values[j] >= values[max_index] or np.isnan(values[max_index]):
                    max_index = j
        if values[i] >= values[max_index] or np.isnan(values[max_index]):
            max_index = i
        output[i] = values[max_index]


@compile_kernel
def fill_standardized_ranks(values: Any, is_peer: Any, order: Any, output: Any) -> None:
    """Compute midranks among the peers, with mean 0 and variance near 1. `order` sorts `values`, NaN last."""
    observed_count = 0
    peer_count = 0
    for i in range(len(values)):
        output[i] = np.nan
        if not np.isnan(values[i]):
            observed_count += 1
            peer_count += is_peer[i]
    if peer_count == 0:
        return
    tie_start = 0
    lower_count = 0
    tied_count = 0
    for tie_end in range(1, observed_count + 1):
        tied_count += is_peer[order[tie_end - 1]]
        if tie_end == observed_count or values[order[tie_end]] != values[order[tie_start]]:
            for i in range(tie_start, tie_end):
                output[order[i]] = ((2 * lower_count + tied_count) / 2 / peer_count - 0.5) * RANK_SCALE
            tie_start = tie_end
            lower_count += tied_count
            tied_count = 0
