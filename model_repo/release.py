"""A release: the immutable manifest of everything that decides a verdict."""

import hashlib
from datetime import datetime
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

Blob = str
"""The name of a file in the registry: its SHA-256, then its suffix."""


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True)


def short_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


class Pretrained(_Frozen):
    """A file that comes from the hub or a folder, and is not kept in the registry."""

    repository: str
    file: str
    sha256: str = Field(pattern="^[0-9a-f]{64}$")


class Graph(_Frozen):
    """An ONNX graph that reads its pretrained weights in place, from their own file."""

    onnx: Blob
    pretrained: Pretrained


class Trunks(_Frozen):
    """What never changes while a process serves."""

    tokenizer: Pretrained
    text: Graph
    image: Graph
    idf: Blob
    patch_graph: Blob

    @property
    def id(self) -> str:
        return short_hash(self.model_dump_json(exclude_defaults=True).encode())


class Calibration(_Frozen):
    """Turns a patch's output into log-odds."""

    scale: float
    shift: float


class Scoring(_Frozen):
    patch: Blob
    calibration: Calibration
    threshold: float = Field(ge=0, le=1)

    def scores_as(self, other: "Scoring") -> bool:
        return (self.patch, self.calibration) == (other.patch, other.calibration)


class Domain(Scoring):
    audit_rate: float = Field(ge=0, le=1)
    false_alarms: float = Field(0.1, description="Real posts to review, where no budget is set.")
    base_rate: float = Field(0.5, description="The share of fakes that it is calibrated to.")
    base: Blob = Field(description="The patch before any moderator's label, where fits start.")
    reference: Blob | None = Field(None, description="Features of some of its training posts.")
    labels_until: datetime | None = Field(None, description="It saw no label that came later.")
    previous: Scoring | None = Field(None, description="What its last promotion replaced.")
    languages: list[str] = Field([], description="Validated by labels, beside the release's own.")


class Release(_Frozen):
    format: Literal[1] = 1
    model: str
    created_at: datetime
    trunks: Trunks
    domains: dict[str, Domain] = Field(min_length=1)
    router: Blob = Field(description="One row for each domain, in the order of `domains`.")
    image_domain: str = Field(description="Scores the posts that have no text to route by.")
    languages: list[str] = Field(description="Those that it was validated on.")
    probe_scores: list[float | None] = Field([], description="Its answers to the probe posts.")
