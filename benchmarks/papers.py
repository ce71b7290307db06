"""Reproduce both papers with five seeds, and compare the command's time with a plain torch.nn training loop.

Usage: papers.py DATA_DIRECTORY
"""

import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import pandas as pd
import torch
from measurement import measure_morrow
from step_cases import StepCase, build_torch_model, iterate_baseline_steps

DATA_FILE_NAMES = {"petrochina": "601857_akshare_qfq.csv", "everbright": "601818_unadjusted.csv"}
SEED_COUNT = 5
EVERBRIGHT_EPOCHS = 100
EVERBRIGHT_WINDOWS = 1583


def time_steps(steps, step_count, thread_count):
    """Return the seconds that `step_count` items of the iterator `steps` take on `thread_count` threads."""
    torch.set_num_threads(thread_count)
    start_time = time.perf_counter()
    for _ in range(step_count):
        next(steps)
    return time.perf_counter() - start_time


def time_torch_training(cell):
    """Return the seconds that torch.nn takes to train one Everbright network, at its fastest thread count."""
    case = StepCase(cell, input_size=9, hidden_size=50, layer_count=2, batch_size=64, sequence_length=60)
    steps = iterate_baseline_steps(1, *build_torch_model(case, "cpu"))
    seconds_by_thread_count = {
        thread_count: min(time_steps(steps, 25, thread_count) for _ in range(2)) for thread_count in (1, 2)
    }
    best_thread_count = min(seconds_by_thread_count, key=seconds_by_thread_count.__getitem__)
    return time_steps(steps, EVERBRIGHT_EPOCHS * EVERBRIGHT_WINDOWS // case.batch_size, best_thread_count)


def measure_reproduction(paper, data_path):
    """Print the metrics of `paper` over the seeds, and return the command's median time in seconds."""
    measurements = []
    for seed in range(SEED_COUNT):
        with tempfile.TemporaryDirectory() as workspace:
            arguments = ["reproduce", paper, "--data", data_path, "--seed", seed]
            measurements.append(measure_morrow(*arguments, workspace=workspace))
    results = [measurement.result for measurement in measurements]
    metrics = pd.DataFrame([row for result in results for row in result["scores"]]).groupby("model", sort=False)
    print(paper, metrics[["mse", "rmse", "mae", "mape"]].agg(["mean", "std"]).round(5).to_string(), sep="\n")
    print(metrics["verdict"].value_counts().to_string())
    print(pd.DataFrame([result["claim"] for result in results]).to_string())
    seconds = median(measurement.seconds for measurement in measurements)
    print(f"Median time of the command in a new workspace: {seconds:.1f} s.\n", flush=True)
    return seconds


def main(data_directory):
    seconds_by_paper = {
        paper: measure_reproduction(paper, Path(data_directory, "papers", file_name))
        for paper, file_name in DATA_FILE_NAMES.items()
    }
    torch_seconds = time_torch_training("lstm") + time_torch_training("gru")
    time_ratio = seconds_by_paper["everbright"] / torch_seconds
    print(f"Plain torch.nn loop: {torch_seconds:.1f} s. `reproduce everbright` takes {time_ratio:.2f} of that.")


if __name__ == "__main__":
    main(*sys.argv[1:])
