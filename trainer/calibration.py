"""From a patch's held-out logits to probabilities, and to the threshold for review."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_expit

from ..model_repo.arrays import Flags, Floats
from ..model_repo.release import Calibration


def calibrate(
    logits: Floats, is_fake: Flags, weight: Floats, room: tuple[float, float] = (0.5, 0.3)
) -> Calibration:
    """Platt scaling, drawn toward no change so that a few dozen labels cannot swing it.

    `room` is the spread of the priors on the logarithm of the scale, and on the shift.
    """

    def unpack(guess: Floats) -> Calibration:
        return Calibration(scale=np.exp(guess[0]), shift=guess[1])

    # Without some doubt, labels that separate would give certainty. This is a fifth of Platt's.
    doubt = 0.2 / (2 + np.where(is_fake, weight @ is_fake, weight @ ~is_fake))

    def cost(guess: Floats) -> float:
        odds = log_odds(logits, unpack(guess))
        losses = (1 - doubt) * log_losses(odds, is_fake) + doubt * log_losses(odds, ~is_fake)
        return float(weight @ losses + np.sum((guess / room) ** 2) / 2)

    return unpack(minimize(cost, np.zeros(2)).x)


def log_odds(logits: Floats, calibration: Calibration) -> Floats:
    return np.asarray(calibration.scale * logits.astype(float) + calibration.shift)


def log_losses(odds: Floats, is_fake: Flags) -> Floats:
    return np.asarray(-log_expit(np.where(is_fake, odds, -odds)))


def probabilities(logits: Floats, calibration: Calibration) -> Floats:
    return np.asarray(expit(log_odds(logits, calibration)))


def review_threshold(scores: Floats, is_fake: Flags, weight: Floats, false_alarms: float) -> float:
    """The lowest score that keeps to `false_alarms` of the real posts and is above the base rate.

    A post that is less likely to be fake than the average one is not worth a review.
    """
    allowed = np.quantile(
        scores[~is_fake], 1 - false_alarms, weights=weight[~is_fake], method="inverted_cdf"
    )
    return float(np.clip(allowed + 1e-5, np.average(is_fake, weights=weight), 1))
