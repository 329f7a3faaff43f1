"""From a record's bytes to a post, or to a dead letter."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, TypeVar

import pydantic_core
from pydantic import BaseModel, ValidationError

from ..schemas.errors import BadRecordError, describe
from ..schemas.events import DeadLetter, Post, Source
from ..streams.base import Record

# These keep every output below the 1 MB that a broker accepts by default.
MAX_PASSTHROUGH_BYTES = 64 << 10
_MAX_KEPT_VALUE = 512 << 10
_MAX_KEPT_ENVELOPE = 32 << 10

# JavaScript and Java write half of an emoji when they cut a text between its two escapes.
_LONE_SURROGATE = re.compile(
    rb"(\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2})|\\ud[89a-f][0-9a-f]{2}", re.IGNORECASE
)

Event = TypeVar("Event", bound=BaseModel)


def read_record(record: Record, max_bytes: int) -> Post:
    if record.value is None:
        return _deletion(record.key)
    if len(record.value) > max_bytes:
        raise BadRecordError(f"the record is larger than the limit of {max_bytes} bytes")
    return parse(record.value, Post)


def parse(value: bytes, kind: type[Event]) -> Event:
    try:
        return kind.model_validate_json(value)
    except ValidationError as error:
        if (mended := _mend(value)) == value:
            raise BadRecordError(describe(error)) from None
    event = parse(mended, kind)
    for name in ("id", "post_id"):
        if "\ufffd" in str(getattr(event, name, "")):
            raise BadRecordError(f"{name}: not valid Unicode")
    return event


def passthrough(value: bytes, names: Sequence[str]) -> dict[str, Any]:
    fields = pydantic_core.from_json(_mend(value))
    kept = {name: fields[name] for name in names if name in fields}
    if len(pydantic_core.to_json(kept)) > MAX_PASSTHROUGH_BYTES:
        raise BadRecordError(f"the fields to pass through exceed {MAX_PASSTHROUGH_BYTES} bytes")
    return kept


def source_of(record: Record) -> Source:
    return Source(topic=record.topic, partition=record.partition, offset=record.offset)


def dead_letter(record: Record, cause: str) -> DeadLetter:
    key, value = record.key, record.value
    header_bytes = sum(len(name) + len(content or b"") + 8 for name, content in record.headers)
    headers_fit = header_bytes <= _MAX_KEPT_ENVELOPE
    return DeadLetter(
        cause=cause,
        source=source_of(record),
        key=key and key[:_MAX_KEPT_ENVELOPE],
        headers=list(record.headers) if headers_fit else [],
        value=value and value[:_MAX_KEPT_VALUE],
        truncated=len(value or b"") > _MAX_KEPT_VALUE
        or len(key or b"") > _MAX_KEPT_ENVELOPE
        or not headers_fit,
        failed_at=datetime.now(UTC),
    )


def _deletion(key: bytes | None) -> Post:
    try:
        return Post(id=(key or b"").decode(), op="delete")
    except ValueError:
        raise BadRecordError("a null value deletes a post, but the key is no post id") from None


def _mend(value: bytes) -> bytes:
    return _LONE_SURROGATE.sub(lambda match: match[1] or rb"\ufffd", value)
