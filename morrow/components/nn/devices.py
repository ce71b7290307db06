"""Device selection, and the memory and streams of a GPU."""

import itertools
import logging
import re
import shutil
import threading
import weakref
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np
import torch
from torch import Tensor

from morrow.components.domain.errors import GpuOutOfMemoryError, InvalidInputError
from morrow.components.domain.messages import Message

log = logging.getLogger(__name__)
_round_robin_counter = itertools.count()
_lock = threading.Lock()
_device_tensors: dict[tuple[int, torch.device], Tensor] = {}
_idle_streams: dict[torch.device, list[torch.cuda.Stream]] = defaultdict(list)


def _explain_unsupported_gpu(index: int) -> Message | None:
    """Return why GPU `index` is too old for this PyTorch build, or None if it is supported.

    PyTorch reports such a GPU as available, and fails at the first kernel launch.
    """
    supported = [int(number) for number in re.findall(r"sm_(\d+)", " ".join(torch.cuda.get_arch_list()))]
    major, minor = torch.cuda.get_device_capability(index)
    if 10 * major + minor >= min(supported, default=0):
        return None
    return Message(
        "{gpu} has compute capability {capability}, and PyTorch {version} needs {min_capability} or higher.",
        gpu=torch.cuda.get_device_name(index),
        capability=f"{major}.{minor}",
        version=torch.__version__,
        min_capability=min(supported) / 10,
    )


def _explain_missing_cuda() -> Message | None:
    """Return why PyTorch cannot use an installed NVIDIA driver, or None on a machine without that driver."""
    if shutil.which("nvidia-smi") is None:
        return None
    if not torch.backends.cuda.is_built():
        return Message(
            "An NVIDIA driver is installed, but PyTorch {version} is a CPU-only build. "
            "Install a CUDA build from https://pytorch.org/get-started/locally/.",
            version=torch.__version__,
        )
    try:
        torch.cuda.init()
    except RuntimeError as error:  # torch.cuda.is_available() hides this reason, such as an outdated driver
        return Message("PyTorch {version} cannot initialize CUDA: {error}", version=torch.__version__, error=error)
    return None


@cache
def _warn_once(message: str) -> None:
    log.warning("%s", message)


def select_device(requested_device: str) -> torch.device:
    """Resolve a device name. `auto` is CUDA if a GPU is usable, and calls take the usable GPUs in round-robin order."""
    if requested_device not in ("auto", "cuda"):
        return torch.device(requested_device)
    gpu_count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    unsupported_reasons = [_explain_unsupported_gpu(index) for index in range(gpu_count)]
    usable_indices = [index for index, reason in enumerate(unsupported_reasons) if reason is None]
    if usable_indices:
        return torch.device("cuda", usable_indices[next(_round_robin_counter) % len(usable_indices)])
    reason = unsupported_reasons[0] if gpu_count else _explain_missing_cuda()
    if requested_device == "cuda":
        reason = reason or Message("PyTorch {version} finds no GPU.", version=torch.__version__)
        raise InvalidInputError(Message("--device cuda cannot be used. {reason} Use --device cpu.", reason=reason))
    if reason:
        _warn_once(Message("{reason} Training uses the CPU.", reason=reason))
    return torch.device("cpu")


def get_shared_tensor(array: np.ndarray, device: torch.device) -> Tensor:
    """Return the one copy of `array` on `device`, which all trainings share. It is freed when `array` is."""
    if device.type == "cpu":
        return torch.as_tensor(array)
    key = (id(array), device)
    with _lock:
        if key not in _device_tensors:
            _device_tensors[key] = torch.tensor(array, device=device)  # a blocking copy, so any stream may read it
            weakref.finalize(array, _device_tensors.pop, key)
        return _device_tensors[key]


@contextmanager
def _use_exclusive_stream(device: torch.device) -> Iterator[None]:
    """Run the block on a CUDA stream of its own, so that small models run concurrently.

    Streams are pooled, because memory freed on one stream is not reused by another.
    """
    with _lock:
        stream = _idle_streams[device].pop() if _idle_streams[device] else torch.cuda.Stream(device)
    try:
        with torch.cuda.device(device), torch.cuda.stream(stream):
            yield
    finally:
        _idle_streams[device].append(stream)


@contextmanager
def convert_out_of_memory_error() -> Iterator[None]:
    """Raise `GpuOutOfMemoryError`, with remedies, in place of torch's out-of-memory error."""
    try:
        yield
    except torch.OutOfMemoryError:
        raise GpuOutOfMemoryError(
            Message(
                "The GPU ran out of memory. Lower `batch` or `hidden` in the recipe, shorten the history with --since, "
                "train fewer --models at once, or use --device cpu."
            )
        ) from None


@contextmanager
def use_device(device: torch.device) -> Iterator[None]:
    """Configure torch's threads and, on a GPU, the stream and error handling for one training."""
    # The kernels have their own threads. With one torch thread, torch's sums do not depend on the core count.
    torch.set_num_threads(1)
    if device.type != "cuda":
        yield
        return
    # With autograd's multithreading, the backward passes of all models would run on one shared thread.
    with convert_out_of_memory_error(), _use_exclusive_stream(device), torch.autograd.set_multithreading_enabled(False):
        yield
