"""Drives the `turnout` program."""

import json
import statistics
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .errors import BenchError
from .processes import run
from .results import Costs
from .workloads import Files

# The drivers keep compiled kernels too, and a cold compile must find none of them.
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
        self, program: Path, device: Device, files: Files, threads: int, scratch: Path
    ) -> None:
        self.name = f"turnout-{device.name}"
        self._program = program
        self._files = files
        self._flags = ["--device", device.name, "--threads", threads]
        self._reports: list[dict[str, Any]] = []
        self._environment = {}
        for variable in CACHE_VARIABLES:
            folder = scratch / files.workload.name / self.name.replace(":", "-") / variable
            folder.mkdir(parents=True)
            self._environment[variable] = str(folder)

    def write_outputs(self) -> None:
        for inputs, outputs in zip(self._files.inputs, self._files.outputs(self.name), strict=True):
            self._call("run", "--inputs", inputs, "--output", outputs)

    def time(self, seconds: float) -> list[float]:
        inputs = [word for path in self._files.inputs for word in ("--inputs", path)]
        report = json.loads(self._call("bench", *inputs, "--seconds", seconds, "--json"))
        self._reports.append(report)
        return [entry["median_ms"] for entry in report["runs"]]

    def costs(self) -> Costs:
        cold, *cached = self._reports
        return Costs(
            compile_ms=cold["compile_ms"],
            cached_compile_ms=statistics.median(report["compile_ms"] for report in cached),
            peak_bytes=cold["peak_bytes"],
            cached_peak_bytes=max(report["peak_bytes"] for report in cached),
            device_bytes=cold["device_bytes"],
            kernels=cold["kernels"],
            compiled_kernels=cold["compiled_kernels"],
            cached_compiled_kernels=max(report["compiled_kernels"] for report in cached),
        )

    def _call(self, verb: str, *arguments: object) -> str:
        command = [self._program, verb, self._files.model, *arguments, *self._flags]
        return run(command, self._environment)
