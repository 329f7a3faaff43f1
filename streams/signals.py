"""Running a service until it is asked to stop."""

import asyncio
import contextlib
import signal
from collections.abc import Coroutine
from typing import Any

import uvloop


def run_until_signalled(service: Coroutine[Any, Any, None]) -> None:
    """SIGTERM or SIGINT cancels the service, which gets to commit what it has finished."""

    async def guarded() -> None:
        task = asyncio.create_task(service)
        for stop in (signal.SIGTERM, signal.SIGINT):
            # A second cancellation would interrupt the last commit.
            task.get_loop().add_signal_handler(stop, lambda: task.cancelling() or task.cancel())
        with contextlib.suppress(asyncio.CancelledError):
            await task

    uvloop.run(guarded())
