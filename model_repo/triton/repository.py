"""Writes a Triton model repository for the deployed trunks."""

import shutil
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

import onnxruntime
from google.protobuf import text_format
from tritonclient.grpc.model_config_pb2 import ModelConfig

from ...schemas.settings import Settings
from ..pretrained import locate, place
from ..registry import Registry
from ..runtime import has_cuda
from .layout import ENSEMBLE, ENSEMBLE_STEPS, STEPS, TENSORS, Step

Backend = Literal["python", "onnxruntime"]

_PACKAGE = Path(__file__).parents[2]
_LIBRARIES = (
    "obstore",
    "platformdirs",
    "pydantic",
    "pydantic-settings",
    "safetensors",
    "sentencepiece",
    "structlog",
)


def requirements() -> list[str]:
    """What the Python steps import, at the versions that score here."""
    runtime = "onnxruntime-gpu[cuda,cudnn]" if has_cuda() else "onnxruntime"
    # With numpy 2, Triton's Python backend reads every input as zeros and reports success.
    pinned = [f"{name}=={version(name)}" for name in _LIBRARIES]
    return ["numpy==1.26.4", f"{runtime}=={onnxruntime.__version__}", *pinned]


def export(folder: Path, settings: Settings, trunk_backend: Backend = "python") -> None:
    """Other models in the folder are left alone."""
    registry = Registry.of(settings)
    trunks = registry.release(registry.current()).trunks
    graphs = {"trunk": trunks.text, "image_trunk": trunks.image}
    for name, step in STEPS.items():
        graph = graphs.get(name)
        pretrained = graph.pretrained if graph else trunks.tokenizer
        backend = trunk_backend if graph else "python"
        parameters: dict[str, Any] = {
            "prepare": {},
            "patch": {
                "registry": registry.location,
                "model": settings.model,
                "trunks": trunks.id,
            },
        }.get(name, {"device": settings.device, "threads": settings.threads})
        parameters["pretrained"] = pretrained.file
        config = _step_config(f"{settings.model}_{name}", step, backend, parameters)
        files = _write_model(folder, config)
        place(locate(pretrained, settings), files / pretrained.file)
        if graph:
            (files / "model.onnx").write_bytes(registry.blob(graph.onnx))
        if backend == "python":
            _write_code(files, name)
    _write_model(folder, _ensemble_config(settings.model))
    (folder / "requirements.txt").write_text("\n".join(requirements()) + "\n")


def _write_model(repository: Path, config: Any) -> Path:
    """Returns the folder for the model's files."""
    folder: Path = repository / config.name
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "1").mkdir(parents=True)
    text = text_format.MessageToString(config, use_short_repeated_primitives=True)
    (folder / "config.pbtxt").write_text(text, encoding="utf-8")
    return folder / "1"


def _write_code(folder: Path, step: str) -> None:
    """Each model carries the code that it runs, so the server needs no feedsieve of its own."""
    unused = ["__pycache__", "networks", *([] if step == "patch" else ["starter"])]
    for part in ("schemas", "model_repo"):
        target = folder / "feedsieve" / part
        shutil.copytree(_PACKAGE / part, target, ignore=shutil.ignore_patterns(*unused))
    (folder / "model.py").write_text(
        "from feedsieve.model_repo.triton.steps import "
        f"{step.title().replace('_', '')} as TritonPythonModel\n"
    )


def _config(name: str, step: Step, ragged: bool = False, **fields: Any) -> Any:
    def described(tensor: str) -> dict[str, Any]:
        kind, dims, _ = TENSORS[tensor]
        return {"name": tensor, "data_type": f"TYPE_{kind}", "dims": dims}

    return ModelConfig(
        name=name,
        max_batch_size=step.max_batch_size,
        input=[
            described(tensor)
            | {
                "optional": TENSORS[tensor].optional,
                "allow_ragged_batch": ragged and -1 in TENSORS[tensor].dims,
            }
            for tensor in step.inputs
        ],
        output=[described(tensor) for tensor in step.outputs],
        **fields,
    )


def _step_config(name: str, step: Step, backend: Backend, parameters: dict[str, Any]) -> Any:
    # With no delay, a batch is whatever came while the last one ran, and an idle server is prompt.
    fields: dict[str, Any] = {"backend": backend, "dynamic_batching": {}}
    if backend == "python":
        fields["instance_group"] = [{"kind": "KIND_CPU"}]  # ONNX Runtime finds the GPU itself.
        fields["parameters"] = {key: {"string_value": str(v)} for key, v in parameters.items()}
    return _config(name, step, ragged=backend == "python", **fields)


def _ensemble_config(model: str) -> Any:
    steps = [
        {
            "model_name": f"{model}_{name}",
            "model_version": -1,
            "input_map": {tensor: tensor for tensor in STEPS[name].inputs},
            "output_map": {tensor: tensor for tensor in STEPS[name].outputs},
        }
        for name in ENSEMBLE_STEPS
    ]
    return _config(model, ENSEMBLE, platform="ensemble", ensemble_scheduling={"step": steps})
