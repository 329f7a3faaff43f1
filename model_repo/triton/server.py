"""NVIDIA's own server, from its wheel, in an environment of its own: no Docker needed."""

import os
import platform
import shutil
import socket
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import NoReturn

import structlog
from filelock import FileLock
from uv import find_uv_bin

from ...schemas.errors import FeedsieveError
from ...schemas.settings import Settings
from ..registry import Registry
from ..release import short_hash
from .repository import export, requirements

WHEEL = "nvidia-pytriton==0.7.0"
# The wheel's Python backend, and numpy 1.26, go no further than 3.12.
_PYTHON = "{}.{}".format(*min(sys.version_info[:2], (3, 12)))
_SERVER = f"lib/python{_PYTHON}/site-packages/pytriton/tritonserver"

log = structlog.get_logger()


def serve(
    settings: Settings, host: str, ports: Mapping[str, int | None], repository: Path | None
) -> NoReturn:
    """Become the server. `ports` names grpc, http and metrics; None turns one off."""
    for wanted in filter(None, ports.values()):
        _require_free(host, wanted)
    if repository and not (repository / settings.model / "config.pbtxt").exists():
        raise FeedsieveError(f"{repository} has no {settings.model}: run `feedsieve triton export`")
    environment = install(settings.cache / "triton")
    if repository is None:
        repository = settings.cache / "triton" / f"repository-{host}-{ports['grpc']}"
        export(repository, settings)

    server = environment / _SERVER
    command = [
        str(server / "bin" / "tritonserver"),
        f"--model-repository={repository.absolute()}",
        f"--backend-directory={server / 'backends'}",
        "--disable-auto-complete-config",
        "--exit-timeout-secs=5",
    ]
    for protocol, port in ports.items():
        listen = [f"--{protocol}-address={host}", f"--{protocol}-port={port}"] if port else []
        command += [f"--allow-{protocol}={bool(port)}".lower(), *listen]
    libdir = _run(environment / "bin" / "python", "-c", _PRINT_LIBDIR).strip()
    variables = os.environ | {
        "PATH": _prepend(environment / "bin", "PATH"),
        "LD_LIBRARY_PATH": _prepend(Path(libdir), "LD_LIBRARY_PATH"),
        "OPENBLAS_NUM_THREADS": "1",
        "FEEDSIEVE_REGISTRY": Registry.of(settings).location,
    }
    log.info("starting Triton", host=host, **ports)
    os.execve(command[0], command, variables)


_PRINT_LIBDIR = "import sysconfig; print(sysconfig.get_config_var('LIBDIR'))"


def install(cache: Path) -> Path:
    """The server's environment, made on first use."""
    if sys.platform != "linux":
        raise FeedsieveError(f"Triton runs only on Linux, and this is {platform.system()}")
    libraries = requirements()
    environment = cache.absolute() / short_hash(" ".join([_PYTHON, WHEEL, *libraries]).encode())
    cache.mkdir(parents=True, exist_ok=True)
    with FileLock(environment.with_suffix(".lock")):
        if not (finished := environment / "finished").exists():
            log.info("installing Triton, once", wheel=WHEEL, folder=str(environment))
            uv, same_python = find_uv_bin(), sys.version_info < (3, 13)
            shutil.rmtree(environment, ignore_errors=True)
            _run(uv, "venv", "--python", sys.executable if same_python else _PYTHON, environment)
            _run(uv, "pip", "install", "--python", environment, *libraries)
            _run(uv, "pip", "install", "--python", environment, "--no-deps", WHEEL)
            server, stub = environment / _SERVER, "triton_python_backend_stub"
            shutil.copy(
                server / "python_backend_stubs" / _PYTHON / stub, server / "backends/python"
            )
            finished.touch()
    return environment


def _run(*command: str | Path) -> str:
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        raise FeedsieveError(f"cannot set up Triton: {' '.join(result.stderr.split())[-400:]}")
    return result.stdout


def _prepend(folder: Path, variable: str) -> str:
    return os.pathsep.join(filter(None, [str(folder), os.environ.get(variable)]))


def _require_free(host: str, port: int) -> None:
    try:
        socket.create_server((host, port)).close()
    except OSError as error:
        raise FeedsieveError(f"cannot listen on {host}:{port}: {error.strerror}") from error
