"""What the frozen trunks make of examples. It is all that a patch needs in order to train."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from ..model_repo.arrays import Flags, Floats, Ints
from ..model_repo.embedded import LoadedTrunks
from ..model_repo.grams import BUCKETS, weigh_grams
from ..model_repo.scorer import image_matrix
from ..model_repo.tokens import Tokenizer
from .corpus import Example
from .progress import track
from .splits import weights

_CHUNK = 512


@dataclass(frozen=True)
class Features:
    text: Floats
    image: Floats
    grams: Any
    """A sparse row of n-gram values for each example."""
    has_text: Flags
    is_fake: Flags
    weight: Floats

    def __len__(self) -> int:
        return len(self.text)

    def __getitem__(self, rows: Ints | Flags) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    def __add__(self, other: Self) -> Self:
        pairs = ((getattr(self, field.name), getattr(other, field.name)) for field in fields(self))
        return type(self)(
            *(
                scipy.sparse.vstack(pair, "csr")
                if scipy.sparse.issparse(pair[0])
                else np.concatenate(pair)
                for pair in pairs
            )
        )

    @property
    def has_image(self) -> Flags:
        return np.asarray(self.image.any(axis=1))

    def without_images(self) -> Self:
        return replace(self, image=np.zeros_like(self.image))[self.has_text]

    def tensors(self) -> tuple[Tensor, Tensor | None, Tensor, Tensor]:
        """A patch's dense inputs."""
        has_image = torch.from_numpy(self.has_image)
        image = torch.from_numpy(self.image) if has_image.any() else None
        return torch.from_numpy(self.text), image, torch.from_numpy(self.has_text), has_image


def extract(examples: Sequence[Example], trunks: LoadedTrunks, idf: Floats) -> Features:
    text, grams = [], []
    for start in track(range(0, len(examples), _CHUNK), "Running the text trunk"):
        texts = [example.text for example in examples[start : start + _CHUNK]]
        text.append(trunks.text(trunks.tokenizer.encode(texts)[0])[0])
        grams.append(_gram_matrix(texts, trunks.tokenizer, idf))
    return Features(
        text=np.concatenate(text),
        image=image_matrix([example.image for example in examples]),
        grams=scipy.sparse.vstack(grams, "csr"),
        has_text=np.array([bool(example.text) for example in examples]),
        is_fake=np.array([example.is_fake for example in examples]),
        weight=weights(examples),
    )


def fit_idf(examples: Sequence[Example], tokenizer: Tokenizer) -> Floats:
    texts = sorted({example.text for example in examples})
    posts_with = np.zeros(BUCKETS)
    for start in range(0, len(texts), _CHUNK):
        matrix = _gram_matrix(texts[start : start + _CHUNK], tokenizer, np.ones(BUCKETS))
        posts_with += np.bincount(matrix.indices, minlength=BUCKETS)
    return (1 + np.log((1 + len(texts)) / (1 + posts_with))).astype(np.float16)


def _gram_matrix(texts: Sequence[str], tokenizer: Tokenizer, idf: Floats) -> Any:
    grams = weigh_grams(tokenizer.encode(texts)[0], idf)
    return scipy.sparse.csr_array(
        (grams.values, (grams.rows, grams.buckets)), (len(texts), BUCKETS)
    )
