"""One round of the loop, on a file of labelled posts."""

from collections.abc import Iterator
from pathlib import Path

import structlog

from ..model_repo.registry import Registry
from ..schemas.errors import FeedsieveError
from ..schemas.events import Decision
from ..schemas.settings import Settings
from .labels import import_labels
from .loop import Loop
from .store import Store

log = structlog.get_logger()


def adapt(path: Path, settings: Settings, domain: str | None = None) -> Iterator[Decision]:
    """The labels join those in the store, so a refused file still counts toward the next."""
    registry = Registry.of(settings)
    with registry.sole_trainer(), Store(settings) as store:
        before = store.label_counts()
        if unmapped := import_labels(path, settings, store, domain).unmapped:
            log.warning(
                "labels left out, as neither fake nor real", values=dict(unmapped.most_common(10))
            )
        after = store.label_counts()
        if not after:
            raise FeedsieveError(f"{path} has no post that is labelled fake or real")
        changed = [name for name in after if after[name] != before.get(name)]
        loop = Loop(settings, store, registry)
        for name in sorted(changed or after):
            yield from loop.round(name)
