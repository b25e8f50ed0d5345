"""Starts child programs, and reports progress."""

import os
import shlex
import subprocess
import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from .errors import BenchError, shortened

ROOT = Path(__file__).resolve().parents[2]
START = time.monotonic()

# The drivers keep compiled kernels too, and a cold compile must find none of them.
NO_DRIVER_CACHES = {
    "CUDA_CACHE_DISABLE": "1",
    "MESA_SHADER_CACHE_DISABLE": "true",
    "__GL_SHADER_DISK_CACHE": "0",
}


def log(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def log_progress(message: str) -> None:
    log(f"[{time.monotonic() - START:3.0f} s] {message}")


def python_module(name: str, *arguments: object) -> list[str]:
    """The command for a module of this package. It runs from `ROOT`."""
    return [sys.executable, "-m", f"{__package__}.{name}", *map(str, arguments)]


def empty_caches(folder: Path, variables: Iterable[str]) -> dict[str, str]:
    """An environment that points each variable at a new folder under `folder`."""
    environment = {variable: str(folder / variable) for variable in variables}
    for path in environment.values():
        Path(path).mkdir(parents=True)
    return environment


def run(
    command: Sequence[object],
    environment: Mapping[str, str] | None = None,
    timeout: float | None = None,
) -> str:
    """Returns the command's standard output. Its standard error follows when it has ended."""
    words = list(map(str, command))
    variables = {**os.environ, **(environment or {})}
    try:
        result = subprocess.run(
            words, cwd=ROOT, env=variables, capture_output=True, errors="replace", timeout=timeout
        )
    except subprocess.TimeoutExpired as error:
        raise BenchError(f"stopped after {timeout:g} s: {shlex.join(words)}") from error
    except OSError as error:
        raise BenchError(f"cannot start {words[0]}: {error.strerror}") from error
    sys.stderr.write(result.stderr)
    if result.returncode != 0:
        status = f"exit status {result.returncode} from {shlex.join(words)}"
        message = shortened(result.stderr)
        raise BenchError(f"{status}: {message}" if message else status)
    return result.stdout
