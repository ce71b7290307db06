"""A spin-waiting thread pool for the tasks of a pass.

Waking a thread takes a tenth of a training step, so workers stay in compiled code between passes and poll shared
counters for tasks. The calling thread runs tasks too, and never waits for a worker that has not started.
"""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from morrow.components.domain.machine import compile_kernel, get_core_count
from morrow.components.nn.cpu.backward import run_group_backward
from morrow.components.nn.cpu.forward import run_group_forward
from morrow.components.nn.cpu.layout import SEQUENCE_COUNT, KernelArguments
from morrow.components.nn.cpu.packing import pack_weights, unpack_gradients
from morrow.components.nn.cpu.vector import jit_helper

PACK, FORWARD, BACKWARD, UNPACK = range(4)  # phases
_PHASE, _UNCLAIMED_TASKS, _UNFINISHED_TASKS, _WORKER_COUNT = range(4)  # indices into the shared `task_state`
_MAX_IDLE_POLLS = 5000  # a worker exits after this many polls without a task, which take 1 to 2 ms

_yield_cpu = types.ExternalFunction("SwitchToThread" if os.name == "nt" else "sched_yield", types.intc())
_threads = ThreadPoolExecutor(max_workers=64, thread_name_prefix="morrow-kernel")
_active_trainings: list[None] = []  # a counter: `append` and `pop` are atomic


@contextmanager
def register_training() -> Iterator[None]:
    """Count the block as one of the concurrent trainings among which the cores are divided.

    One model per core is faster than several threads per model.
    """
    _active_trainings.append(None)
    try:
        yield
    finally:
        _active_trainings.pop()


def _build_atomic_codegen(emit_operation: Callable[..., Any]) -> Any:
    """Return a code generator that calls `emit_operation(builder, address, ...)` for arguments (array, index, ...)."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array = context.make_array(signature.args[0])(context, builder, args[0])
        return emit_operation(builder, builder.gep(array.data, [args[1]]), *args[2:])

    return emit


@intrinsic
def _load_atomic(_: Any, array: Any, index: Any) -> Any:
    emit = _build_atomic_codegen(lambda builder, address: builder.load_atomic(address, "seq_cst", 8))
    return types.int64(array, types.intp), emit


@intrinsic
def _add_atomic(_: Any, array: Any, index: Any, amount: Any) -> Any:
    """Add `amount` to `array[index]` and return the previous value."""
    emit = _build_atomic_codegen(lambda builder, address, amount: builder.atomic_rmw("add", address, amount, "seq_cst"))
    return types.int64(array, types.intp, types.int64), emit


@intrinsic
def _store_atomic(_: Any, array: Any, index: Any, value: Any) -> Any:
    emit = _build_atomic_codegen(lambda builder, address, value: builder.atomic_rmw("xchg", address, value, "seq_cst"))
    return types.int64(array, types.intp, types.int64), emit


@jit_helper
def _run_next_task(arguments: KernelArguments, task_state: np.ndarray) -> bool:
    """Claim and run one task of the current phase. If there is none, yield the CPU and return False."""
    task = -1
    if _load_atomic(task_state, _UNCLAIMED_TASKS) > 0:
        task = _add_atomic(task_state, _UNCLAIMED_TASKS, -1) - 1
    if task < 0:
        _yield_cpu()
        return False
    phase = task_state[_PHASE]
    chunk_count = -(-arguments.batch_state[SEQUENCE_COUNT] // arguments.layout.chunk_size)
    if phase == PACK:
        pack_weights(arguments, task)
    elif phase == FORWARD:
        run_group_forward(arguments, task, chunk_count)
    elif phase == BACKWARD:
        run_group_backward(arguments, task, chunk_count)
    else:
        unpack_gradients(arguments, task, arguments.layout.group_count)
    _add_atomic(task_state, _UNFINISHED_TASKS, -1)
    return True


@compile_kernel
def _run_worker(
    arguments: KernelArguments, task_state: np.ndarray, worker_index: int, first_phase: int, last_phase: int
) -> None:
    """As worker 0, publish each phase's tasks and run tasks until all are finished.

    The other workers are passed an empty range of phases. They run tasks until they have been idle for
    `_MAX_IDLE_POLLS` polls or the worker count falls to their index.
    """
    idle_polls = 0
    while worker_index and idle_polls < _MAX_IDLE_POLLS and worker_index < _load_atomic(task_state, _WORKER_COUNT):
        idle_polls = 0 if _run_next_task(arguments, task_state) else idle_polls + 1
    for phase in range(first_phase, last_phase + 1):
        task_count = arguments.layout.pack_task_count if phase in (PACK, UNPACK) else arguments.layout.group_count
        task_state[_PHASE] = phase
        _store_atomic(task_state, _UNFINISHED_TASKS, task_count)
        _store_atomic(task_state, _UNCLAIMED_TASKS, task_count)
        while _load_atomic(task_state, _UNFINISHED_TASKS):
            _run_next_task(arguments, task_state)


class WorkerPool:
    """Runs the kernels of one network on its share of the cores."""

    def __init__(self, arguments: KernelArguments) -> None:
        self._arguments = arguments
        self._task_state = np.zeros(4, np.int64)
        self._core_count = get_core_count()
        self._workers: dict[int, Future[None]] = {}

    def run_phases(self, first_phase: int, last_phase: int) -> None:
        """Start any workers that are not running, and run `first_phase` through `last_phase` to completion."""
        core_share = self._core_count // max(1, len(_active_trainings))
        worker_count = min(self._arguments.layout.group_count, core_share)
        self._task_state[_WORKER_COUNT] = worker_count
        for index in range(1, worker_count):
            if index not in self._workers or self._workers[index].done():
                self._workers[index] = _threads.submit(_run_worker, self._arguments, self._task_state, index, 1, 0)
        _run_worker(self._arguments, self._task_state, 0, first_phase, last_phase)
