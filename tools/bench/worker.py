"""A peer's process: answers the requests of `peers.PeerProcess`, one JSON line each."""

import json
import os
import statistics
import sys
import time
from pathlib import Path

from .engines import Call, Engine, OnnxRuntime, PyTorch
from .errors import describe
from .workloads import WORKLOADS, Arrays, Files, make_inputs, save_arrays

LEAST_CALLS = 3


def memory_bytes(counter: str) -> int | None:
    """Reads a counter of this process. Some kernels lack VmHWM."""
    for line in Path("/proc/self/status").read_text().splitlines():
        if line.startswith(counter + ":"):
            return int(line.split()[1]) * 1024
    return None


def median_ms(call: Call, seconds: float) -> float:
    # The other sides have run in between, so caches are cold and threads asleep.
    call()
    durations: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(durations) < LEAST_CALLS or time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        durations.append(time.perf_counter() - start)
    return 1e3 * statistics.median(durations)


class Worker:
    def __init__(
        self, engine: str, hardware: str, files: Files, threads: int, compute: str
    ) -> None:
        self._interpreter_bytes = memory_bytes("VmRSS")
        self._files = files
        self._engine: Engine = (
            OnnxRuntime(files, threads)
            if engine == "onnxruntime"
            else PyTorch(files, threads, engine, hardware, compute)
        )
        self._calls: list[Call] = []
        self._outputs: list[Arrays] = []
        self._first_calls_ms = 0.0

    def prepare(self) -> None:
        """Draws the inputs again from their seed, so that PyTorch need not wait for the export."""
        for shape in self._files.workload.shapes:
            inputs = make_inputs(self._files.workload, shape)
            start = time.perf_counter()
            call, outputs = self._engine.prepare(inputs)
            self._first_calls_ms += 1e3 * (time.perf_counter() - start)
            self._calls.append(call)
            self._outputs.append(outputs)

    def write_outputs(self, name: str) -> None:
        for target, outputs in zip(self._files.outputs(name), self._outputs, strict=True):
            save_arrays(target, outputs)

    def time(self, seconds: float) -> list[float]:
        return [median_ms(call, seconds) for call in self._calls]

    def costs(self) -> dict[str, float | None]:
        peak, interpreter = memory_bytes("VmHWM"), self._interpreter_bytes
        return {
            "compile_ms": self._first_calls_ms,
            "peak_bytes": peak,
            "net_peak_bytes": peak - interpreter if peak and interpreter else None,
        }


def main() -> None:
    engine, hardware, workload, work_directory, threads, compute = sys.argv[1:]
    # Replies get a private copy of standard output; what a library prints goes to standard error.
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    files = Files(WORKLOADS[workload], Path(work_directory))
    try:
        worker = Worker(engine, hardware, files, int(threads), compute)
        print(json.dumps({"value": "ready"}), file=replies)
        for line in sys.stdin:
            method, *arguments = json.loads(line)
            print(json.dumps({"value": getattr(worker, method)(*arguments)}), file=replies)
    except Exception as error:
        print(json.dumps({"error": describe(error)}), file=replies)
        raise


if __name__ == "__main__":
    main()
