"""NVIDIA's real server on a free loopback port, started by `feedsieve triton serve`."""

import contextlib
import sys

import pytest

from tests.support.commands import running, wait_until
from tests.support.kafka import free_port
from tests.support.needs import unavailable


class Triton:
    def __init__(self, folder, **settings):
        if sys.platform != "linux":
            unavailable("Triton runs only on Linux")
        self.port = free_port()
        self.url = f"127.0.0.1:{self.port}"
        self._log = folder / f"triton-{self.port}.log"
        self._settings = settings
        self._stack = contextlib.ExitStack()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        self._log.write_text("")
        self.process = self._stack.enter_context(
            running(self._log, "triton", "serve", "--grpc-port", self.port, **self._settings)
        )
        wait_until(self._started, seconds=280)

    def stop(self):
        self._stack.close()

    def _started(self):
        log = self._log.read_text()
        assert self.process.poll() is None, log
        return "Started GRPCInferenceService" in log


@pytest.fixture(scope="session")
def triton(tmp_path_factory):
    with Triton(tmp_path_factory.mktemp("triton")) as server:
        yield server
