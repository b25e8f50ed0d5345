"""Chooses the peers for a device, and talks to each in a process of its own."""

import json
import os
import select
import subprocess
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .errors import BenchError
from .processes import NO_DRIVER_CACHES, ROOT, empty_caches, python_module
from .results import Costs
from .turnout import Device
from .workloads import Files, Published, Workload


@dataclass(frozen=True)
class Peer:
    engine: str
    hardware: str

    @property
    def name(self) -> str:
        return f"{self.engine}-{self.hardware}"


ORACLE = Peer("onnxruntime", "cpu")
TORCH_ENGINES = {"cpu": ("eager", "compile"), "cuda": ("eager", "compile", "compile-graph")}
CACHE_VARIABLES = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")


def peers_for(
    workload: Workload,
    device: Device,
    present: list[Device],
    extra: Collection[str],
    eager: bool = True,
) -> list[Peer]:
    """A GPU meets PyTorch on CUDA where that can run the model; all else meets the CPU's peers."""
    if isinstance(workload.source, Published):
        return [ORACLE]
    is_gpu = device.backend != "cpu" and not device.software
    if is_gpu and any(other.backend == "cuda" for other in present):
        modes = ("eager", *extra) if eager else extra
        return [Peer(name, "cuda") for name in TORCH_ENGINES["cuda"] if name in modes]
    return [ORACLE, *(Peer(name, "cpu") for name in TORCH_ENGINES["cpu"] if name in extra)]


class PeerProcess:
    """A `worker` that keeps its model loaded from round to round. It starts in the background."""

    def __init__(
        self,
        peer: Peer,
        files: Files,
        threads: int,
        compute: str,
        scratch: Path,
        timeout: float | None = None,
    ) -> None:
        self.name = peer.name
        arguments = (peer.engine, peer.hardware, files.workload.name, files.work_directory, threads)
        caches = empty_caches(scratch / files.workload.name / peer.name, CACHE_VARIABLES)
        self._timeout = timeout
        self._started = False
        self._failure: str | None = None
        self._process = subprocess.Popen(
            python_module("worker", *arguments, compute),
            cwd=ROOT,
            env={**os.environ, **caches, **NO_DRIVER_CACHES},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
        )

    def wait_until_idle(self) -> None:
        """A worker that fails while it starts is reported by the next request."""
        if not self._started:
            self._started = True
            with suppress(BenchError):
                self._reply()

    def prepare(self) -> None:
        """Compiles, and runs once. A failure is reported by the next request."""
        self.wait_until_idle()
        with suppress(BenchError):
            self._ask("prepare")

    def write_outputs(self) -> None:
        self._ask("write_outputs", self.name)

    def time(self, seconds: float) -> list[float]:
        return list(self._ask("time", seconds))

    def costs(self) -> Costs:
        return Costs(**self._ask("costs"))

    def close(self) -> None:
        with self._process:
            self._process.terminate()

    def _ask(self, *request: object) -> Any:
        assert self._process.stdin
        if self._failure:
            raise BenchError(self._failure)
        # A worker that has gone may have left its reason.
        with suppress(BrokenPipeError):
            self._process.stdin.write(json.dumps(request).encode() + b"\n")
        return self._reply()

    def _reply(self) -> Any:
        assert self._process.stdout
        if not select.select([self._process.stdout], [], [], self._timeout)[0]:
            # Left running, it would disturb the others' times.
            self._process.kill()
            reply = {"error": f"stopped after {self._timeout:g} s without an answer"}
        elif line := self._process.stdout.readline():
            reply = json.loads(line)
        else:
            reply = {"error": f"{self.name} stopped with exit status {self._process.wait()}"}
        if "error" in reply:
            self._failure = reply["error"]
            raise BenchError(self._failure)
        return reply["value"]
