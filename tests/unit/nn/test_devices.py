"""Device selection and tensors shared on a device."""

import os
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from morrow.components.domain.errors import InvalidInputError
from morrow.components.nn import devices

requires_no_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a usable GPU")
requires_posix = pytest.mark.skipif(sys.platform == "win32", reason="needs a POSIX executable search")


@pytest.fixture
def device_log(caplog, monkeypatch):
    monkeypatch.setattr(devices.log, "handlers", [caplog.handler])
    return caplog


@pytest.fixture
def nvidia_driver(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").touch(mode=0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")


@requires_no_gpu
@requires_posix
def test_cpu_only_torch_with_an_nvidia_driver_is_reported(nvidia_driver, device_log, monkeypatch):
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: False)
    assert devices.select_device("auto").type == "cpu"
    assert "CPU-only build" in device_log.text
    with pytest.raises(InvalidInputError, match="CPU-only build"):
        devices.select_device("cuda")


@requires_no_gpu
@requires_posix
def test_outdated_driver_is_reported(nvidia_driver, device_log, monkeypatch):
    def raise_driver_error():
        raise RuntimeError("The NVIDIA driver on your system is too old (found version 11040).")

    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    monkeypatch.setattr(torch.cuda, "init", raise_driver_error)
    assert devices.select_device("auto").type == "cpu"
    assert "driver on your system is too old" in device_log.text


@requires_no_gpu
@requires_posix
def test_machine_without_nvidia_driver_gets_no_warning(device_log, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert devices.select_device("auto").type == "cpu"
    assert device_log.text == ""


@requires_no_gpu
def test_cuda_is_rejected_without_a_gpu():
    assert devices.select_device("auto").type == "cpu"
    with pytest.raises(InvalidInputError, match="--device cuda cannot be used"):
        devices.select_device("cuda")


def test_gpu_unsupported_by_the_torch_build_is_skipped(device_log, monkeypatch):
    capabilities = [(6, 1)]
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(capabilities))
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: capabilities[index])
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda index: "GTX 1080")
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_100", "sm_75", "sm_90a", "compute_120"])
    assert devices.select_device("auto") == torch.device("cpu")
    assert "GTX 1080 has compute capability 6.1" in device_log.text
    with pytest.raises(InvalidInputError, match=r"needs 7\.5"):
        devices.select_device("cuda")
    capabilities.append((7, 5))
    assert {devices.select_device("auto") for _ in range(3)} == {torch.device("cuda", 1)}


def test_device_tensor_is_shared_by_threads_and_freed_with_its_array():
    features = np.zeros((2000, 3), np.float32)
    device = torch.device("meta")
    with ThreadPoolExecutor(4) as pool:
        references = list(map(weakref.ref, pool.map(devices.get_shared_tensor, [features] * 4, [device] * 4)))
    for reference in references:
        assert reference() is devices.get_shared_tensor(features, device)
    del features
    assert references[0]() is None
