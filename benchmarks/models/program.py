"""Turnout's side of a model, through the `turnout` program."""

import json
import shutil
from pathlib import Path
from typing import Any

from ..census import STEPS
from ..harness import Figures
from ..processes import run
from ..report import COLD, PREDICTED
from ..settings import Settings
from .files import Files, load_arrays

DRIVER_CACHES = ("CUDA_CACHE_PATH", "MESA_SHADER_CACHE_DIR", "__GL_SHADER_DISK_CACHE_PATH")
# The drivers keep compiled kernels too, and a cold compilation must find none of them.
NO_DRIVER_CACHES = {
    "CUDA_CACHE_DISABLE": "1",
    "MESA_SHADER_CACHE_DISABLE": "true",
    "__GL_SHADER_DISK_CACHE": "0",
}


class Program:
    """One model on one device. It compiles cold, into a new folder of `scratch`."""

    def __init__(self, files: Files, device: str, settings: Settings, scratch: Path) -> None:
        self._files, self._device, self._settings = files, device, settings
        self._folder = scratch / files.model.name / device
        self._flags = ["--device", device, *settings.flags]
        if settings.precision in ("f16", "bf16"):
            self._flags += ["--compute", settings.precision]
        # The device is calibrated once, and that is no part of a model's compilation.
        calibrated = scratch / f"calibrated-{device}"
        if not calibrated.exists():
            command = [settings.program, "calibrate", "--device", device]
            run(command, {"TURNOUT_CACHE_DIR": str(calibrated)}, settings.timeout)
        shutil.copytree(calibrated, self._folder)
        self._cold = self._last = self._bench(0, 0, cold=True) if settings.rounds else {}

    def outputs(self, shape: int) -> list[Any]:
        self._call("run", shape, "--output", self._folder / "outputs.npz")
        found = load_arrays(self._folder / "outputs.npz")
        return [found[name] for name in load_arrays(self._files.expected(shape))]

    def median_ms(self, shape: int, seconds: float) -> float:
        self._last = self._bench(shape, seconds)
        return float(self._last["median_ms"])

    def figures(self, shape: int, milliseconds: float) -> Figures:
        figures = {
            COLD: self._cold["compile_ms"] / 1e3,
            "s from the cache": self._last["compile_ms"] / 1e3,
            PREDICTED: self._last["runs"][0]["predicted_ms"] / milliseconds,
            "MiB cold": self._cold["peak_bytes"] >> 20,
            "MiB from the cache": self._last["peak_bytes"] >> 20,
        }
        if self._settings.census:
            profile = self._call("profile", shape, "--json", "--seconds", self._settings.seconds)
            figures[STEPS] = json.loads(profile)["steps"]
        return figures

    def _bench(self, shape: int, seconds: float, cold: bool = False) -> Any:
        resident = [] if self._device == "cpu" else ["--resident"]
        return json.loads(self._call("bench", shape, "--seconds", seconds, *resident, cold=cold))

    def _call(self, verb: str, shape: int, *arguments: object, cold: bool = False) -> str:
        flags = [flag for flag in self._flags if not (cold and flag == "--tune")]
        files = [self._files.onnx, "--inputs", self._files.inputs(shape)]
        environment = {"TURNOUT_CACHE_DIR": str(self._folder), **(NO_DRIVER_CACHES if cold else {})}
        environment |= {name: str(self._folder / name) for name in DRIVER_CACHES}
        command = [self._settings.program, verb, *files, *arguments, *flags]
        return run(command, environment, self._settings.timeout).stdout
