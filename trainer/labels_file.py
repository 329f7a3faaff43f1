"""Labels, or labelled posts, from JSON Lines or a spreadsheet."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import AliasChoices, ConfigDict, Field, ValidationError

from ..schemas.errors import BadRecordError, FeedsieveError, describe
from ..schemas.events import Label, Post, PostId
from ..streams.base import Record
from ..workers.policy import Case, decide
from ..workers.records import parse
from .labels_sheet import LineError, read_sheet, read_time


class LabelFile(NamedTuple):
    labels: dict[int, Label]
    """By line."""
    blank: int
    """Rows of a spreadsheet that nobody has labelled yet."""


class _Row(Post):
    """The fields of a post, with those of its label beside them."""

    model_config = ConfigDict(extra="allow")

    id: PostId = Field(validation_alias=AliasChoices("post_id", "id"))


def read_labels(path: Path, domain: str | None = None) -> LabelFile:
    """Read the whole file, or name its first bad line. `domain` overrides each row's."""
    labels: dict[int, Label] = {}
    blank = 0
    try:
        for line, source in _sources(path):
            if isinstance(source, dict) and "label" not in source:
                blank += 1
                continue
            try:
                labels[line] = _label(source, domain)
            except ValidationError as error:
                raise LineError(line, describe(error)) from None
            except BadRecordError as error:
                raise LineError(line, error) from None
    except LineError as error:
        raise FeedsieveError(f"{path}, {error}") from None
    if not labels:
        raise FeedsieveError(f"{path} holds no labels")
    # Where times cannot tell two decisions apart, the lower row is the later.
    last = {(str(x.post_id), x.verdict_id, x.labelled_at): line for line, x in labels.items()}
    return LabelFile({line: labels[line] for line in sorted(last.values())}, blank)


def _sources(path: Path) -> Iterator[tuple[int, str | dict[str, object]]]:
    try:
        text = path.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise LineError(line, 'not UTF-8: save the file as UTF-8 ("CSV UTF-8")') from None
    if text.lstrip().startswith("{"):
        lines = enumerate(re.split(r"\r\n?|\n", text), 1)
        yield from ((number, line.lstrip("\ufeff")) for number, line in lines if line.strip())
    elif text.strip():
        yield from read_sheet(text)


def _label(source: str | dict[str, object], domain: str | None) -> Label:
    row = parse(source.encode(), _Row) if isinstance(source, str) else _Row.model_validate(source)
    fields: dict[str, Any] = {**(row.model_extra or {}), "post_id": row.id}
    fields["domain"] = domain or row.domain
    if time := fields.pop("labelled_at", None):
        fields["labelled_at"] = read_time(str(time).strip())
    if row.text is not None or row.images:
        fields["post"] = row.model_dump(include={"id", "text", "images", "domain", "language"})
    label = Label.model_validate(fields)
    if label.post and not label.verdict_id:
        # The id may be another file's or the feed's. This joins only a verdict on this very post.
        label.verdict_id = _version_of(label.post)
    return label


def _version_of(post: Post) -> str:
    case = Case(Record(None, "", 0, 0), post, text="", truncated=False)
    return decide(case, None, datetime.now(UTC)).verdict_id
