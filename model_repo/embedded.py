"""The scorer that runs the model in this process."""

import asyncio
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import numpy as np
import structlog

from ..schemas.settings import Settings
from .arrays import Floats, Pixels
from .follower import Follower
from .head import Head
from .pretrained import locate
from .probe import probe_items, probe_picture, verify
from .registry import Registry
from .release import Graph, Release, Trunks
from .scorer import Item, Score, image_matrix
from .tokens import Tokenizer
from .trunks import ImageTrunk, TextTrunk

log = structlog.get_logger()


class LoadedTrunks:
    """The tokenizer and both trunks, ready to run."""

    def __init__(self, trunks: Trunks, registry: Registry, settings: Settings) -> None:
        self.tokenizer = Tokenizer(locate(trunks.tokenizer, settings))

        def arguments(graph: Graph) -> tuple[bytes, Path, str, int]:
            weights = locate(graph.pretrained, settings)
            return registry.blob(graph.onnx), weights, settings.device, settings.threads

        self.text = TextTrunk(*arguments(trunks.text))
        self.image = ImageTrunk(*arguments(trunks.image))

    def score(self, head: Head, items: Sequence[Item]) -> list[Score]:
        texts, domains, images = zip(*items, strict=True)
        tokens, truncated = self.tokenizer.encode(texts)
        return head(tokens, truncated, *self.text(tokens), image_matrix(images), domains)

    def probe(self, head: Head) -> list[float]:
        items = probe_items(self.image(probe_picture()[None])[0])
        return [answer.score for answer in self.score(head, items)]

    def with_probe_scores(self, head: Head) -> Release:
        known = [None if math.isnan(answer) else answer for answer in self.probe(head)]
        return head.release.model_copy(update={"probe_scores": known})


class EmbeddedScorer:
    def __init__(self, settings: Settings) -> None:
        registry = Registry.of(settings)
        if (
            "home" in settings.model_fields_set
            and not settings.home.exists()
            and not settings.registry
        ):
            log.warning("the home does not exist, so the starter serves", home=str(settings.home))
        trunks = registry.release(registry.current()).trunks
        self._trunks = LoadedTrunks(trunks, registry, settings)
        self._follower = Follower(registry, trunks.id, self._trunks.tokenizer)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self._follower.close()

    def refresh(self) -> None:
        """Take up the pointer's release now, and not within a second."""
        self._follower.refresh()

    async def encode(self, pictures: Sequence[Pixels]) -> Sequence[Floats]:
        return list(await asyncio.to_thread(self._trunks.image, np.stack(pictures)))

    async def score(self, items: Sequence[Item]) -> Sequence[Score]:
        return await asyncio.to_thread(self._trunks.score, self._follower.head, items)

    async def check(self) -> None:
        head = self._follower.head
        verify(await asyncio.to_thread(self._trunks.probe, head), head.release.probe_scores)
