"""Releases and their files, with a pointer to the one that serves.

Nothing is ever overwritten. A pointer is a numbered series of moves, and creating the next number
succeeds for one writer only, which is compare-and-swap on a folder and on object storage alike.
"""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, Self

import safetensors.numpy
from obstore.exceptions import AlreadyExistsError, BaseError
from obstore.store import LocalStore
from pydantic import BaseModel, ValidationError

from ..schemas.errors import FeedsieveError, describe
from ..schemas.settings import Settings
from .arrays import Floats
from .release import Blob, Release, short_hash

STARTER = Path(__file__).with_name("starter")


class Move(BaseModel):
    """One setting of a pointer."""

    format: Literal[1] = 1
    number: int
    target: str
    at: datetime


class Registry:
    """What the registry lacks is read from the bundled starter."""

    def __init__(self, location: Path, model: str) -> None:
        self.location = location
        self.model = model

    @classmethod
    def of(cls, settings: Settings) -> Self:
        return cls((settings.home / "registry").absolute(), settings.model)

    def current(self, trunks: str | None = None) -> str:
        """The release that serves on these trunks, or on those deployed last."""
        trunks = trunks or self._latest(f"deployments/{self.model}").target
        return self._latest(f"pointers/{self.model}/{trunks}").target

    def release(self, release_id: str) -> Release:
        content = self._read(f"releases/{release_id}.json")
        if short_hash(content) != release_id:
            raise FeedsieveError(f"release {release_id} in {self.location} is corrupt")
        with self._reporting():
            return Release.model_validate_json(content)

    def blob(self, name: Blob) -> bytes:
        content = self._read(f"blobs/{name}")
        if not name.startswith(hashlib.sha256(content).hexdigest()):
            raise FeedsieveError(f"blobs/{name} in {self.location} is corrupt")
        return content

    def tensors(self, name: Blob) -> dict[str, Floats]:
        """Weights, widened from the half precision in which the large ones are stored."""
        stored = safetensors.numpy.load(self.blob(name))
        return {key: value.astype("float32") for key, value in stored.items()}

    def add_blob(self, content: bytes, suffix: str) -> Blob:
        name = hashlib.sha256(content).hexdigest() + suffix
        self._create(f"blobs/{name}", content)
        return name

    def add_tensors(self, tensors: dict[str, Floats]) -> Blob:
        return self.add_blob(safetensors.numpy.save(tensors), ".safetensors")

    def deploy(self, release: Release) -> str:
        """Make the first release of new trunks the one that processes start on from now."""
        content = release.model_dump_json(indent=1).encode()
        release_id = short_hash(content)
        self._create(f"releases/{release_id}.json", content)
        self._move(f"pointers/{self.model}/{release.trunks.id}", release_id)
        self._move(f"deployments/{self.model}", release.trunks.id)
        return release_id

    def _move(self, pointer: str, target: str) -> None:
        move = Move(
            number=len(self._list(self.location, pointer)), target=target, at=datetime.now(UTC)
        )
        if not self._create(f"{pointer}/{move.number:08}.json", move.model_dump_json().encode()):
            raise FeedsieveError(f"another process changed {pointer} at the same moment")

    def _latest(self, pointer: str) -> Move:
        for location in (self.location, STARTER):
            if moves := self._list(location, pointer):
                with self._reporting():
                    return Move.model_validate_json(
                        bytes(LocalStore(location).get(moves[-1]).bytes())
                    )
        raise FeedsieveError(f"{self.location} has no {pointer}: run `feedsieve train`")

    def _list(self, location: Path, prefix: str) -> list[str]:
        with self._reporting():
            files = LocalStore(location).list(prefix).collect() if location.exists() else []
        return sorted(file["path"] for file in files)

    def _read(self, path: str) -> bytes:
        for location in (self.location, STARTER):
            if (location / path).exists():
                with self._reporting():
                    return bytes(LocalStore(location).get(path).bytes())
        raise FeedsieveError(f"{path} is missing from {self.location}")

    def _create(self, path: str, content: bytes) -> bool:
        with self._reporting():
            try:
                LocalStore(self.location, mkdir=True).put(path, content, mode="create")
            except AlreadyExistsError:
                return False
        return True

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except ValidationError as error:
            raise FeedsieveError(
                f"{self.location} is corrupt or from a newer feedsieve: {describe(error)}"
            ) from error
        except (BaseError, OSError) as error:
            cause = str(error).splitlines()[0]
            raise FeedsieveError(f"cannot use the registry in {self.location}: {cause}") from error
