import asyncio

import pytest

from feedsieve.streams.memory import MemoryStream


async def test_closing_ends_the_stream_after_its_last_record():
    stream = MemoryStream([b"first"])
    stream.feed(None, key=b"gone")
    records = await stream.read(10)
    waiting = asyncio.create_task(stream.read(10))
    await asyncio.sleep(0)
    stream.close()

    assert [(r.key, r.value) for r in records] == [(None, b"first"), (b"gone", None)]
    assert await waiting == []
    with pytest.raises(ValueError, match="closed"):
        stream.feed(b"late")
