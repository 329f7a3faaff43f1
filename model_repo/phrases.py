"""From each token's effect on a score to the few phrases that a moderator should read."""

import numpy as np

from .arrays import Floats
from .tokens import LINE_END, UNKNOWN, Tokenizer, Tokens

PHRASES = 3
MAX_WORDS = 3
# A word has to add this share to join a phrase, which keeps phrases tight.
_WORD_COST = 0.15


def strongest_phrases(
    tokenizer: Tokenizer, tokens: Tokens, effects: Floats
) -> tuple[list[list[str]], Floats]:
    """Each post's strongest phrases that do not overlap, and their effects; blank where too few."""
    texts = np.full((len(tokens), PHRASES), "", object)
    weights = np.zeros((len(tokens), PHRASES), np.float32)
    if not len(effects):
        return texts.tolist(), weights

    is_break = (tokens.ids == LINE_END) | (tokens.ids == UNKNOWN)
    begins = tokenizer.begins_word[tokens.ids] | is_break | np.roll(is_break, 1)
    begins[tokens.starts[tokens.lengths > 0]] = True
    edges = np.append(np.flatnonzero(begins), len(effects))
    words = np.arange(len(edges) - 1)
    rows = tokens.rows[edges[:-1]]
    totals = np.append(0, np.cumsum(effects))[edges]
    opens_post = np.diff(rows, prepend=-1) > 0
    post_starts, post_of_word = np.flatnonzero(opens_post), np.cumsum(opens_post) - 1

    # For each word, the best phrase that starts there.
    runs = np.append(np.cumsum(is_break[edges[:-1]] | opens_post), np.full(MAX_WORDS, -1))
    strength, ends = np.zeros(len(words)), words + 1
    for size in range(1, MAX_WORDS + 1):
        end = np.minimum(words + size, len(words))
        candidate = np.abs(totals[end] - totals[:-1]) / (1 + _WORD_COST) ** size
        better = (candidate > strength) & (runs[words + size - 1] == runs[words])
        strength, ends = np.where(better, candidate, strength), np.where(better, end, ends)
    strength[is_break[edges[:-1]]] = 0

    for rank in range(PHRASES):
        best = np.maximum.reduceat(strength, post_starts)[post_of_word]
        winners = np.flatnonzero((strength == best) & (best > 0))
        winners = winners[np.diff(rows[winners], prepend=-1) > 0]
        posts, stops = rows[winners], ends[winners]
        texts[posts, rank] = tokenizer.decode(tokens.ids, edges[winners], edges[stops])
        weights[posts, rank] = totals[stops] - totals[winners]
        taken = np.zeros((2, len(tokens)), np.int64)
        taken[:, posts] = winners, stops
        strength[(ends > taken[0, rows]) & (words < taken[1, rows])] = 0
    return texts.tolist(), weights
