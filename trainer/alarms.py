"""Runs the drift tests on what the store receives, and remembers which patches are in doubt."""

import json
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import datetime

from cachetools import LRUCache

from ..schemas.events import Decision
from .drift import WINDOW, Watch, error_drift
from .lessons import note_change
from .workbench import Workbench

_DOUBT_SECONDS = 24 * 3600
_POSTS_AT_ONCE = 1000
# Producers choose domain names, and may make up any number.
_MAX_DOMAINS = 200


class Alarms:
    def __init__(self, bench: Workbench) -> None:
        self._bench = bench
        self._store = bench.store
        self._watches: LRUCache[str, Watch] = LRUCache(_MAX_DOMAINS)
        self._patches: dict[str, str] = {}
        self._groups: LRUCache[str, None] = LRUCache(10 * WINDOW)
        self._labels_seen = Counter[str]()
        # Starting a little way back gives the tests a reference at once.
        earlier = self._store.latest_sampled(3 * WINDOW)
        self._last_key = earlier[0].key - 1 if earlier else 0
        self._doubts: dict[str, tuple[str, float]] = json.loads(self._store.recall("drift") or "{}")

    @property
    def drifting(self) -> frozenset[str]:
        """The patches whose posts are audited more, until a promotion or for a day."""
        return frozenset(patch for patch, until in self._doubts.values() if until > time.time())

    def settle(self, domain: str) -> None:
        self._doubts.pop(domain, None)
        self._store.remember("drift", json.dumps(self._doubts))

    def check(self, serving: str, labels: Mapping[str, tuple[int, datetime]]) -> list[Decision]:
        alarms = []
        for domain, patch, what, figures in (*self._in_posts(), *self._in_errors(labels)):
            now = time.time()
            self._doubts = {name: doubt for name, doubt in self._doubts.items() if doubt[1] > now}
            self._doubts[domain] = patch, now + _DOUBT_SECONDS
            self._store.remember("drift", json.dumps(self._doubts))
            reason = f"{what}; its audit rate rises, and only labels can promote a new patch"
            alarms.append(
                Decision(
                    action="drift", domain=domain, release=serving, reason=reason, figures=figures
                )
            )
        return alarms

    def _in_posts(self) -> Iterator[tuple[str, str, str, dict[str, float]]]:
        sample = self._store.sampled(self._last_key, _POSTS_AT_ONCE)
        if not sample:
            return
        self._last_key = sample[-1].key
        # The tests take posts to be independent, which reposts are not.
        distinct = []
        for post in sample:
            if post.group_id not in self._groups:
                distinct.append(post)
            self._groups[post.group_id] = None
        features, found = self._bench.features([post.key for post in distinct])
        if features is None:
            return
        kept = (post for post, there in zip(distinct, found, strict=True) if there)
        for post, text in zip(kept, features.text, strict=True):
            domain = self._bench.domain_in(post.release, post.patch)
            watch = self._watches.setdefault(post.domain, Watch())
            if domain and self._patches.setdefault(post.patch, domain.patch) != domain.patch:
                self._patches[post.patch] = domain.patch
                for each in self._watches.values():
                    each.forget_scores()
            if figures := watch.see(post.key, text, post.score):
                note_change(self._store, post.domain, watch.window_start)
                yield post.domain, post.patch, "its posts have changed", figures

    def _in_errors(
        self, labels: Mapping[str, tuple[int, datetime]]
    ) -> Iterator[tuple[str, str, str, dict[str, float]]]:
        for domain, (count, _) in labels.items():
            if count - self._labels_seen[domain] >= 25 and domain not in self._doubts:
                self._labels_seen[domain] = count
                if figures := error_drift(self._store.labelled(domain, 500)):
                    yield (
                        domain,
                        domain,
                        "its scores are further from the labels than before",
                        figures,
                    )
