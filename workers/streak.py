"""Tells a topic that holds no posts from a burst of junk among them."""

from ..streams.base import Record

# Records come a partition at a time, so junk in one alone may have good ones waiting beside it.
_ONE_PARTITION_FACTOR = 10


class Streak:
    """`complaint` is set once the bad records in a row are too many. No `limit`, no complaint."""

    def __init__(self, limit: int | None) -> None:
        self.complaint: str | None = None
        self._limit = limit
        self._length = 0
        self._partitions: set[int] = set()

    def good(self) -> None:
        if self._length:
            self._length, self._partitions, self.complaint = 0, set(), None

    def bad(self, record: Record, cause: str) -> None:
        self._length += 1
        self._partitions.add(record.partition)
        factor = _ONE_PARTITION_FACTOR if len(self._partitions) == 1 else 1
        if self._limit and self._length >= self._limit * factor:
            self.complaint = (
                f"stopped after {self._length} bad records in a row, which suggests that "
                f"{record.topic} holds no posts (FEEDSIEVE_PIPELINE__MAX_DEAD_LETTER_STREAK). "
                f"The last, at partition {record.partition}, offset {record.offset}: {cause}"
            )
