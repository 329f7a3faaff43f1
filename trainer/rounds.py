"""One round for one domain: fit a candidate, and say what the gate makes of it."""

from collections import Counter
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from ..model_repo.arrays import Floats
from ..model_repo.networks.export import patch_tensors
from ..model_repo.release import Domain, Release, Scoring
from .calibration import review_threshold
from .candidate import Candidate
from .gate import MIN_LABELS, Ruling, judge, shortfall, validated_languages
from .labellers import contrarians
from .lessons import Lessons
from .new_domains import most_similar, with_claims
from .plan import Plan
from .workbench import Workbench

MIN_LABELS_FOR_NEW_DOMAIN = 40
_TYPICAL_POSTS = 300


class Outcome(NamedTuple):
    ruling: Ruling
    release: Release | None = None
    """What should serve, if that is not the serving release."""


class Round:
    def __init__(
        self, bench: Workbench, serving: Release, domain: str, lessons: Lessons, until: datetime
    ) -> None:
        self._bench = bench
        self._serving = serving
        self._name = domain
        self._lessons = lessons
        self._until = until
        self._domain = serving.domains.get(domain)

    def reconsider(self) -> Outcome | None:
        """Undo the last promotion, if what it replaced passes the gate on the labels since."""
        if not (self._domain and self._domain.previous):
            return None
        fresh = self._lessons[self._lessons.since(self._domain.labels_until)]
        if shortfall(fresh.is_fake):
            return None
        before, now = (
            self._bench.log_odds(scoring, fresh.features)
            for scoring in (self._domain.previous, self._domain)
        )
        if not (ruling := judge(before, now, fresh)).passed:
            return None
        undone = dict(self._domain.previous) | {"previous": None}
        return Outcome(ruling, self._with(self._domain.model_copy(update=undone)))

    def run(self, spent: datetime | None) -> Outcome:
        """Only labels that came after `spent` count as evidence; all of them train."""
        lessons = self._lessons
        least = MIN_LABELS if self._domain else MIN_LABELS_FOR_NEW_DOMAIN
        if refusal := shortfall(lessons.is_fake[lessons.since(spent)], least):
            return Outcome(refusal)
        candidate, note = self.fit(), ""
        if suspects := contrarians(candidate.preview, lessons):
            lessons = self._lessons = lessons[~np.isin(lessons.labellers, suspects)]
            note = f"; left out {', '.join(suspects)}, whose labels run against the others'"
            if refusal := shortfall(lessons.is_fake[lessons.since(spent)], least):
                return Outcome(refusal._replace(reason=refusal.reason + note))
            candidate = self.fit()

        fresh = lessons.since(spent)
        served = self._bench.served_log_odds(self._serving, self._name, lessons.features[fresh])
        ruling = judge(candidate.preview[fresh], served, lessons[fresh])
        ruling = ruling._replace(reason=ruling.reason + note)
        if ruling.passed:
            return Outcome(ruling, self.release_with(candidate))
        if (
            self._domain
            and (languages := self._languages(served, lessons[fresh])) != self._domain.languages
        ):
            return Outcome(
                ruling, self._with(self._domain.model_copy(update={"languages": languages}))
            )
        return Outcome(ruling)

    def fit(self) -> Candidate:
        self._others = {
            name: posts
            for name in self._serving.domains
            if name != self._name and len(posts := self._typical_posts(name))
        }
        if self._domain:
            self._base = self._domain.base
        else:
            similar = (
                most_similar(self._own_posts(), self._others)
                if self._others
                else self._serving.image_domain
            )
            self._base = self._serving.domains[similar].patch
        # Labels in one language say nothing of another, in which the base must then go on speaking.
        counts = Counter(self._lessons.languages)
        unheard = any(
            counts[code] + counts[""] < MIN_LABELS // 2 for code in self._serving.languages
        )
        trusts = (1.0,) if self._domain and unheard else (0.0, 0.5, 1.0)
        base = self._bench.patch(self._base)
        return Candidate(base, self._lessons, list(self._others.values()), trusts)

    def release_with(self, candidate: Candidate) -> Release:
        bench, lessons, serving = self._bench, self._lessons, self._serving
        routes = bench.routes(serving, self._name, lessons.features)
        replaced = list(serving.domains.values())[np.bincount(routes).argmax()]
        false_alarms = self._domain.false_alarms if self._domain else Plan.false_alarms
        scores = expit(candidate.preview)
        release = self._with(
            Domain(
                patch=bench.registry.add_tensors(patch_tensors(candidate.fit_all())),
                calibration=candidate.calibration,
                threshold=review_threshold(scores, lessons.is_fake, lessons.weight, false_alarms),
                audit_rate=replaced.audit_rate,
                false_alarms=false_alarms,
                base=self._base,
                reference=self._domain.reference if self._domain else None,
                labels_until=self._until,
                previous=Scoring(**dict(replaced)),
                languages=self._languages(candidate.preview, lessons),
            )
        )
        if release.domains[self._name].reference:
            return release
        posts = self._others | {self._name: self._own_posts()}
        router = with_claims(bench.router(serving), release, posts)
        return release.model_copy(update={"router": bench.registry.add_tensors(router.tensors())})

    def _with(self, domain: Domain) -> Release:
        domains = self._serving.domains | {self._name: domain}
        return self._serving.model_copy(
            update={"domains": domains, "created_at": datetime.now(UTC)}
        )

    def _languages(self, odds: Floats, lessons: Lessons) -> list[str]:
        known = set(self._domain.languages if self._domain else ())
        return sorted((known | validated_languages(odds, lessons)) - set(self._serving.languages))

    def _own_posts(self) -> Floats:
        return self._lessons.features.text[-2 * _TYPICAL_POSTS :]

    def _typical_posts(self, name: str) -> Floats:
        """A learnt domain has only its labels, since nothing can be erased from the registry."""
        labels = self._bench.store.labelled(name, _TYPICAL_POSTS)
        features, _ = self._bench.features([label.key for label in labels])
        parts = [features.text] if features else []
        if reference := self._serving.domains[name].reference:
            parts.append(self._bench.tensors(reference)["text"])
        return np.concatenate(parts) if parts else np.empty(0)
