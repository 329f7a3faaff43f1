"""Waiting for a state, without a lock around the code that changes it."""

import asyncio
from collections.abc import Callable


class Changes:
    """Whoever changes the state calls `notify`; whoever needs a certain state awaits `until`."""

    def __init__(self) -> None:
        self._event = asyncio.Event()

    def notify(self) -> None:
        self._event.set()

    async def until(self, holds: Callable[[], object]) -> None:
        while not holds():
            self._event.clear()
            await self._event.wait()
