"""The scorer that calls Triton."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from tritonclient.grpc.aio import InferenceServerClient, InferInput
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from ...schemas.errors import FeedsieveError, OutageError
from ...schemas.settings import Settings
from ..arrays import Floats, Pixels
from ..probe import probe_items, probe_picture, verify
from ..scorer import Item, Score, image_matrix
from .layout import TENSORS

# Any other status is the server's or the network's doing, and no post is to blame for it.
_MAY_BE_THE_INPUT = ("StatusCode.INTERNAL", "StatusCode.INVALID_ARGUMENT")
_CHANNEL = [
    ("grpc.max_send_message_length", -1),
    ("grpc.max_receive_message_length", -1),
    ("grpc.max_reconnect_backoff_ms", 2000),
    ("grpc.use_local_subchannel_pool", 1),
]
_decode = np.frompyfunc(bytes.decode, 1, 1)


class TritonScorer:
    def __init__(self, url: str, settings: Settings) -> None:
        self._url = url.removeprefix("grpc://")
        self._model = settings.model
        self._timeout = settings.triton.timeout
        self._image_trunk: bytes | None = None

    async def __aenter__(self) -> Self:
        self._client = InferenceServerClient(self._url, channel_args=_CHANNEL)
        try:
            await self.check()
        except BaseException:
            await self._client.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._client.close()

    async def encode(self, pictures: Sequence[Pixels]) -> Sequence[Floats]:
        result = await self._infer(f"{self._model}_image_trunk", PIXELS=np.stack(pictures))
        return list(result.as_numpy("IMAGE_FEATURES"))

    async def score(self, items: Sequence[Item]) -> Sequence[Score]:
        result = await self._call_ensemble(items)
        return list(map(Score, *(_values(result, name.upper()) for name in Score._fields)))

    async def check(self) -> None:
        """Triton's own readiness stays true after a backend has crashed, so this runs the model."""
        try:
            (features,) = await self.encode([probe_picture()])
            result = await self._call_ensemble(probe_items(features))
            verify(_values(result, "SCORE"), result.as_numpy("PROBE_SCORES")[0])
        except FeedsieveError:
            raise
        except Exception as error:
            raise OutageError(f"Triton at {self._url} cannot run {self._model}: {error}") from error

    async def _call_ensemble(self, items: Sequence[Item]) -> Any:
        texts, domains, images = zip(*items, strict=True)
        inputs = {"TEXT": _strings(texts), "DOMAIN": _strings(domains)}
        if any(image is not None for image in images):
            inputs["IMAGE_FEATURES"] = image_matrix(images)
        result = await self._infer(self._model, **inputs)
        image_trunk = result.as_numpy("IMAGE_TRUNK")[0, 0]
        if self._image_trunk not in (None, image_trunk):
            raise FeedsieveError("Triton has a new image trunk: restart to drop the old features")
        self._image_trunk = image_trunk
        return result

    async def _infer(self, model: str, **arrays: Any) -> Any:
        inputs = [
            InferInput(name, array.shape, np_to_triton_dtype(array.dtype)).set_data_from_numpy(
                array
            )
            for name, array in arrays.items()
        ]
        try:
            return await self._client.infer(model, inputs, client_timeout=self._timeout)
        except InferenceServerException as error:
            if error.status() in _MAY_BE_THE_INPUT:
                raise
            cause = error.message().splitlines()[0]
            raise OutageError(f"Triton at {self._url} is not serving: {cause}") from error


def _strings(values: Sequence[str]) -> Any:
    return np.array([value.encode() for value in values], object)[:, None]


def _values(result: Any, name: str) -> Any:
    array = result.as_numpy(name)
    if TENSORS[name].type == "STRING":
        array = _decode(array)
    return (array[:, 0] if TENSORS[name].dims == (1,) else array).tolist()
