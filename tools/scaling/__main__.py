"""Compiles graphs of two sizes, and fails if the cost grows much faster than the nodes do."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

import onnx

from tools.scaling.graphs import SHAPES, make_model

TURNOUT = Path(__file__).resolve().parents[2] / "build" / "turnout"
GROWTH, MOST_COST = 10, 13


def compile_cost(model: Path, target: str) -> tuple[float, float]:
    """The processor seconds and the peak MiB of one compilation, with an empty cache."""
    with tempfile.TemporaryDirectory() as folder:
        # A child of this process would inherit its peak, so `time` stands between.
        command = ["time", "-f", "%U %S %M", str(TURNOUT), "compile", str(model)]
        command += ["-o", f"{folder}/model.plan", "--target", target]
        settings = os.environ | {"TURNOUT_CACHE_DIR": folder}
        done = subprocess.run(command, env=settings, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(done.stderr)
    user, system, kibibytes = map(float, done.stderr.split()[-3:])
    return user + system, kibibytes / 1024


def cost_of(shape: str, nodes: int, target: str, runs: int) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "model.onnx")
        onnx.save(make_model(shape, nodes), model)
        seconds, peaks = zip(*(compile_cost(model, target) for _ in range(runs)), strict=True)
    return median(seconds), median(peaks)


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev scaling", description=__doc__)
    parser.add_argument("--shapes", nargs="+", choices=list(SHAPES), default=list(SHAPES))
    parser.add_argument("--nodes", type=int, default=10_000, help="of the smaller graph")
    parser.add_argument("--target", default="cpu")
    options = parser.parse_args()
    print("| Graph | Seconds | Ratio | Peak MiB | Ratio |\n|---|---|---|---|---|")
    worst = 0.0
    for shape in options.shapes:
        # A short run is the noisier one.
        seconds, peak = cost_of(shape, options.nodes, options.target, runs=5)
        more_seconds, more_peak = cost_of(shape, GROWTH * options.nodes, options.target, runs=1)
        worst = max(worst, more_seconds / seconds, more_peak / peak)
        print(
            f"| `{shape}` | {seconds:.2f}, {more_seconds:.1f} | {more_seconds / seconds:.1f} "
            f"| {peak:.0f}, {more_peak:.0f} | {more_peak / peak:.1f} |",
            flush=True,
        )
    return 0 if worst <= MOST_COST else 1


if __name__ == "__main__":
    sys.exit(main())
