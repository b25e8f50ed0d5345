"""Checks real ONNX models against ONNX Runtime on the CPU, at two shapes each, and times both."""

import argparse
import json
import os
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnxruntime

from tools.bench.errors import BenchError
from tools.bench.processes import ROOT, log, run

from .catalog import MODELS, Arrays
from .peer import open_session


@dataclass(frozen=True)
class Row:
    shape: str
    error: float
    compile_ms: float
    ours_ms: float
    peer_ms: float
    our_bytes: int
    peer_bytes: int


def largest_error(found: Arrays, expected: Arrays) -> float:
    errors = []
    for name, wanted in expected.items():
        if found[name].shape != wanted.shape:
            return float("inf")
        scale = np.abs(wanted).max(initial=0) or 1
        errors.append(np.abs(found[name].astype(np.float64) - wanted).max(initial=0) / scale)
    return float(np.max(errors))


def time_peer(session: onnxruntime.InferenceSession, inputs: Arrays, seconds: float) -> float:
    times: list[float] = []
    while len(times) < 5 or sum(times) < seconds:
        start = time.perf_counter()
        session.run(None, inputs)
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def measure(name: str, arguments: argparse.Namespace) -> list[Row]:
    folder, model = arguments.work_dir / name, MODELS[name]
    files = [folder / f"inputs-{number}.npz" for number in range(len(model.shapes))]
    if not all(path.exists() for path in files):
        log(f"{name}: fetching into {folder}")
        run([sys.executable, "-m", f"{__package__}.fetch", name, folder])
    session = open_session(folder / "model.onnx", arguments.threads)
    names = [output.name for output in session.get_outputs()]
    inputs = [dict(np.load(path)) for path in files]
    expected = [dict(zip(names, session.run(None, arrays), strict=True)) for arrays in inputs]
    peer_ms = [time_peer(session, arrays, arguments.seconds) for arrays in inputs]
    del session  # or its threads would spin while Turnout is timed
    peer = [sys.executable, "-m", f"{__package__}.peer", arguments.threads]
    peer_bytes = int(run([*peer, folder / "model.onnx", *files]))

    with tempfile.TemporaryDirectory() as scratch:

        def turnout(*words: object) -> str:
            flags = ("--device", arguments.device, "--threads", arguments.threads)
            return run([arguments.program, *words, *flags], {"TURNOUT_CACHE_DIR": scratch})

        turnout("bench", ROOT / "examples" / "digits" / "model.onnx", "--seconds", 0)  # calibrates
        # One compilation, from an empty cache, serves both shapes.
        sets = [word for path in files for word in ("--inputs", path)]
        report = json.loads(
            turnout("bench", folder / "model.onnx", *sets, "--seconds", arguments.seconds)
        )
        rows = []
        for number, path in enumerate(files):
            turnout(
                "run",
                folder / "model.onnx",
                "--inputs",
                path,
                "--output",
                Path(scratch) / "out.npz",
            )
            error = largest_error(dict(np.load(Path(scratch) / "out.npz")), expected[number])
            shape = "x".join(map(str, model.shapes[number]))
            rows.append(
                Row(
                    shape,
                    error,
                    report["compile_ms"],
                    report["runs"][number]["median_ms"],
                    peer_ms[number],
                    report["peak_bytes"],
                    peer_bytes,
                )
            )
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev models", description=__doc__)
    parser.add_argument(
        "names", nargs="*", metavar="MODEL", help=f"of {', '.join(MODELS)} (default: all)"
    )
    parser.add_argument("--device", default="cpu", help="Turnout's; ONNX Runtime stays on the CPU")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--seconds", type=float, default=2, help="for each timing")
    parser.add_argument(
        "--work-dir", type=Path, default=ROOT / "build" / "models", help="keeps the models"
    )
    parser.add_argument("--program", type=Path, default=ROOT / "build" / "turnout")
    arguments = parser.parse_args()
    arguments.work_dir = arguments.work_dir.resolve()
    if unknown := [name for name in arguments.names if name not in MODELS]:
        parser.error(f"no model is called {', '.join(unknown)}")

    columns = ["Model", "Shape", "Error", "Compile, s", "Turnout, ms", "ONNX Runtime, ms", "Ratio"]
    columns += ["Peak MiB", "ONNX Runtime's"]
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    failures = []
    for name in arguments.names or MODELS:
        try:
            rows = measure(name, arguments)
        except BenchError as error:
            print(f"| {name} | failed: {error} |", flush=True)
            failures.append(name)
            continue
        for row in rows:
            agrees = row.error <= MODELS[name].tolerance
            ratio = f"{row.peer_ms / row.ours_ms:.2f}" if agrees else "wrong"
            times = f"{row.compile_ms / 1e3:.1f} | {row.ours_ms:.4g} | {row.peer_ms:.4g}"
            figures = f"{row.error:.1e} | {times}"
            memory = f"{row.our_bytes >> 20} | {row.peer_bytes >> 20}"
            print(f"| {name} | {row.shape} | {figures} | {ratio} | {memory} |", flush=True)
            failures += [] if agrees else [f"{name} at {row.shape}"]
    if failures:
        sys.exit(f"error: {', '.join(failures)} failed")


if __name__ == "__main__":
    main()
