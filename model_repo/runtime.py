"""ONNX Runtime sessions, on CUDA when there is one."""

import ctypes
from functools import cache
from pathlib import Path
from typing import Any

import onnxruntime

from ..schemas.errors import FeedsieveError

_CUDA = "CUDAExecutionProvider"


def open_session(
    graph: bytes, weights: Path | None = None, device: str = "cpu", threads: int = 1
) -> Any:
    """Load a graph. Its pretrained `weights` are mapped, so processes share one copy."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    # Idle threads would otherwise spin, and the cores are shared with decoders and workers.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if weights:
        options.add_session_config_entry(
            "session.model_external_initializers_file_folder_path", str(weights.parent)
        )
    providers: list[Any] = ["CPUExecutionProvider"]
    if device != "cpu" and has_cuda():
        # TF32 would move scores further from a CPU's than a verdict may differ.
        providers.insert(0, (_CUDA, {"use_tf32": 0, "cudnn_conv_algo_search": "HEURISTIC"}))
    session = onnxruntime.InferenceSession(graph, options, providers=providers)
    if device == "cuda" and _CUDA not in session.get_providers():
        raise FeedsieveError("FEEDSIEVE_DEVICE is cuda, but ONNX Runtime finds no usable GPU")
    return session


@cache
def has_cuda() -> bool:
    try:
        driver_works = ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
    except OSError:
        return False
    if not driver_works or _CUDA not in onnxruntime.get_available_providers():
        return False
    onnxruntime.preload_dlls()
    return True
