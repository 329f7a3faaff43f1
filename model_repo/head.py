"""All that a release does after the trunks: route, patch, calibrate, explain."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .arrays import Flags, Floats, Ints
from .grams import Grams, weigh_grams
from .phrases import strongest_phrases
from .registry import Registry
from .release import Release
from .router import Router
from .runtime import open_session
from .scorer import Score
from .tokens import Tokenizer, Tokens
from .trunks import FILTERS


class Head:
    def __init__(
        self, release_id: str, release: Release, registry: Registry, tokenizer: Tokenizer
    ) -> None:
        self.release_id = release_id
        self.release = release
        self._tokenizer = tokenizer
        self._idf = registry.tensors(release.trunks.idf)["idf"]
        self._router = Router(**registry.tensors(release.router))
        # Every patch runs on this one graph, which takes the weights as inputs.
        self._graph = open_session(registry.blob(release.trunks.patch_graph))
        self._names = list(release.domains)
        self._numbers = {name: number for number, name in enumerate(self._names)}
        self._domains = list(release.domains.values())
        self._languages = [" ".join(release.languages + d.languages) for d in self._domains]
        self._patches = [registry.tensors(domain.patch) for domain in self._domains]
        self._gram_weights = np.stack([patch.pop("gram_weights") for patch in self._patches])
        self._sees_images = np.array([bool(patch["sees_images"]) for patch in self._patches])
        self._scales = np.array([domain.calibration.scale for domain in self._domains])
        self._shifts = np.array([domain.calibration.shift for domain in self._domains])

    def __call__(
        self,
        tokens: Tokens,
        truncated: Flags,
        text: Floats,
        peaks: Ints,
        image: Floats,
        domains: Sequence[str],
    ) -> list[Score]:
        has_text, has_image = tokens.lengths > 0, image.any(axis=1)
        grams = weigh_grams(tokens, self._idf)
        patches = self._choose_patches(text, grams, has_text, domains)
        gram_effects = grams.values * self._gram_weights[patches[grams.rows], grams.buckets]
        logits, image_gates, filter_effects = self._run_patches(
            patches,
            text=text,
            image=image,
            has_text=has_text,
            has_image=has_image,
            gram_logit=np.bincount(grams.rows, gram_effects, len(tokens)).astype(np.float32),
        )
        log_odds = self._scales[patches] * logits + self._shifts[patches]
        scores = 0.5 + 0.5 * np.tanh(log_odds / 2)
        scores[~(has_text | has_image & self._sees_images[patches])] = np.nan

        peak_tokens = (tokens.starts[:, None] + peaks)[has_text].ravel()
        effects = self._scales[patches[tokens.rows]] * (
            np.bincount(grams.tokens, gram_effects, len(tokens.ids))
            + np.bincount(peak_tokens, filter_effects[has_text].ravel(), len(tokens.ids))
        )
        phrases, weights = strongest_phrases(self._tokenizer, tokens, effects)

        chosen = patches.tolist()
        return list(
            map(
                Score,
                scores.tolist(),
                [self._domains[number].threshold for number in chosen],
                [self._domains[number].audit_rate for number in chosen],
                image_gates.tolist(),
                truncated.tolist(),
                [self._names[number] for number in chosen],
                [self.release_id] * len(chosen),
                [self._languages[number] for number in chosen],
                phrases,
                weights.tolist(),
            )
        )

    def _choose_patches(
        self, text: Floats, grams: Grams, has_text: Flags, domains: Sequence[str]
    ) -> Ints:
        given = np.array([self._numbers.get(domain, -1) for domain in domains])
        patches = given
        if (given < 0).any():
            patches = np.where(given < 0, self._router.votes(text, grams).argmax(axis=1), given)
        can_read = has_text | (given >= 0) & self._sees_images[patches]
        return np.where(can_read, patches, self._numbers[self.release.image_domain])

    def _run_patches(self, patches: Ints, **inputs: Any) -> tuple[Floats, Floats, Floats]:
        logits, image_gates = np.empty(len(patches)), np.empty(len(patches))
        filter_effects = np.empty((len(patches), FILTERS), np.float32)
        for number in np.unique(patches):
            posts = patches == number
            feed = {name: array[posts] for name, array in inputs.items()} | self._patches[number]
            logits[posts], image_gates[posts], filter_effects[posts] = self._graph.run(None, feed)
        return logits, image_gates, filter_effects
