"""Chooses the peers for a device, and talks to each in a process of its own."""

import json
import subprocess
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from .errors import BenchError
from .processes import ROOT, python_module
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


def peers_for(
    workload: Workload, device: Device, present: list[Device], extra: Collection[str]
) -> list[Peer]:
    """A GPU meets PyTorch on CUDA where that can run the model; all else meets the CPU's peers."""
    if isinstance(workload.source, Published):
        return [ORACLE]
    is_gpu = device.backend != "cpu" and not device.software
    if is_gpu and any(other.backend == "cuda" for other in present):
        return [Peer(name, "cuda") for name in TORCH_ENGINES["cuda"] if name in ("eager", *extra)]
    return [ORACLE, *(Peer(name, "cpu") for name in TORCH_ENGINES["cpu"] if name in extra)]


class PeerProcess:
    """A `worker` that keeps its model loaded from round to round. It starts in the background."""

    def __init__(self, peer: Peer, files: Files, threads: int) -> None:
        self.name = peer.name
        arguments = (peer.engine, peer.hardware, files.workload.name, files.work_directory, threads)
        self._process = subprocess.Popen(
            python_module("worker", *arguments),
            cwd=ROOT,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
        )

    def wait_until_idle(self) -> None:
        """A worker that dies while it starts is reported by the next request."""
        assert self._process.stdout
        self._process.stdout.readline()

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
        assert self._process.stdin and self._process.stdout
        try:
            self._process.stdin.write(json.dumps(request).encode() + b"\n")
            reply = self._process.stdout.readline()
        except BrokenPipeError:
            reply = b""
        if not reply:
            raise BenchError(f"{self.name} stopped with exit status {self._process.wait()}")
        return json.loads(reply)
