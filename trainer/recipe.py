"""Choosing how a patch is fitted, by leave-one-out cross-validation of its linear likeness.

Near its anchor a patch is a logistic regression with a known kernel, for which leaving out each
label in turn has a closed form. That tries a dozen recipes in less time than one real fit takes.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.linalg
import torch
from scipy.special import expit

from ..model_repo.arrays import Floats
from ..model_repo.networks.default import Patch
from .calibration import log_losses
from .features import Features
from .fitting import BIAS_SPREAD, Freedom, predict

MAX_ROWS = 600
_FREEDOMS = (Freedom(2, 0.3), Freedom(6, 1), Freedom(16, 4))
_NEWTON_STEPS = 5


class Recipe(NamedTuple):
    trust: float
    """How much of the base patch's opinion the fit starts from."""
    freedom: Freedom


def choose(base: Patch, features: Features, trusts: Sequence[float]) -> Recipe:
    features = features[np.arange(len(features))[-MAX_ROWS:]]
    with torch.no_grad():
        fused = base(*features.tensors(), torch.zeros(len(features)))
    dense = sum(
        (half @ half.T / half.shape[1]).numpy()
        for half in (fused.text, fused.image)
        if half is not None
    )
    grams = (features.grams @ features.grams.T).toarray()
    opinion = predict(base, features)

    def loss(recipe: Recipe) -> float:
        kernel = recipe.freedom.grams**2 * grams + recipe.freedom.dense**2 * dense + BIAS_SPREAD**2
        odds = _left_out(kernel.astype(float), recipe.trust * opinion, features)
        return float(features.weight @ log_losses(odds, features.is_fake))

    return min((Recipe(trust, freedom) for trust in trusts for freedom in _FREEDOMS), key=loss)


def _left_out(kernel: Floats, start: Floats, features: Features) -> Floats:
    """Each label's log-odds under a fit to all the others."""
    moved = np.zeros(len(features))
    for _ in range(_NEWTON_STEPS):
        chance = expit(start + moved).clip(0.01, 0.99)
        noise = 1 / (features.weight * chance * (1 - chance))
        target = moved + (features.is_fake - expit(start + moved)) * features.weight * noise
        factor = scipy.linalg.cho_factor(kernel + np.diag(noise), lower=True, check_finite=False)
        pull = scipy.linalg.cho_solve(factor, target, check_finite=False)
        moved = kernel @ pull
    inverse, _ = scipy.linalg.lapack.dpotri(factor[0], lower=True)
    return np.asarray(start + target - pull / np.diag(inverse))
