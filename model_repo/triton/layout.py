"""The models on a Triton server, and the tensors that pass between them."""

from typing import NamedTuple

from ..arrays import IMAGE_SIZE
from ..phrases import PHRASES
from ..trunks import FILTERS, IMAGE_WIDTH, TEXT_WIDTH


class Tensor(NamedTuple):
    """`dims` leaves out the batch, and -1 stands for any size."""

    type: str
    dims: tuple[int, ...] = (1,)
    optional: bool = False


class Step(NamedTuple):
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    max_batch_size: int = 1024


TENSORS = {
    "TEXT": Tensor("STRING"),
    "DOMAIN": Tensor("STRING", optional=True),
    "PIXELS": Tensor("UINT8", (IMAGE_SIZE, IMAGE_SIZE, 3)),
    "IMAGE_FEATURES": Tensor("FP32", (IMAGE_WIDTH,), optional=True),
    "TOKENS": Tensor("INT32", (-1,)),
    "OVERLONG": Tensor("BOOL"),
    "TEXT_FEATURES": Tensor("FP32", (TEXT_WIDTH,)),
    "PEAKS": Tensor("INT64", (FILTERS,)),
    # The fields of `Score`, in its order.
    "SCORE": Tensor("FP64"),
    "THRESHOLD": Tensor("FP64"),
    "AUDIT_RATE": Tensor("FP64"),
    "IMAGE_GATE": Tensor("FP32"),
    "TRUNCATED": Tensor("BOOL"),
    "PATCH": Tensor("STRING"),
    "RELEASE": Tensor("STRING"),
    "LANGUAGES": Tensor("STRING"),
    "PHRASES": Tensor("STRING", (PHRASES,)),
    "PHRASE_WEIGHTS": Tensor("FP32", (PHRASES,)),
    # What lets a client check the server without reading the registry.
    "PROBE_SCORES": Tensor("FP32", (2,)),
    "IMAGE_TRUNK": Tensor("STRING"),
}
NUMPY_TYPES = {
    "STRING": "object",
    "BOOL": "bool",
    "UINT8": "uint8",
    "INT32": "int32",
    "INT64": "int64",
    "FP32": "float32",
    "FP64": "float64",
}

_ANSWERS = tuple(TENSORS)[tuple(TENSORS).index("SCORE") :]
STEPS = {
    "prepare": Step(("TEXT",), ("TOKENS", "OVERLONG")),
    "trunk": Step(("TOKENS",), ("TEXT_FEATURES", "PEAKS")),
    "patch": Step(
        ("TOKENS", "OVERLONG", "TEXT_FEATURES", "PEAKS", "DOMAIN", "IMAGE_FEATURES"), _ANSWERS
    ),
    # It stands outside the ensemble, so that a client sends each distinct image only once.
    "image_trunk": Step(("PIXELS",), ("IMAGE_FEATURES",), max_batch_size=64),
}
ENSEMBLE = Step(("TEXT", "DOMAIN", "IMAGE_FEATURES"), _ANSWERS)
ENSEMBLE_STEPS = ("prepare", "trunk", "patch")
