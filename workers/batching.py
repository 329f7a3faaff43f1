"""Gathers single items into the batches that a model wants."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Callable, Coroutine
from typing import Any, Generic, TypeVar

T = TypeVar("T")

_LINGER_SECONDS = 0.02
# One batch is gathered and sent while the model works on another.
_CALLS_AT_ONCE = 2


class Batcher(Generic[T]):
    """A batch leaves at once, unless it has room and `more_coming` expects more items."""

    def __init__(
        self,
        handle: Callable[[list[T]], Coroutine[Any, Any, None]],
        size: int,
        more_coming: Callable[[], bool],
    ) -> None:
        self._handle = handle
        self._size = size
        self._more_coming = more_coming
        self._waiting: deque[T] = deque()
        self._added = asyncio.Event()

    def add(self, item: T) -> None:
        self._waiting.append(item)
        self._added.set()

    async def run(self) -> None:
        """Work until cancelled."""
        calls = asyncio.Semaphore(_CALLS_AT_ONCE)
        async with asyncio.TaskGroup() as tasks:
            while True:
                await calls.acquire()
                call = tasks.create_task(self._handle(await self._next_batch()))
                call.add_done_callback(lambda _: calls.release())

    async def _next_batch(self) -> list[T]:
        while not self._waiting:
            await self._next_addition()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LINGER_SECONDS):
                while len(self._waiting) < self._size and self._more_coming():
                    await self._next_addition()
        return [self._waiting.popleft() for _ in range(min(self._size, len(self._waiting)))]

    async def _next_addition(self) -> None:
        self._added.clear()
        await self._added.wait()
