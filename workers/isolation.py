"""Tells a post that breaks the model from a model that is down."""

from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

import stamina

from ..model_repo.scorer import Scorer
from ..schemas.errors import BadRecordError, FeedsieveError, OutageError

T = TypeVar("T")
R = TypeVar("R")


async def call_patiently(
    scorer: Scorer, call: Callable[[Sequence[T]], Awaitable[Sequence[R]]], batch: Sequence[T]
) -> Sequence[R | BadRecordError]:
    """Wait out outages. If a healthy model fails a batch, halve it until the culprit is alone."""
    async for attempt in stamina.retry_context(
        OutageError, attempts=None, timeout=None, wait_max=2
    ):
        with attempt:
            if attempt.num > 1:
                await scorer.check()
            try:
                return await _call_twice(scorer, call, batch)
            except BadRecordError as error:
                if len(batch) == 1:
                    return [error]
    middle = len(batch) // 2
    return [
        *await call_patiently(scorer, call, batch[:middle]),
        *await call_patiently(scorer, call, batch[middle:]),
    ]


async def _call_twice(
    scorer: Scorer, call: Callable[[Sequence[T]], Awaitable[Sequence[R]]], batch: Sequence[T]
) -> Sequence[R]:
    """The first failure may have been the end of an outage, so it blames nobody."""
    for _ in range(2):
        try:
            return await call(batch)
        except FeedsieveError:
            raise
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"[:500]
        await scorer.check()
    raise BadRecordError(f"the model fails on this post: {cause}")
