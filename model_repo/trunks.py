"""The frozen trunks, run from their exports."""

from pathlib import Path

import numpy as np

from .arrays import Floats, Ints, Pixels
from .runtime import open_session
from .tokens import Tokens

# The n-grams read on; beyond this point the convolution was measured to add nothing to them.
TRUNK_TOKENS = 256
FILTERS, WINDOW = 128, 5
TEXT_WIDTH = FILTERS + 384
IMAGE_WIDTH = 1280


class _Trunk:
    def __init__(self, graph: bytes, weights: Path, device: str, threads: int) -> None:
        self._session = open_session(graph, weights, device, threads)
        # A CPU is fastest on pieces that stay in its cache, a GPU on all that it can get.
        self._on_gpu = len(self._session.get_providers()) > 1


class TextTrunk(_Trunk):
    def __call__(self, tokens: Tokens) -> tuple[Floats, Ints]:
        """Each post's features, and for each filter the token at which it peaked."""
        features = np.empty((len(tokens), TEXT_WIDTH), np.float32)
        peaks = np.empty((len(tokens), FILTERS), np.int64)
        for posts in tokens.by_length(TRUNK_TOKENS, budget=65536 if self._on_gpu else 768):
            padded = tokens.padded(posts, TRUNK_TOKENS)
            features[posts], peaks[posts] = self._session.run(None, {"TOKENS": padded})
        return features, peaks


class ImageTrunk(_Trunk):
    def __call__(self, pixels: Pixels) -> Floats:
        step = 256 if self._on_gpu else 1
        pieces = (pixels[start : start + step] for start in range(0, len(pixels), step))
        return np.concatenate([self._session.run(None, {"PIXELS": piece})[0] for piece in pieces])
