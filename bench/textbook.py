"""The serving release, run the textbook way: eager torch, a post at a time, full-size decoding.

It gives only the score. Languages, explanations and verdicts are work that feedsieve alone does.
"""

import json

import numpy as np
import onnx_ir
import torch
from onnx import load_from_string
from PIL import Image

from feedsieve.model_repo.arrays import IMAGE_SIZE
from feedsieve.model_repo.grams import weigh_grams
from feedsieve.model_repo.networks.default import ImageBranch, Patch, TextBranch
from feedsieve.model_repo.pretrained import locate
from feedsieve.model_repo.registry import Registry
from feedsieve.model_repo.router import Router
from feedsieve.model_repo.text import clean
from feedsieve.model_repo.tokens import Tokenizer


class Textbook:
    def __init__(self, settings):
        registry = Registry.of(settings)
        self._release = registry.release(registry.current())
        trunks = self._release.trunks

        def tensors(blob):
            return {name: torch.from_numpy(a) for name, a in registry.tensors(blob).items()}

        self._tokenizer = Tokenizer(locate(trunks.tokenizer, settings))
        self._idf = registry.tensors(trunks.idf)["idf"]
        self._router = Router(**registry.tensors(self._release.router))
        self._image = ImageBranch(locate(trunks.image.pretrained, settings))
        self._text = TextBranch(locate(trunks.text.pretrained, settings)).eval()
        graph = onnx_ir.from_proto(load_from_string(registry.blob(trunks.text.onnx))).graph
        for name, weight in self._text.named_parameters():
            if weight.requires_grad:
                weight.data = torch.tensor(graph.initializers[name].const_value.numpy())
        self._patches = {name: Patch().eval() for name in self._release.domains}
        for name, domain in self._release.domains.items():
            self._patches[name].load_state_dict(tensors(domain.patch))

    @torch.inference_mode()
    def score(self, line, folder):
        post = json.loads(line)
        tokens, _ = self._tokenizer.encode([clean(post["text"])[0]])
        text, _ = self._text(torch.from_numpy(tokens.padded()))
        pictures = [self._look(folder / path) for path in post["images"]]
        image = torch.stack(pictures).mean(dim=0) if pictures else None
        grams = weigh_grams(tokens, self._idf)
        name = (
            post.get("domain")
            or list(self._patches)[self._router.votes(text.numpy(), grams).argmax()]
        )
        patch, calibration = self._patches[name], self._release.domains[name].calibration
        gram_logit = patch.gram_weights[grams.buckets] @ torch.from_numpy(grams.values)
        present = torch.tensor([len(tokens.ids) > 0]), torch.tensor([bool(pictures)])
        logit = patch(text, image, *present, gram_logit).logit
        score = torch.sigmoid(calibration.scale * logit + calibration.shift).item()
        return json.dumps({"post_id": post["id"], "score": score})

    def _look(self, path):
        picture = Image.open(path).convert("RGB")
        square = picture.resize((IMAGE_SIZE, IMAGE_SIZE), Image.Resampling.BICUBIC)
        return self._image(torch.from_numpy(np.array(square))[None])[0]
