"""Measurement of a subprocess's wall time and of the peak memory of its process tree."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

CURRENT_CHECKOUT = Path(__file__).resolve().parents[1]
_STARTUP_SECONDS = 0.3  # memory is sampled more often at first, so that a short command gets several samples


class Measurement(NamedTuple):
    """The cost and the standard output of one command."""

    seconds: float
    memory_gib: float  # peak of the summed resident memory of the process and its descendants
    output: str = ""

    def __str__(self):
        decimals = 3 if self.seconds < 1 else 2
        return f"{self.seconds:.{decimals}f} s, {self.memory_gib:.2f} GiB"

    @property
    def result(self):
        """The output, parsed as JSON."""
        return json.loads(self.output)


def measure_memory_gib(process):
    """Return the summed resident memory of a `psutil.Process` and its descendants."""
    processes = [process, *process.children(recursive=True)]
    return sum(tree_process.memory_info().rss for tree_process in processes) / 2**30


def start_python(*arguments, checkout=CURRENT_CHECKOUT, **popen_options):
    """Start Python with `arguments`, importing morrow from the directory `checkout`."""
    if not (checkout / "morrow" / "__main__.py").is_file():  # Python would silently import the installed package
        sys.exit(f"checkout={checkout} has no morrow/__main__.py. Pass the root directory of a morrow checkout.")
    command = [sys.executable, "-P", *map(str, arguments)]  # -P keeps the working directory off sys.path
    return psutil.Popen(command, env=os.environ | {"PYTHONPATH": str(checkout)}, **popen_options)


def measure_python(*arguments, checkout=CURRENT_CHECKOUT):
    """Run Python with `arguments` and return its `Measurement`. Exit with its stderr if it fails."""
    with tempfile.TemporaryFile("w+") as stdout_file, tempfile.TemporaryFile("w+") as stderr_file:
        peak_memory_gib = 0.0
        start_time = time.perf_counter()
        process = start_python(*arguments, checkout=checkout, stdout=stdout_file, stderr=stderr_file)
        while process.poll() is None:
            with suppress(psutil.Error, subprocess.TimeoutExpired):
                peak_memory_gib = max(peak_memory_gib, measure_memory_gib(process))
                process.wait(0.01 if time.perf_counter() - start_time < _STARTUP_SECONDS else 0.1)
        seconds = time.perf_counter() - start_time
        if process.returncode:
            stderr_file.seek(0)
            sys.exit(f"{arguments} in checkout={checkout} exited with {process.returncode}:\n{stderr_file.read()}")
        stdout_file.seek(0)
        return Measurement(seconds, peak_memory_gib, stdout_file.read())


def measure_morrow(*arguments, workspace, checkout=CURRENT_CHECKOUT):
    """Run a morrow command with `--json` and return its `Measurement`."""
    return measure_python("-m", "morrow", *arguments, "--json", "--workspace", workspace, checkout=checkout)
