"""The CPU core count and just-in-time compilation, for numerical code."""

import os
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

# MLflow copies this file to MODEL/code/morrow/components/domain/, and writes MODEL/MLmodel.
_IS_IN_STORED_MODEL = (Path(__file__).parents[3].parent / "MLmodel").exists()


def get_core_count() -> int:
    """Return `MORROW_THREADS` if it is set, otherwise the number of cores that this process may run on."""
    available_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, int(os.environ.get("MORROW_THREADS") or available_count))


def compile_kernel(function: Callable[..., Any]) -> Any:
    """Return `function` as a numba kernel that releases the GIL, compiles at its first call and is cached on disk."""
    from numba import njit

    # numba invalidates its cache only when the function's own file changes. A checksum of the directory in the name
    # prevents it from running stale inlined code of sibling modules after an upgrade.
    sibling_paths = sorted(Path(function.__code__.co_filename).parent.glob("*.py"))
    checksum = zlib.crc32(b"".join(map(Path.read_bytes, sibling_paths)))
    function.__qualname__ += f"_{checksum:x}"
    kernel = njit(nogil=True, error_model="numpy")(function)
    if _IS_IN_STORED_MODEL:  # the cache consists of pickles, and a registered model must not be modified
        return kernel
    # With a read-only installation and no writable home directory, the kernel is compiled in every process.
    with suppress(RuntimeError):
        kernel.enable_caching()
    return kernel
