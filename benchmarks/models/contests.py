"""Takes models through export and measurement. Each peer has a process of its own."""

import os
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from functools import cache, partial
from pathlib import Path
from typing import Any

from ..harness import (
    Contest,
    Elsewhere,
    Entry,
    Figures,
    Result,
    by_largest,
    by_norm,
    hold,
    median_ms,
)
from ..processes import BenchError, Worker
from ..settings import QUANTIZED, Settings
from .catalog import Exported, Model
from .files import Files, load_arrays, write_missing
from .program import NO_DRIVER_CACHES, Program

PEERS = ("onnxruntime", "openvino", "eager", "compile", "compile-graph")
ORACLE = ("onnxruntime", "cpu")

HALF_EPSILONS = {"f16": 2.0**-10, "bf16": 2.0**-7}
# A rounding is off by at most half an epsilon, and independent ones add in quadrature. The longest
# path through these models has about 256 of them.
EPSILONS_ALLOWED = 0.5 * 256**0.5
# Engines round a quantized model's codes differently, so each has its own noise. Turnout may be
# this many times as far from the float original as ONNX Runtime is.
QUANTIZED_SLACK = 1.25
# An output of zeros is off by 1, so a limit near that would pass anything.
LOOSEST_LIMIT = 0.7


def memory_bytes(counter: str) -> int:
    """Reads a counter of this process, or gives 0 on a kernel that lacks it."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return sum(int(line.split()[1]) * 1024 for line in lines if line.startswith(counter + ":"))


def open_engine(peer: str, hardware: str, files: Files) -> Any:
    if peer == "onnxruntime":
        from ..peers import onnxruntime

        return onnxruntime.Engine(files.onnx)
    if peer == "openvino":
        from ..peers import openvino

        return openvino.Engine(files.onnx, files.precision)
    from ..peers import pytorch
    from .networks import build

    return pytorch.Engine(build(files.model), peer, hardware, files.precision)


class Peer:
    """What a worker holds: a model that has run once at each shape."""

    def __init__(self, peer: str, hardware: str, files: Files, scratch: Path) -> None:
        caches = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")
        os.environ |= {name: str(scratch / peer / name) for name in caches} | NO_DRIVER_CACHES
        self._interpreter_bytes = memory_bytes("VmRSS")
        start = time.perf_counter()
        engine = open_engine(peer, hardware, files)
        self._runs = [engine.prepare(inputs) for inputs in files.model.inputs()]
        self._seconds = time.perf_counter() - start

    def outputs(self, shape: int) -> Any:
        return self._runs[shape][1]

    def median_ms(self, shape: int, seconds: float) -> float:
        return median_ms(self._runs[shape][0], seconds)

    def costs(self) -> tuple[float, int]:
        """Seconds to the first result, and the most MiB beyond the interpreter's."""
        return self._seconds, max(memory_bytes("VmHWM") - self._interpreter_bytes, 0) >> 20


def peers_for(model: Model, device: str, settings: Settings) -> list[tuple[str, str]]:
    """Each with its hardware. A GPU meets PyTorch on CUDA where that can run the model."""
    has_module = isinstance(model.source, Exported) and settings.precision not in QUANTIZED
    hardware = settings.hardware(device) if has_module else "cpu"
    able = PEERS[2:] if hardware == "cuda" else PEERS[:4] if has_module else PEERS[:2]
    default = PEERS[-1:] if hardware == "cuda" else PEERS[:2]
    peers = [(peer, hardware) for peer in [p for p in able if p in settings.peers] or default]
    # ONNX Runtime sets the limit on a quantized model's error.
    return list(dict.fromkeys([ORACLE, *peers])) if settings.precision in QUANTIZED else peers


def worst_output(measure: Callable[[Any, Any], float], found: Any, expected: Any) -> float:
    errors = []
    for actual, wanted in zip(found, expected, strict=True):
        if actual.dtype != wanted.dtype:
            raise BenchError(f"an output has the type {actual.dtype}, not {wanted.dtype}")
        errors.append(measure(actual, wanted))
    return max(errors, key=lambda error: (error != error, error))  # NaN is the worst


def contest(
    files: Files, shape: int, compiled: Callable[[], Program], workers: dict[str, Worker]
) -> Contest:
    expected = list(load_arrays(files.expected(shape)).values())
    peers = {
        name: Elsewhere(partial(each.ask, "outputs", shape), partial(each.ask, "median_ms", shape))
        for name, each in workers.items()
    }
    distance = partial(worst_output, by_largest if files.precision == "f32" else by_norm)
    tolerance = files.model.tolerance
    if files.precision in HALF_EPSILONS:
        tolerance = EPSILONS_ALLOWED * HALF_EPSILONS[files.precision]
    elif files.precision in QUANTIZED:
        tolerance += QUANTIZED_SLACK * distance(peers["onnxruntime"](), expected)
        if not tolerance <= LOOSEST_LIMIT:
            raise BenchError("quantization leaves too little of the outputs to check them")
    program = compiled()

    def figures(milliseconds: float) -> Figures:
        found = program.figures(shape, milliseconds)
        for name, worker in workers.items():
            if not worker.failure:
                found[f"s to start {name}"], found[f"MiB in {name}"] = worker.ask("costs")
        return found

    ours = Elsewhere(partial(program.outputs, shape), partial(program.median_ms, shape))
    return Contest(ours, peers, tolerance, distance, lambda: expected, figures=figures)


def measure_group(group: Sequence[Files], settings: Settings, scratch: Path) -> Iterator[Result]:
    """The peers compile side by side, or with one job each alone. Then the machine is idle."""
    with ExitStack() as stack:
        workers: dict[tuple[str, str, str], Worker] = {}
        for files in group:
            needed = (p for d in settings.devices for p in peers_for(files.model, d, settings))
            for peer in dict.fromkeys(needed):
                make = partial(Peer, *peer, files, scratch / files.model.name)
                worker = stack.enter_context(closing(Worker(make, settings.timeout)))
                workers[files.model.name, *peer] = worker
                if settings.jobs == 1:
                    worker.wait()
        for worker in workers.values():
            worker.wait()
        for files in group:
            model = files.model
            for device in settings.devices:
                compiled = cache(partial(Program, files, device, settings, scratch))
                met = peers_for(model, device, settings)
                own = {peer: workers[model.name, peer, hardware] for peer, hardware in met}
                for shape, sizes in enumerate(model.shapes):
                    name = model.name + f" {'x'.join(map(str, sizes))}" * (len(model.shapes) > 1)
                    entry = Entry(name, partial(contest, files, shape, compiled, own))
                    yield hold(entry, device, settings)


def measure_models(models: Sequence[Model], settings: Settings) -> Iterator[Result]:
    group = [
        Files(model, settings.work_directory / model.name, settings.precision)
        for model in models
        if settings.selects(model.name)
    ]
    failures = write_missing(group)
    for name, failure in failures.items():
        for device in settings.devices:
            yield Result(name, device, failure=f"not exported: {failure}")
    group = [files for files in group if files.model.name not in failures]
    if settings.export_only:
        for files in group:
            shapes = range(len(files.model.shapes))
            print(files.onnx, *(f"--inputs {files.inputs(shape)}" for shape in shapes))
        return
    # A peer's compiler processes may outlive it by a moment, and write to their cache.
    with tempfile.TemporaryDirectory(prefix="turnout-bench-", ignore_cleanup_errors=True) as folder:
        for start in range(0, len(group), settings.jobs):
            yield from measure_group(group[start : start + settings.jobs], settings, Path(folder))
