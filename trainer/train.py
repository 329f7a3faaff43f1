"""Training new trunks and their first release."""

from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime

import numpy as np
import torch

from ..model_repo.arrays import Floats, Pixels
from ..model_repo.embedded import LoadedTrunks
from ..model_repo.head import Head
from ..model_repo.networks import default, export
from ..model_repo.pretrained import locate
from ..model_repo.registry import Registry
from ..model_repo.release import Graph, Release, Trunks
from ..model_repo.tokens import Tokenizer
from ..model_repo.trunks import ImageTrunk
from ..schemas.settings import Settings
from .corpus import Example
from .features import extract, fit_idf
from .first_patches import FirstPatches
from .plan import Plan
from .source import train_trunk
from .splits import load_split

_MIN_LANGUAGE_SHARE = 0.1


def train(plan: Plan, settings: Settings) -> str:
    """Train, and deploy the result in the registry. Returns the release's id."""
    torch.manual_seed(plan.seed)
    registry = Registry.of(settings)
    backbone = locate(default.BACKBONE, settings)
    image_graph = export.export_image(default.ImageBranch(backbone), backbone)
    image_trunk = ImageTrunk(image_graph, backbone, settings.device, settings.threads)

    async def encode(pictures: Sequence[Pixels]) -> list[Floats]:
        return list(image_trunk(np.stack(pictures)))

    training, validation = load_split(plan, settings, encode)
    trunks, parent = _train_trunks(training, image_graph, plan, registry, settings)
    loaded = LoadedTrunks(trunks, registry, settings)
    examples = [*training, *validation]
    features = extract(examples, loaded, registry.tensors(trunks.idf)["idf"])
    held_out = np.arange(len(examples)) >= len(training)
    names = sorted({example.domain for example in examples})
    domains = np.array([names.index(example.domain) for example in examples])
    fitted = FirstPatches(features, domains, held_out, parent, plan)
    release = Release(
        model=settings.model,
        created_at=datetime.now(UTC),
        trunks=trunks,
        domains={name: fitted.domain(number, name, registry) for number, name in enumerate(names)},
        router=registry.add_tensors(fitted.router.tensors()),
        image_domain=names[np.bincount(domains, features.has_image).argmax()],
        languages=_validated_languages(validation),
    )
    return registry.deploy(loaded.with_probe_scores(Head("", release, registry, loaded.tokenizer)))


def _train_trunks(
    examples: Sequence[Example],
    image_graph: bytes,
    plan: Plan,
    registry: Registry,
    settings: Settings,
) -> tuple[Trunks, default.Patch]:
    tokenizer = Tokenizer(locate(default.TOKENIZER, settings))
    table = locate(default.TABLE, settings)
    branch = default.TextBranch(table)
    on_gpu = settings.device != "cpu" and torch.cuda.is_available()
    device = torch.device("cuda" if on_gpu else "cpu")
    parent = train_trunk(branch, tokenizer, examples, plan.epochs, device)
    text_graph = export.export_text(branch, table)
    trunks = Trunks(
        tokenizer=default.TOKENIZER,
        text=Graph(onnx=registry.add_blob(text_graph, ".onnx"), pretrained=default.TABLE),
        image=Graph(onnx=registry.add_blob(image_graph, ".onnx"), pretrained=default.BACKBONE),
        idf=registry.add_tensors({"idf": fit_idf(examples, tokenizer)}),
        patch_graph=registry.add_blob(export.export_patch(), ".onnx"),
    )
    return trunks, parent


def _validated_languages(validation: Sequence[Example]) -> list[str]:
    counts = Counter(example.language for example in validation if example.language)
    enough = _MIN_LANGUAGE_SHARE * counts.total()
    return sorted(language for language, count in counts.items() if count >= enough)
