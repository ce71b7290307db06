"""The `morrow` command: its options, one renderer for each result type, and the exit status."""

import ctypes
import gc
import sys

_GC_THRESHOLDS = (200_000, 20, 20)
_M_ARENA_MAX = -8  # from glibc's malloc.h


def main() -> None:
    """Configure the process, and run the command that `sys.argv` names."""
    from morrow.cli.app import app

    # The libraries create millions of objects that are never garbage. Scanning them, during import and again at exit,
    # takes seconds and frees nothing.
    gc.set_threshold(*_GC_THRESHOLDS)
    if sys.platform == "linux":  # one malloc arena per thread would retain about 25% more memory
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        app(prog_name="morrow")
    finally:
        gc.freeze()
