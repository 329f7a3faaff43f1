"""Hashed subword 1- and 2-grams, as TF-IDF values that a patch weighs."""

from dataclasses import dataclass

import numpy as np

from .arrays import Floats, Ints
from .tokens import LINE_END, Tokens

BUCKET_BITS = 18
BUCKETS = 1 << BUCKET_BITS
# A post's first line is counted again by itself, or an article would drown its headline.
HEADLINE_TOKENS = 32
HEADLINE_WEIGHT = 0.5

_ID_BITS = 18
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class Grams:
    """One entry for each occurrence. Repeats of a gram in a post share its value."""

    rows: Ints
    buckets: Ints
    values: Floats
    tokens: Ints


def weigh_grams(tokens: Tokens, idf: Floats) -> Grams:
    ids = tokens.ids.astype(np.int64)
    place = np.arange(len(ids))
    first = tokens.starts[tokens.rows]
    previous = np.where(place == first, 0, np.roll(ids, 1))
    lines_before = np.cumsum(previous == LINE_END)
    headline = place[(lines_before == lines_before[first]) & (place - first < HEADLINE_TOKENS)]

    pairs = ids | (previous + 1) << _ID_BITS
    in_headline = 1 << 2 * _ID_BITS
    names = np.concatenate([ids, pairs, ids[headline] | in_headline, pairs[headline] | in_headline])
    buckets = (names.view(np.uint64) * _GOLDEN_RATIO >> np.uint64(64 - BUCKET_BITS)).view(np.int64)
    places = np.concatenate([place, place, headline, headline])
    parts = 2 * tokens.rows[places] + (names >= in_headline)

    _, same, counts = np.unique(
        parts << BUCKET_BITS | buckets, return_inverse=True, return_counts=True
    )
    count = counts[same].astype(np.float32)
    share = (1 + np.log(count)) * idf[buckets] / count
    norms = np.sqrt(np.bincount(parts, share * share * count, 2 * len(tokens)).clip(1e-12))
    norms[1::2] /= HEADLINE_WEIGHT
    return Grams(parts >> 1, buckets, (share / norms[parts]).astype(np.float32), places)
