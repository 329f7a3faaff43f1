"""Errors, by what the caller should do about them."""

from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import ValidationError

from .events import ImageStatus


class FeedsieveError(Exception):
    """Something a person has to fix. The message is one line that names the cause."""


class OutageError(FeedsieveError):
    """A server is away. Commands report it at start-up; a running worker waits it out."""


class BadRecordError(FeedsieveError):
    """This record can never work, so it becomes a dead letter."""


class ImageError(Exception):
    """One image could not be had. Its post is scored without it."""

    def __init__(self, status: ImageStatus) -> None:
        super().__init__(status)
        self.status = status


def describe(error: ValidationError) -> str:
    """Name the first faults in one line, without quoting the input, which may be private."""
    faults = error.errors(include_url=False, include_input=False)[:3]
    return "; ".join(
        f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}".removeprefix(": ") for fault in faults
    )


@contextmanager
def unwrapped() -> Iterator[None]:
    """Raise the first failure of a task group as itself, so that callers can catch it."""
    try:
        yield
    except ExceptionGroup as group:
        error: Exception = group
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        raise error from error.__cause__
