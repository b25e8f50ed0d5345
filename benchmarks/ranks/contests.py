"""Work on several ranks of this host. Each side is a job of its own, which `program.py` runs."""

import functools
import json
import os
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..harness import Contest, Elsewhere, Entry
from ..processes import BenchError, run
from ..settings import CORES, Settings

RANKS = min(8, CORES)
# Of the fall in the loss.
TOLERANCE = 0.01
OPEN_MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",  # each rank picks its own cores
}


def job(side: str, ranks: int, settings: Settings) -> Any:
    """What the first rank reports: a `result`, and the median `ms` of a call."""
    launcher = os.environ.get("TURNOUT_MPIEXEC", "mpiexec").split()
    # Under mpi4py, an error on one rank ends the job.
    program = [sys.executable, "-m", "mpi4py", "-m", f"{__package__}.program", side, CORES // RANKS]
    command = [*launcher, "-n", ranks, *program, settings.seconds]
    return json.loads(run(command, OPEN_MPI, settings.timeout).stdout.splitlines()[-1])


def elsewhere(side: str, settings: Settings) -> Elsewhere:
    """The job that gave the result also gives the first time."""
    first = functools.cache(lambda: job(side, RANKS, settings))
    reports = (first() if i == 0 else job(side, RANKS, settings) for i in range(settings.rounds))
    return Elsewhere(lambda: first()["result"], lambda _: float(next(reports)["ms"]))


def training(settings: Settings) -> Contest:
    def loss_error(found: Any, expected: Any) -> float:
        return float(np.abs(np.subtract(found, expected)).max() / abs(expected[0] - expected[-1]))

    return Contest(
        elsewhere("sharded_batch", settings),
        {"DistributedDataParallel": elsewhere("distributed_data_parallel", settings)},
        TOLERANCE,
        distance=loss_error,
        figures=lambda ms: {
            "of linear scaling": job("sharded_batch", 1, settings)["ms"] / ms,
            "of the rate of unconnected ranks": job("unconnected", RANKS, settings)["ms"] / ms,
        },
    )


def all_reduce(settings: Settings) -> Contest:
    return Contest(
        elsewhere("our_sum", settings), {"MPI_Allreduce": elsewhere("bare_sum", settings)}, 0
    )


def distributed(device: str, settings: Settings) -> Iterator[Entry]:
    if device != "cpu":
        raise BenchError("this workload runs on the CPU")
    yield Entry(f"a training step on {RANKS} ranks", lambda: training(settings))
    yield Entry(f"all-reduce of 64 MB on {RANKS} ranks", lambda: all_reduce(settings))
