"""Drives the `turnout` program."""

import json
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .errors import BenchError
from .processes import NO_DRIVER_CACHES, empty_caches, run
from .results import Costs
from .workloads import Files

CACHE_VARIABLES = (
    "TURNOUT_CACHE_DIR",
    "CUDA_CACHE_PATH",
    "MESA_SHADER_CACHE_DIR",
    "__GL_SHADER_DISK_CACHE_PATH",
)


@dataclass(frozen=True)
class Device:
    name: str
    backend: str
    description: str
    software: bool


@dataclass(frozen=True)
class Options:
    """How Turnout compiles the models. The PyTorch peers take `compute` too."""

    compute: str = "f32"
    tune: bool = False
    driver_only: bool = False


def list_devices(program: Path) -> list[Device]:
    return [
        Device(entry["name"], entry["backend"], entry["description"], entry["software"])
        for entry in json.loads(run([program, "devices", "--json"]))
    ]


def find_device(devices: list[Device], name: str) -> Device:
    """Takes a device's name, or a backend's, which prefers hardware to a software driver."""
    matches = [device for device in devices if name in (device.name, device.backend)]
    if not matches:
        raise BenchError(f"no device {name}; there are {', '.join(d.name for d in devices)}")
    return min(matches, key=lambda device: device.software)


class Turnout:
    """One workload on one device. The first call compiles cold, into a new folder in `scratch`."""

    def __init__(
        self,
        program: Path,
        device: Device,
        files: Files,
        threads: int,
        options: Options,
        scratch: Path,
        timeout: float | None = None,
    ) -> None:
        self.name = f"turnout-{device.name}"
        self._program = program
        self._files = files
        self._timeout = timeout
        self._flags = ["--device", device.name, "--threads", threads]
        if options.compute != "f32":
            self._flags += ["--compute", options.compute]
        if options.driver_only:
            self._flags.append("--driver-only")
        self._tune = ["--tune"] if options.tune else []
        self._resident = [] if device.backend == "cpu" else ["--resident"]
        self._reports: list[dict[str, Any]] = []
        folder = scratch / files.workload.name / self.name.replace(":", "-")
        self._environment = empty_caches(folder, CACHE_VARIABLES)

    def write_outputs(self) -> None:
        for inputs, outputs in zip(self._files.inputs, self._files.outputs(self.name), strict=True):
            self._call("run", ["--inputs", inputs, "--output", outputs, *self._tune])

    def time(self, seconds: float) -> list[float]:
        if self._tune and not self._reports:
            # A cold compile is measured without tuning.
            self._bench(0)
        return [entry["median_ms"] for entry in self._bench(seconds, *self._tune)["runs"]]

    def costs(self) -> Costs:
        cold, *later = self._reports
        cached = later[1:] if self._tune else later
        costs = Costs(
            compile_ms=cold["compile_ms"],
            first_run_ms=sum(entry["first_ms"] for entry in cold["runs"]),
            peak_bytes=cold["peak_bytes"],
            device_bytes=self._reports[-1]["device_bytes"],
            kernels=self._reports[-1]["kernels"],
            compiled_kernels=cold["compiled_kernels"],
        )
        if cached:
            costs.cached_compile_ms = statistics.median(report["compile_ms"] for report in cached)
            costs.cached_peak_bytes = max(report["peak_bytes"] for report in cached)
            costs.cached_compiled_kernels = max(report["compiled_kernels"] for report in cached)
        return costs

    def _bench(self, seconds: float, *flags: str) -> dict[str, Any]:
        inputs = [word for path in self._files.inputs for word in ("--inputs", path)]
        arguments = [*inputs, "--seconds", seconds, "--json", *self._resident, *flags]
        self._reports.append(json.loads(self._call("bench", arguments, cold=not self._reports)))
        return self._reports[-1]

    def _call(self, verb: str, arguments: Sequence[object], cold: bool = False) -> str:
        command = [self._program, verb, self._files.model, *arguments, *self._flags]
        return run(command, self._environment | (NO_DRIVER_CACHES if cold else {}), self._timeout)
