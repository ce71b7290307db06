"""Time one training step, including the optimizer, in morrow and in baseline libraries, in interleaved rounds.

The baselines' modules run in a plain loop on one fixed batch, without Lightning's trainer or a data loader. morrow's
time includes gathering and scaling each batch, so the comparison favors the baselines.
"""

import argparse
import itertools
import logging
import time
import warnings
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from statistics import geometric_mean, median

import numpy as np
import torch
from step_cases import (
    StepCase,
    build_darts_model,
    build_neuralforecast_model,
    build_torch_model,
    iterate_baseline_steps,
    start_morrow_steps,
)

from morrow.components.domain.machine import get_core_count
from morrow.components.nn.weights import GATE_COUNTS

PAPER_CASES = [
    StepCase(cell, input_size=9, hidden_size=hidden_size, layer_count=2, batch_size=64, sequence_length=60)
    for cell, hidden_size in (("rnn", 100), ("lstm", 50), ("gru", 50))
]
RANK_CASES = [
    StepCase(
        cell,
        input_size=104,
        hidden_size=64,
        layer_count=1,
        batch_size=128,
        sequence_length=24,
        label_steps=16,
        head_size=96,
    )
    for cell in GATE_COUNTS
]
CASE_GROUPS = {
    "papers": PAPER_CASES,
    "rank": RANK_CASES,
    "price": [case._replace(hidden_size=32, head_size=32, uses_pinball_loss=True) for case in RANK_CASES],
    "rank with a linear head": [case._replace(head_size=0) for case in RANK_CASES],
}
SWEEP_CASES = [
    StepCase(cell, input_size=12, hidden_size=hidden_size, layer_count=2, batch_size=batch_size, sequence_length=length)
    for cell in GATE_COUNTS
    for hidden_size in (16, 72, 256)
    for batch_size, length in ((16, 20), (16, 250), (160, 90), (1024, 20))
]
TORCH_BASELINE = {"torch.nn": build_torch_model}
OPTIONAL_BASELINES = {"darts": build_darts_model, "neuralforecast": build_neuralforecast_model}
STEPS_PER_ROUND = {"cpu": 40, "cuda": 100}
ROUND_COUNT = 15
SWEEP_ROUND_COUNT = 3
SWEEP_ROUND_SECONDS = 0.05  # the duration of a round at the sgemm rate
SGEMM_SIZE = 2048


def time_round(steps, thread_count):
    """Return the seconds that one item of the iterator `steps` takes with `thread_count` torch threads."""
    torch.set_num_threads(thread_count)
    time.sleep(0.02)  # the previous round's worker threads spin-wait briefly before they sleep
    start_time = time.perf_counter()
    next(steps)
    return time.perf_counter() - start_time


def measure_case(case, baselines, step_count, round_count, device):
    """Return the median milliseconds per step by library. Each baseline is reported at its fastest thread count."""
    thread_counts = {1, min(4, get_core_count()), get_core_count()} if device == "cpu" else {1}
    loops = {}
    for library, build_model in baselines.items():
        steps = iterate_baseline_steps(step_count, *build_model(case, device))
        loops |= {(library, thread_count): steps for thread_count in thread_counts}

    round_seconds = defaultdict(list)
    # morrow trains on a separate thread, as in a command, so that its thread-local state does not affect the baselines.
    with ThreadPoolExecutor(1) as executor:
        morrow_steps = executor.submit(start_morrow_steps, case, step_count, device).result()
        loops["morrow", 1] = (executor.submit(next, morrow_steps).result() for _ in itertools.count())
        for _ in range(1 + round_count):
            for (library, thread_count), steps in loops.items():
                round_seconds[library, thread_count].append(time_round(steps, thread_count))
        executor.submit(morrow_steps.close)

    milliseconds = dict.fromkeys(["morrow", *baselines], np.inf)
    for (library, _), seconds in round_seconds.items():
        step_milliseconds = 1000 * median(seconds[1:]) / step_count  # the first round is a warm-up
        milliseconds[library] = min(milliseconds[library], step_milliseconds)
    return milliseconds


def measure_concurrent_training(device):
    """Print the time to train the three rank networks sequentially and concurrently."""

    def train_case(case):
        with closing(start_morrow_steps(case, 200, device)) as steps:
            list(itertools.islice(steps, 4))

    seconds_by_worker_count = defaultdict(list)
    for worker_count in [1, 3] * 3:
        with ThreadPoolExecutor(worker_count) as executor:
            start_time = time.perf_counter()
            list(executor.map(train_case, RANK_CASES))
            seconds_by_worker_count[worker_count].append(time.perf_counter() - start_time)
    sequential_seconds = median(seconds_by_worker_count[1])
    concurrent_seconds = median(seconds_by_worker_count[3])
    print(f"Three rank networks: {sequential_seconds:.2f} s sequentially, {concurrent_seconds:.2f} s concurrently")


def measure_sgemm_rate(device):
    """Return the FLOP/s of the fastest of five float32 matrix products in torch and five in numpy."""
    torch.set_num_threads(get_core_count())
    tensor = torch.randn(SGEMM_SIZE, SGEMM_SIZE, device=device)
    min_seconds = np.inf
    for matrix in [tensor, tensor.cpu().numpy()]:
        for _ in range(5):
            start_time = time.perf_counter()
            float((matrix @ matrix)[0, 0])  # reading a value synchronizes the device
            min_seconds = min(min_seconds, time.perf_counter() - start_time)
    return 2 * SGEMM_SIZE**3 / min_seconds


def measure_group(title, cases, baselines, sgemm_rate, device):
    """Print each case's step times and morrow's speedup over the fastest baseline, then the group's summary."""
    speedups = []
    for case in cases:
        sgemm_seconds = case.flop_count / sgemm_rate
        step_count = STEPS_PER_ROUND[device]
        round_count = ROUND_COUNT
        if cases is SWEEP_CASES:
            step_count = int(np.clip(SWEEP_ROUND_SECONDS / sgemm_seconds, 2, step_count))
            round_count = SWEEP_ROUND_COUNT
        milliseconds = measure_case(case, baselines, step_count, round_count, device)
        speedup = min(milliseconds[library] for library in baselines) / milliseconds["morrow"]
        speedups.append(speedup)
        efficiency = 1000 * sgemm_seconds / milliseconds["morrow"]
        timings = ", ".join(f"{library} {value:.2f} ms" for library, value in milliseconds.items())
        print(f"{case}: {timings}; {speedup:.2f}x, {efficiency:.0%} of sgemm", flush=True)
    print(f"{title}: geometric mean {geometric_mean(speedups):.2f}x, minimum {min(speedups):.2f}x\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", action="store_true", help="add darts and neuralforecast, which must be installed")
    parser.add_argument("--sweep", action="store_true", help="time 36 other shapes against torch.nn")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)

    device = arguments.device
    sgemm_rate = measure_sgemm_rate(device)
    hardware = torch.cuda.get_device_name() if device == "cuda" else f"{get_core_count()} cores"
    print(f"{hardware}, sgemm {sgemm_rate / 1e9:.0f} GFLOP/s")
    if arguments.sweep:
        measure_group("sweep", SWEEP_CASES, TORCH_BASELINE, sgemm_rate, device)
        return
    for title, cases in CASE_GROUPS.items():
        baselines = TORCH_BASELINE | (OPTIONAL_BASELINES if arguments.peers and cases is PAPER_CASES else {})
        measure_group(title, cases, baselines, sgemm_rate, device)
    measure_concurrent_training(device)


if __name__ == "__main__":
    main()
