"""A cache of scoring responses. Bars change once a day, so most requests repeat an earlier one."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Hashable

from starlette.concurrency import run_in_threadpool
from starlette.responses import Response

_MAX_CACHED_RESPONSES = 64
# With two, a large request does not block a small one. More would only contend for the GIL.
_MAX_CONCURRENT_COMPUTATIONS = 2


class ResponseCache:
    """A least-recently-used cache in which concurrent requests with one key share one computation."""

    def __init__(self) -> None:
        self._tasks: OrderedDict[Hashable, asyncio.Task[Response]] = OrderedDict()
        self._semaphore = asyncio.Semaphore(_MAX_CONCURRENT_COMPUTATIONS)

    async def _compute_in_thread(self, compute_response: Callable[[], Response]) -> Response:
        async with self._semaphore:
            return await run_in_threadpool(compute_response)

    async def get_or_compute(self, key: Hashable, compute_response: Callable[[], Response]) -> Response:
        """Return the response for `key`, which must cover everything that determines it. Errors are not cached."""
        task = self._tasks.pop(key, None) or asyncio.create_task(self._compute_in_thread(compute_response))
        self._tasks[key] = task
        if len(self._tasks) > _MAX_CACHED_RESPONSES:
            self._tasks.popitem(last=False)
        try:
            return await asyncio.shield(task)
        except Exception:
            self._tasks.pop(key, None)
            raise
