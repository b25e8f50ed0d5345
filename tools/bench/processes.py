"""Starts child programs, and reports progress."""

import os
import shlex
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from .errors import BenchError

ROOT = Path(__file__).resolve().parents[2]


def log(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def python_module(name: str, *arguments: object) -> list[str]:
    """The command for a module of this package. It runs from `ROOT`."""
    return [sys.executable, "-m", f"{__package__}.{name}", *map(str, arguments)]


def run(command: Sequence[object], environment: Mapping[str, str] | None = None) -> str:
    """Returns the command's standard output. Its standard error passes through."""
    words = list(map(str, command))
    variables = {**os.environ, **(environment or {})}
    try:
        result = subprocess.run(words, cwd=ROOT, env=variables, stdout=subprocess.PIPE, text=True)
    except OSError as error:
        raise BenchError(f"cannot start {words[0]}: {error.strerror}") from error
    if result.returncode != 0:
        raise BenchError(f"exit status {result.returncode} from {shlex.join(words)}")
    return result.stdout
