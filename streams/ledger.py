"""Which offsets are safe to commit, when records settle in any order."""

from collections import OrderedDict, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from .base import Record

Positions = dict[tuple[str, int], int]
"""An offset for each topic and partition."""


@dataclass(slots=True)
class _Partition:
    # Offsets may have gaps, so each record is numbered by its arrival.
    unsettled: OrderedDict[Record, int] = field(default_factory=OrderedDict)
    arrivals: int = 0
    next_offset: int = 0

    @property
    def position(self) -> int:
        return next(iter(self.unsettled)).offset if self.unsettled else self.next_offset

    @property
    def held(self) -> int:
        return self.arrivals - next(iter(self.unsettled.values()), self.arrivals)


class Ledger:
    """The records that were read and are not yet settled.

    Records are told apart by identity, so a copy from before `clear` cannot settle its redelivery.
    """

    def __init__(self) -> None:
        self._partitions: defaultdict[tuple[str, int], _Partition] = defaultdict(_Partition)

    def __contains__(self, record: Record) -> bool:
        partition = self._partitions.get((record.topic, record.partition))
        return partition is not None and record in partition.unsettled

    def add(self, records: Iterable[Record]) -> None:
        for record in records:
            partition = self._partitions[record.topic, record.partition]
            partition.unsettled[record] = partition.arrivals
            partition.arrivals += 1
            partition.next_offset = record.offset + 1

    def settle(self, record: Record) -> None:
        if partition := self._partitions.get((record.topic, record.partition)):
            partition.unsettled.pop(record, None)

    def clear(self) -> None:
        self._partitions.clear()

    @property
    def positions(self) -> Positions:
        """For each partition, the offset from which reading would have to start again."""
        return {name: partition.position for name, partition in self._partitions.items()}

    @property
    def held(self) -> int:
        """How many records cannot be committed yet: the unsettled, and those behind them."""
        return sum(partition.held for partition in self._partitions.values())
