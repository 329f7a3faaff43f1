"""Finds the domain of a post that names none."""

from dataclasses import dataclass

import numpy as np

from .arrays import Floats
from .grams import Grams


@dataclass(frozen=True)
class Router:
    """A linear model on the trunk's features and the n-grams, with a row for each domain."""

    text_weights: Floats
    gram_weights: Floats
    bias: Floats

    def votes(self, text: Floats, grams: Grams) -> Floats:
        # einsum stays on this thread, where a matrix product would wake a pool that spins.
        votes: Floats = np.einsum("pf,df->pd", text, self.text_weights) + self.bias
        for domain, weights in enumerate(self.gram_weights):
            effects = grams.values * weights.take(grams.buckets)
            votes[:, domain] += np.bincount(grams.rows, effects, len(text))
        return votes

    def tensors(self) -> dict[str, Floats]:
        return vars(self) | {"gram_weights": self.gram_weights.astype(np.float16)}
