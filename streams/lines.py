"""Reading JSON Lines in big chunks, from a file or a pipe."""

import contextlib
import io
import select
from codecs import BOM_UTF8
from typing import BinaryIO

from ..schemas.errors import FeedsieveError
from .base import Record

CHUNK_BYTES = 256 * 1024
# A thread cannot be interrupted, so this is also how long a quiet pipe can delay an exit.
PIPE_WAIT_SECONDS = 0.1


class LineReader:
    """Turns lines into records. Of a line over the limit, it keeps one byte too many."""

    def __init__(self, source: BinaryIO, name: str, max_record_bytes: int) -> None:
        self.ended = False
        self._source = source
        self._name = name
        self._max_bytes = max_record_bytes
        self._unfinished_line = bytearray()
        self._line_number = 0

    def read(self) -> list[Record]:
        """Block briefly, and return the lines that have become whole, which may be none."""
        try:
            if not self._has_input():
                return []
            # A buffered `read` would wait on a pipe until the chunk is full.
            chunk = getattr(self._source, "read1", self._source.read)(CHUNK_BYTES)
        except OSError as error:
            raise FeedsieveError(f"cannot read {self._name}: {error}") from error
        self.ended = not chunk
        return self._records(self._split(chunk or b"\n"))

    def _has_input(self) -> bool:
        if not self._source.seekable():
            with contextlib.suppress(io.UnsupportedOperation):
                return bool(select.select([self._source], [], [], PIPE_WAIT_SECONDS)[0])
        return True

    def _split(self, chunk: bytes) -> list[bytes]:
        *lines, rest = chunk.split(b"\n")
        if lines:
            lines[0] = bytes(self._unfinished_line) + lines[0]
            self._unfinished_line.clear()
        enough = len(BOM_UTF8) + self._max_bytes + len(b"\r") + 1
        self._unfinished_line += rest[: enough - len(self._unfinished_line)]
        return lines

    def _records(self, lines: list[bytes]) -> list[Record]:
        records = []
        for number, line in enumerate(lines, self._line_number + 1):
            value = line.removeprefix(BOM_UTF8).removesuffix(b"\r")[: self._max_bytes + 1]
            if len(value) > self._max_bytes or (value and not value.isspace()):
                records.append(Record(value, self._name, 0, number))
        self._line_number += len(lines)
        return records
