"""From torch to the ONNX graphs that are served."""

import json
import logging
import warnings
from pathlib import Path

import onnx_ir as ir
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from onnxscript.optimizer import fold_constants, remove_unused_nodes
from torch import Tensor, nn

from ..arrays import IMAGE_SIZE, Floats
from ..trunks import IMAGE_WIDTH, TEXT_WIDTH
from .default import ImageBranch, Patch, ServedPatch, TextBranch

_DYNAMIC = torch.export.Dim.DYNAMIC


def export_text(branch: TextBranch, weights: Path) -> bytes:
    tokens = torch.full((2, 300), 7, dtype=torch.int32)
    model = _trace(branch, {"TOKENS": tokens}, ["TEXT_FEATURES", "PEAKS"], dynamic_axes=2)
    return _serialise(_read_in_place(model, weights, branch.pretrained_keys()))


def export_image(branch: ImageBranch, weights: Path) -> bytes:
    pixels = torch.zeros((2, IMAGE_SIZE, IMAGE_SIZE, 3), dtype=torch.uint8)
    model = _trace(branch, {"PIXELS": pixels}, ["IMAGE_FEATURES"])
    return _serialise(_read_in_place(model, weights, branch.pretrained_keys()))


def export_patch() -> bytes:
    """One graph for all patches, with their weights as inputs, so a new patch needs no export."""
    patch = ServedPatch()
    inputs = {
        "text": torch.ones(2, TEXT_WIDTH),
        "image": torch.ones(2, IMAGE_WIDTH),
        "has_text": torch.ones(2, dtype=torch.bool),
        "has_image": torch.ones(2, dtype=torch.bool),
        "gram_logit": torch.ones(2),
    }
    model = _trace(patch, inputs, ["logit", "image_gate", "filter_effects"])
    model.graph.initializers.pop("gram_weights", None)
    for name in patch.state_dict():
        if name in model.graph.initializers:
            weight = model.graph.initializers.pop(name)
            weight.const_value = None
            model.graph.inputs.append(weight)
    return _serialise(model)


def patch_tensors(patch: Patch) -> dict[str, Floats]:
    tensors = {name: value.numpy() for name, value in patch.state_dict().items()}
    return tensors | {"gram_weights": tensors["gram_weights"].astype("float16")}


def _trace(
    module: nn.Module, inputs: dict[str, Tensor], outputs: list[str], dynamic_axes: int = 1
) -> ir.Model:
    shapes = torch.export.ShapesCollection()
    for tensor in inputs.values():
        shapes[tensor] = dict.fromkeys(range(dynamic_axes), _DYNAMIC)
    example = tuple(inputs.values())
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            module.eval(),
            example,
            input_names=list(inputs),
            output_names=outputs,
            dynamic_shapes=shapes.dynamic_shapes(module, example),
            opset_version=18,
            optimize=False,  # It would fold the pretrained weights into the graph.
            verbose=False,
        )
    assert program
    # Without this the convolutions compute their zero biases at run time, and cannot be fused.
    model = program.model
    weights = set(model.graph.initializers.values())
    fold_constants(
        model, should_fold=lambda node: None if weights.isdisjoint(node.inputs) else False
    )
    remove_unused_nodes(model)
    return model


def _read_in_place(model: ir.Model, weights: Path, keys: dict[str, str]) -> ir.Model:
    """Replace pretrained weights by their offsets in the safetensors file that they came from."""
    with weights.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        data_start = file.tell()
    for name, value in model.graph.initializers.items():
        if name in keys and (tensor := value.const_value) is not None:
            start, end = header[keys[name]]["data_offsets"]
            value.const_value = ir.ExternalTensor(
                weights.name,
                data_start + start,
                end - start,
                tensor.dtype,
                shape=ir.Shape(tensor.shape.numpy()),
                name=name,
            )
    return model


def _serialise(model: ir.Model) -> bytes:
    # The metadata holds stack traces, and so paths on the machine that trained.
    ClearMetadataAndDocStringPass()(model)
    for value in (*model.graph.inputs, *model.graph.initializers.values()):
        value.metadata_props.clear()
    content: bytes = ir.to_proto(model).SerializeToString()
    return content
