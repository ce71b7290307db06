"""The cache of compiled kernels, and compilation for other CPUs. Each needs a new process."""

import os
import platform
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

NETWORK_TESTS = Path(__file__).parents[1] / "unit" / "nn" / "test_networks.py"
KERNEL_SCRIPT = """
from morrow.components.domain.machine import compile_kernel
from sibling import get_value

@compile_kernel
def kernel():
    return get_value()

print(kernel(), sum(kernel.stats.cache_hits.values()))
"""


class KernelRun(NamedTuple):
    value: int
    cache_hits: int


def run_kernel(directory, value, **extra_environment):
    """Run, in a new process, a kernel that gets `value` from a function in a sibling module."""
    script_path = directory / "kernel.py"
    if not script_path.exists():
        script_path.write_text(KERNEL_SCRIPT)
    (directory / "sibling.py").write_text(f"from numba import njit\nget_value = njit(lambda: {value})\n")
    environment = {name: text for name, text in os.environ.items() if name != "NUMBA_CACHE_DIR"} | extra_environment
    output = subprocess.check_output([sys.executable, "-B", script_path], env=environment, text=True)
    return KernelRun(*map(int, output.split()))


def test_cache_is_used_until_a_sibling_module_changes(tmp_path):
    assert run_kernel(tmp_path, 7) == KernelRun(7, cache_hits=0)
    assert run_kernel(tmp_path, 7) == KernelRun(7, cache_hits=1)
    assert run_kernel(tmp_path, 8) == KernelRun(8, cache_hits=0)


@pytest.mark.skipif(sys.platform != "linux", reason="XDG_CACHE_HOME applies only on Linux")
def test_read_only_install_uses_the_user_cache_or_no_cache(tmp_path):
    unwritable_directory = tmp_path / "__pycache__"
    unwritable_directory.touch()  # unlike permissions, a file with the directory's name also blocks root
    user_cache = tmp_path / "home"
    assert run_kernel(tmp_path, 7, XDG_CACHE_HOME=user_cache) == KernelRun(7, cache_hits=0)
    assert run_kernel(tmp_path, 7, XDG_CACHE_HOME=user_cache) == KernelRun(7, cache_hits=1)
    assert run_kernel(tmp_path, 7, XDG_CACHE_HOME=unwritable_directory) == KernelRun(7, cache_hits=0)


@pytest.mark.long
@pytest.mark.skipif(platform.machine() != "x86_64", reason="the CPU features are specific to x86")
@pytest.mark.parametrize("cpu_features", ["+sse2", "+avx,+avx2,+fma"])
def test_network_tests_pass_with_narrower_vectors(cpu_features, tmp_path):
    numba_settings = {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": cpu_features, "NUMBA_CACHE_DIR": tmp_path}
    process = subprocess.run([sys.executable, "-m", "pytest", NETWORK_TESTS], env=os.environ | numba_settings)
    assert process.returncode == 0
