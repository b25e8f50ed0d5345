"""Checks and times the numerical library against NumPy, SciPy, JAX and PyTorch, on all cores."""

import argparse
import functools
import os
import sys

# JAX would take most of a GPU's memory when it starts.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

from . import bandwidth, calls, half_products, library, placement, products, programs, training
from .turns import Workload, run_workload

# At full size on a GPU, beside PyTorch on CUDA. On the CPU they are too small to say much of speed.
GPU_WORKLOADS = {
    "bandwidth": bandwidth.bandwidth,
    "calls": calls.calls,
    "half-matmul": half_products.half_products,
    "training": training.training,
    "placement": placement.placement,
}
WORKLOADS: dict[str, Workload] = {
    "montecarlo": programs.montecarlo,
    "pca": programs.principal_components,
    "likelihood": programs.rowwise,
    "vectors": library.vectors,
    "factorizations": library.factorizations,
    "matmul": products.products,
    **GPU_WORKLOADS,
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev numerics", description=__doc__)
    parser.add_argument("workloads", nargs="+", choices=WORKLOADS)
    parser.add_argument("--device", default="cpu", help="comma list of cpu, vulkan, cuda")
    parser.add_argument("--rounds", type=int, default=3, help="turns of each side (default: 3)")
    parser.add_argument("--seconds", type=float, default=0.3, help="of a turn (default: 0.3)")
    small = f"give {', '.join(GPU_WORKLOADS)} the CPU's sizes and peers on every device"
    parser.add_argument("--small", action="store_true", help=small)
    options = parser.parse_args()
    if min(options.rounds, options.seconds) <= 0:
        parser.error("--rounds and --seconds must be positive")
    if options.small and not GPU_WORKLOADS.keys() >= set(options.workloads):
        parser.error(f"--small applies only to {', '.join(GPU_WORKLOADS)}")
    status = 0
    for name in options.workloads:
        workload = WORKLOADS[name]
        if options.small:
            workload = functools.partial(GPU_WORKLOADS[name], small=True)
        devices = options.device.split(",")
        if not run_workload(name, workload, devices, options.rounds, options.seconds):
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
