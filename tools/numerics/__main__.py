"""Checks and times the numerical library against NumPy, SciPy and JAX, on all cores."""

import argparse
import os
import statistics
import sys
import time

import numpy as np

# JAX would take most of a GPU's memory when it starts.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

from ..bench.processes import log
from ..bench.worker import median_ms
from . import library, products, programs
from .contest import Call, Contest

WORKLOADS = {
    "montecarlo": programs.montecarlo,
    "pca": programs.principal_components,
    "likelihood": programs.rowwise,
    "vectors": library.vectors,
    "factorizations": library.factorizations,
    "matmul": products.products,
}


def timed(call: Call, seconds: float) -> float:
    time.sleep(0.15)  # the threads of the side before spin for about that long
    return median_ms(call, seconds)


def hold(contest: Contest, rounds: int, seconds: float) -> str:
    found = contest.canonical(contest.ours())
    for peer, call in contest.peers.items():
        expected = contest.canonical(call())
        if (
            not (error := np.linalg.norm(found - expected) / np.linalg.norm(expected))
            <= contest.tolerance
        ):
            raise ArithmeticError(f"the result differs from {peer}'s by {error:.1e}")
    calls = [contest.ours, *contest.peers.values()]
    times = [[timed(call, seconds) for call in calls] for _ in range(rounds)]
    own, *others = map(statistics.median, zip(*times, strict=True))
    ratios = (
        f"{ms / own:.2f}x {peer} ({ms:.4g})" for peer, ms in zip(contest.peers, others, strict=True)
    )
    return f"{own:.4g} ms, {', '.join(ratios)}"


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev numerics", description=__doc__)
    parser.add_argument("workloads", nargs="+", choices=WORKLOADS)
    parser.add_argument("--device", default="cpu", help="comma list of cpu, vulkan, cuda")
    parser.add_argument("--rounds", type=int, default=3, help="turns of each side (default: 3)")
    parser.add_argument("--seconds", type=float, default=0.3, help="of a turn (default: 0.3)")
    options = parser.parse_args()
    if min(options.rounds, options.seconds) <= 0:
        parser.error("--rounds and --seconds must be positive")
    status = 0
    for name in options.workloads:
        for device in options.device.split(","):
            for contest in WORKLOADS[name](device):
                try:
                    figures = hold(contest, options.rounds, options.seconds)
                    print(f"{contest.name} on {device}: {figures}", flush=True)
                except (ArithmeticError, RuntimeError) as error:
                    log(f"error: {contest.name} on {device}: {error}")
                    status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
