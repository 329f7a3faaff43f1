"""A new patch for one domain, and an honest preview of it."""

from collections.abc import Sequence

import numpy as np
from sklearn.model_selection import StratifiedGroupKFold

from ..model_repo.arrays import Floats
from ..model_repo.networks.default import Patch
from .calibration import calibrate, log_odds
from .domains import fit_domain_classifier
from .features import Features
from .fitting import faded, fit_patch, predict
from .lessons import Lessons
from .recipe import choose

FOLDS = 4
# A fit to few labels is far too timid, and one to flagged posts far too suspicious.
_ROOM = (1.5, 3.0)


class Candidate:
    """`preview` holds each label's calibrated log-odds from a fit that never saw it or its like."""

    def __init__(
        self, base: Patch, lessons: Lessons, others: Sequence[Floats], trusts: Sequence[float]
    ) -> None:
        """`others` are trunk features of the other domains, for the domain classifier."""
        self._features = features = lessons.features
        self.recipe = choose(base, features, trusts)
        self._anchor = faded(base, self.recipe.trust)
        real = features.text[features.has_text & ~features.is_fake][-300:]
        self._classifier = fit_domain_classifier(
            base, [real, *others] if len(real) else [features.text]
        )

        logits = np.empty(len(lessons))
        for kept, left_out in StratifiedGroupKFold(min(FOLDS, *np.bincount(lessons.is_fake))).split(
            logits, lessons.is_fake, lessons.groups
        ):
            logits[left_out] = predict(self._fit(features[kept]), features[left_out])
        self.calibration = calibrate(logits, lessons.is_fake, lessons.weight, _ROOM)
        self.preview = log_odds(logits, self.calibration)

    def fit_all(self) -> Patch:
        return self._fit(self._features)

    def _fit(self, features: Features) -> Patch:
        return fit_patch(self._anchor, features, self._classifier, 0, self.recipe.freedom)
