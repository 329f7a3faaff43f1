"""What the trainer makes of each kind of record, on a real broker and a real store."""

import asyncio
import contextlib
import json
from datetime import UTC, datetime

import pytest

from feedsieve.schemas.events import DeadLetter
from feedsieve.schemas.settings import load_settings
from feedsieve.streams.kafka import KafkaStream
from feedsieve.trainer.intake import Intake
from feedsieve.trainer.service import TRAINER
from feedsieve.trainer.store import Store
from tests.streams.helpers import becomes, values
from tests.support.commands import PICTURES
from tests.support.image_host import ImageHost
from tests.support.pipeline import judge


@pytest.fixture
def settings(kafka, tmp_path):
    return load_settings(home=tmp_path, kafka=kafka.fresh_settings(partitions=1).model_dump())


@pytest.fixture
def store(settings):
    with Store(settings) as store:
        yield store


@contextlib.asynccontextmanager
async def taking_in(settings):
    with Store(settings) as store:
        async with KafkaStream(settings.kafka, TRAINER) as stream:
            intake = Intake(stream, store, settings)
            task = asyncio.create_task(intake.run())
            try:
                yield intake
            finally:
                task.cancel()
                with contextlib.suppress(asyncio.CancelledError):
                    await task


def label(post_id, value="fake", **post):
    post = {"id": post_id, "text": f"post {post_id}", "domain": "garden"} | post
    return json.dumps({"post_id": post_id, "label": value, "post": post}).encode()


async def test_bad_records_are_set_aside_with_their_cause(kafka, settings, store):
    topics = settings.kafka.topics
    labels = [b"junk", (b"key", None), b'{"post_id": 1}', label(2)]
    await kafka.produce(topics.labels, labels, partition=0)
    await kafka.produce(topics.verdicts, [b"[" * 100_000])
    await kafka.produce(topics.evidence, [b"{}"])
    async with taking_in(settings) as intake:
        await becomes(intake.counts.total, 6)

    letters = map(DeadLetter.model_validate_json, await values(kafka, topics.dead_letters))
    assert sorted((x.source.topic, x.cause.split(":")[0]) for x in letters) == [
        (topics.evidence, "verdict"),
        (topics.labels, "Invalid JSON"),
        (topics.labels, "label"),
        (topics.labels, "the value is null"),
        (topics.verdicts, "Invalid JSON"),
    ]
    assert await kafka.committed(settings.kafka.group_id, topics.labels) == {0: 4}
    assert len(store.labelled("garden", 10)) == 1


async def test_a_label_without_a_time_takes_its_records_and_so_repeats_harmlessly(
    kafka, settings, store
):
    topic, written_at = settings.kafka.topics.labels, datetime(2024, 5, 1, tzinfo=UTC)
    await kafka.create_topic(topic, 1, {"retention.ms": "-1"})
    async with kafka.producer() as producer:
        for value in (label(1, "real"), label(2, "fake"), label(1, "fake"), label(2, "real")):
            await producer.send(topic, value, timestamp_ms=int(written_at.timestamp() * 1000))

    seen = []
    for group in ("first", "again"):
        settings.kafka.group_id += group
        async with taking_in(settings) as intake:
            await becomes(intake.counts.total, 4)
        seen.append([row._replace(key=0) for row in store.labelled("garden", 10)])
    assert seen[0] == seen[1]
    assert [row.is_fake for row in seen[0]] == [True, False]
    assert {row.labelled_at.replace(microsecond=0) for row in seen[0]} == {written_at}


async def test_a_labels_images_are_fetched_while_other_labels_pass(kafka, settings, store):
    topic, group = settings.kafka.topics.labels, settings.kafka.group_id
    with ImageHost(PICTURES) as host:
        settings.fetch.allow_hosts = [host.authority]
        stalled = label(1, images=[host.url("slow/3/shark.jpg"), host.url("status/404")])
        await kafka.produce(topic, [stalled, label(2)], partition=0)
        async with taking_in(settings) as intake:
            await becomes(intake.counts.total, 1)
        assert await kafka.committed(group, topic) == {}

        async with taking_in(settings) as intake:
            await becomes(intake.counts.total, 2)
    contents = store.contents(row.key for row in store.labelled("garden", 10)).values()
    assert {content.text: len(content.images) for content in contents} == {"post 1": 1, "post 2": 0}


async def test_labels_do_not_wait_for_a_backlog_of_verdicts(kafka, settings, scorer):
    topics, backlog = settings.kafka.topics, 30_000
    [verdict] = await judge(scorer, [{"id": "NUMBER", "text": "hello"}])
    value = verdict.model_dump_json().encode()
    await kafka.create_topic(topics.labels, 1)
    verdicts = (value.replace(b"NUMBER", b"%d" % n) for n in range(backlog))
    await kafka.produce(topics.verdicts, verdicts, partition=0)
    async with kafka.producer() as producer, taking_in(settings) as intake:
        await becomes(lambda: bool(intake.counts), True)
        await producer.send_and_wait(topics.labels, label(1))
        await becomes(lambda: intake.counts[topics.labels], 1)
        assert intake.counts[topics.verdicts] < backlog
