"""The paper's own procedure: train on a source domain, then transfer a patch to each other one."""

import copy
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from sklearn.metrics import f1_score
from torch import Tensor
from torch.nn import functional as F

from ..model_repo.arrays import IMAGE_SIZE, Pixels
from ..model_repo.networks.mtgpd import Fused, transfer_loss
from ..model_repo.networks.paper import MAX_WORDS, VOCABULARY, PaperNetwork
from ..schemas.settings import Settings
from .corpus import Example
from .domains import domain_classifier
from .plan import Plan
from .progress import track
from .splits import load_split

_BATCH_SIZE = 24
_UNKNOWN = 1

Loss = Callable[[Fused, Tensor], Tensor]


class Reader:
    """Turns examples into a network's inputs, with the commonest words of its own as vocabulary."""

    def __init__(self, examples: Sequence[Example]) -> None:
        counts = Counter(word for example in examples for word in _words(example))
        commonest = counts.most_common(VOCABULARY - 2)
        self._ids = {word: number for number, (word, _) in enumerate(commonest, _UNKNOWN + 1)}

    def __call__(self, examples: Sequence[Example]) -> tuple[Tensor, Tensor, Tensor]:
        ids = [[self._ids.get(word, _UNKNOWN) for word in _words(e)] or [0] for e in examples]
        words = torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, ids)), batch_first=True)
        pictures = [image.features for example in examples for image in example.images]
        pixels = np.array(pictures, np.uint8).reshape(-1, IMAGE_SIZE, IMAGE_SIZE, 3)
        owners = np.repeat(np.arange(len(examples)), [len(e.images) for e in examples])
        return words, torch.from_numpy(pixels), torch.from_numpy(owners)


def run(plan: Plan, settings: Settings) -> Iterator[tuple[str, float]]:
    """Each domain's macro-F1 on held-out posts. The largest domain is the source, and first."""

    async def keep_pixels(pictures: Sequence[Pixels]) -> Sequence[Any]:
        return pictures

    torch.manual_seed(plan.seed)
    training, validation = load_split(plan, settings, keep_pixels)
    names = [name for name, _ in Counter(example.domain for example in training).most_common()]
    read, source = Reader(training), PaperNetwork()

    def tune(network: PaperNetwork, name: str, loss: Loss) -> tuple[str, float]:
        fit(network, read, [e for e in training if e.domain == name], loss, plan.epochs)
        held_out = [example for example in validation if example.domain == name]
        logits = torch.cat([fused.logit for fused in infer(network, read, held_out)])
        return name, f1_score([e.is_fake for e in held_out], logits > 0, average="macro")

    yield tune(source, names[0], detection_loss)
    real = [example for example in training if not example.is_fake]
    adapted = torch.cat([fused.text for fused in infer(source, read, real)]).numpy()
    domains = np.array([names.index(example.domain) for example in real])
    classifier = domain_classifier(adapted, domains, len(names))

    def aligned_loss(domain: int, fused: Fused, is_fake: Tensor) -> Tensor:
        return transfer_loss(fused.logit, is_fake, classifier(fused.text), domain).mean()

    for number, name in enumerate(names[1:], 1):
        target = copy.deepcopy(source)
        target.freeze_all_but_patch()
        yield tune(target, name, partial(aligned_loss, number))


def detection_loss(fused: Fused, is_fake: Tensor) -> Tensor:
    return F.binary_cross_entropy_with_logits(fused.logit, is_fake)


def fit(
    network: PaperNetwork, read: Reader, examples: Sequence[Example], loss: Loss, epochs: int
) -> None:
    optimiser = torch.optim.Adam([p for p in network.train().parameters() if p.requires_grad])
    batches = [b for _ in range(epochs) for b in torch.randperm(len(examples)).split(_BATCH_SIZE)]
    for rows in track(batches, f"Training on {examples[0].domain}"):
        batch = [examples[row] for row in rows]
        is_fake = torch.tensor([float(example.is_fake) for example in batch])
        optimiser.zero_grad()
        loss(network(*read(batch)), is_fake).backward()
        optimiser.step()


@torch.no_grad()
def infer(network: PaperNetwork, read: Reader, examples: Sequence[Example]) -> list[Fused]:
    starts = range(0, len(examples), _BATCH_SIZE)
    return [network.eval()(*read(examples[start : start + _BATCH_SIZE])) for start in starts]


def _words(example: Example) -> list[str]:
    return re.findall(r"\w+", example.text.casefold())[:MAX_WORDS]
