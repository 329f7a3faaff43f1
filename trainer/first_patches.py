"""The patches, calibrations and thresholds of a first release, chosen on held-out posts."""

import itertools
from dataclasses import replace

import numpy as np
import structlog
from sklearn.metrics import roc_auc_score

from ..model_repo.arrays import Flags, Floats, Ints
from ..model_repo.networks.default import Patch
from ..model_repo.networks.export import patch_tensors
from ..model_repo.registry import Registry
from ..model_repo.release import Calibration, Domain
from .budget import AUDIT_RATE
from .calibration import calibrate, log_losses, log_odds, probabilities, review_threshold
from .domains import fit_domain_classifier, fit_router, votes
from .features import Features
from .fitting import Freedom, blank, fit_patch, predict
from .plan import Plan
from .progress import track

# The share of fakes that is assumed among ordinary posts, where nobody has counted them.
BACKGROUND_PREVALENCE = 0.01
_REFERENCE_POSTS = 300
_BORROWED_PER_POST = 0.2
_FREEDOMS = [Freedom(*pair) for pair in itertools.product((2, 4, 8), (0.3, 1, 3))]

log = structlog.get_logger()


class FirstPatches:
    def __init__(
        self, features: Features, domains: Ints, held_out: Flags, parent: Patch, plan: Plan
    ) -> None:
        self._features = features
        self._domains = domains
        self._held_out = held_out
        self._plan = plan
        self._anchor = blank(parent)
        count, real = domains.max() + 1, ~held_out & ~features.is_fake & features.has_text
        texts = [features.text[real & (domains == number)] for number in range(count)]
        self._classifier = fit_domain_classifier(parent, texts)
        self.router = fit_router(features[~held_out], domains[~held_out], count)
        for number in np.setdiff1d(domains, domains[features.is_fake]):
            self._keep_background(number)

    def domain(self, number: int, name: str, registry: Registry) -> Domain:
        """Choose and calibrate on the held-out posts, then fit again with them included."""
        members = self._domains == number
        training, validation = (
            self._features[members & s] for s in (~self._held_out, self._held_out)
        )
        if is_background := not training.is_fake.any():
            training = training.without_images() + self._borrow(
                number, ~self._held_out, len(training)
            )
            validation = validation.without_images() + self._borrow(
                number, self._held_out, len(validation)
            )

        def fit(features: Features, freedom: Freedom) -> Patch:
            return fit_patch(self._anchor, features, self._classifier, number, freedom)

        def trial(freedom: Freedom) -> tuple[float, Freedom, Floats, Calibration]:
            logits = predict(fit(training, freedom), validation)
            calibration = calibrate(logits, validation.is_fake, validation.weight)
            losses = log_losses(log_odds(logits, calibration), validation.is_fake)
            return float(validation.weight @ losses), freedom, logits, calibration

        _, freedom, logits, calibration = min(map(trial, track(_FREEDOMS, f"Fitting {name}")))
        weight, false_alarms = validation.weight, self._plan.false_alarms
        if is_background:
            calibration, weight = _at_background_prevalence(calibration, validation)
            false_alarms = self._plan.background_alarms
        scores = probabilities(logits, calibration)
        threshold = review_threshold(scores, validation.is_fake, weight, false_alarms)
        log.info(
            "validated",
            domain=name,
            posts=len(validation),
            auc=round(roc_auc_score(validation.is_fake, scores, sample_weight=weight), 3),
            threshold=round(threshold, 3),
            recall=round(float(np.mean(scores[validation.is_fake] >= threshold)), 3),
            **freedom._asdict(),
        )
        patch = registry.add_tensors(patch_tensors(fit(training + validation, freedom)))
        posts = self._features.text[members & self._features.has_text]
        reference = np.random.default_rng(self._plan.seed).permutation(posts)[:_REFERENCE_POSTS]
        return Domain(
            patch=patch,
            base=patch,
            reference=registry.add_tensors({"text": reference.astype(np.float16)}),
            calibration=calibration,
            threshold=threshold,
            audit_rate=AUDIT_RATE,
            false_alarms=false_alarms,
            base_rate=np.average(validation.is_fake, weights=weight),
        )

    def _keep_background(self, number: int) -> None:
        """Ordinary posts are most of a feed, and another domain's patch would flag many of them."""
        posts = self._features[self._held_out & (self._domains == number)]
        margin = np.quantile(self._margins(posts, number), 1 - self._plan.background_alarms)
        self.router.bias[number] += margin

    def _margins(self, posts: Features, number: int) -> Floats:
        """By how much the router prefers some other domain to this one; 0 where it does not."""
        tally = votes(self.router, posts)
        return np.asarray(tally.max(axis=1) - tally[:, number])

    def _borrow(self, number: int, side: Flags, posts: int) -> Features:
        """The fakes of other domains that look most like this one, which has none of its own.

        Without them its patch would pass any rumour that is written like an ordinary post.
        """
        fakes = self._features[side & self._features.is_fake].without_images()
        nearest = np.argsort(self._margins(fakes, number), kind="stable")
        borrowed = fakes[nearest[: max(2, int(_BORROWED_PER_POST * posts))]]
        return replace(borrowed, weight=np.sqrt(borrowed.weight))


def _at_background_prevalence(
    calibration: Calibration, validation: Features
) -> tuple[Calibration, Floats]:
    """Move a calibration, and the weights it was made with, from the borrowed share of fakes."""
    weight, is_fake = validation.weight, validation.is_fake
    odds = BACKGROUND_PREVALENCE / (1 - BACKGROUND_PREVALENCE)
    ratio = odds * weight[~is_fake].sum() / weight[is_fake].sum()
    moved = Calibration(scale=calibration.scale, shift=calibration.shift + np.log(ratio))
    return moved, np.where(is_fake, ratio * weight, weight)
