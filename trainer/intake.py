"""From the verdicts, evidence and labels topics into the store."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

from ..schemas.errors import BadRecordError, unwrapped
from ..schemas.events import Evidence, Label, Verdict
from ..schemas.settings import Settings
from ..streams.base import Message, Outcome, Record, Stream
from ..workers.records import dead_letter, parse
from .labels_images import carried_images
from .store import Store

BATCH_SIZE = 1024
# Each write waits for the disk, so a trickle is left to gather.
_GATHER_SECONDS = 0.1
# Labels whose images are fetched together, and how many may wait for their turn.
_FETCHED_AT_ONCE, _MAX_WAITING = 64, 4096
_EPOCH = datetime.fromtimestamp(0, UTC)

Event = Verdict | Evidence | Label


class Intake:
    """A record is settled only once the store has it. `counts` tallies them by topic."""

    def __init__(self, stream: Stream, store: Store, settings: Settings) -> None:
        self.counts = Counter[str]()
        self._stream = stream
        self._store = store
        self._settings = settings
        topics = settings.kafka.topics
        self._kinds: dict[str, type[Event]] = {
            topics.verdicts: Verdict,
            topics.evidence: Evidence,
            topics.labels: Label,
        }
        self._pictured = asyncio.Queue[tuple[Record, Label]](_MAX_WAITING)
        self._writer = ThreadPoolExecutor(1, "intake")

    async def run(self) -> None:
        """Work until the stream ends."""
        with self._writer, unwrapped():
            async with asyncio.TaskGroup() as tasks:
                fetching = tasks.create_task(self._keep_fetching())
                while records := await self._stream.read(BATCH_SIZE):
                    await self._take(records)
                    if len(records) < BATCH_SIZE // 2:
                        await asyncio.sleep(_GATHER_SECONDS)
                await self._pictured.join()
                fetching.cancel()

    async def _take(self, records: Sequence[Record]) -> None:
        ready: dict[Record, Event] = {}
        refused = []
        for record in records:
            try:
                event = self._parse(record)
            except BadRecordError as error:
                letter = dead_letter(record, str(error))
                message = Message("dead_letters", letter.key, letter.model_dump_json().encode())
                refused.append(Outcome(record, [message]))
                continue
            if isinstance(event, Label) and event.post and event.post.images:
                await self._pictured.put((record, event))
            else:
                ready[record] = event
        if ready:
            await self._keep(ready, {})
        if refused:
            await self._stream.settle(refused)
            self.counts["dead_letters"] += len(refused)

    def _parse(self, record: Record) -> Event:
        kind, limit = self._kinds[record.topic], self._settings.pipeline.max_record_bytes
        if record.value is None:
            raise BadRecordError("the value is null")
        if kind is Label and len(record.value) > limit:
            raise BadRecordError(f"the record is larger than the limit of {limit} bytes")
        event = parse(record.value, kind)
        if isinstance(event, Label):
            event.labelled_at = event.labelled_at or _written_at(record)
        return event

    async def _keep_fetching(self) -> None:
        """These labels go their own way, so that a slow image host holds up nothing else."""
        waiting = self._pictured
        while True:
            labels = dict([await waiting.get()])
            while len(labels) < _FETCHED_AT_ONCE and not waiting.empty():
                labels.update([waiting.get_nowait()])
            await self._keep(labels, await carried_images(labels.values(), self._settings))
            for _ in labels:
                waiting.task_done()

    async def _keep(self, events: Mapping[Record, Event], images: Mapping[str, bytes]) -> None:
        def write() -> None:
            self._store.add(
                verdicts=[event for event in events.values() if isinstance(event, Verdict)],
                evidence=[event for event in events.values() if isinstance(event, Evidence)],
                labels=[event for event in events.values() if isinstance(event, Label)],
                images=images,
            )

        await asyncio.wrap_future(self._writer.submit(write))
        await self._stream.settle([Outcome(record, ()) for record in events])
        self.counts.update(record.topic for record in events)


def _written_at(record: Record) -> datetime | None:
    """The same at each redelivery. The offset orders the records of one millisecond."""
    if record.timestamp is not None and record.timestamp > 0:
        with contextlib.suppress(OverflowError):  # A producer can write any number there.
            since = timedelta(milliseconds=record.timestamp, microseconds=record.offset % 1000)
            return _EPOCH + since
    return None
