"""Starts the programs in programs/ as jobs of several ranks."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAMS = Path(__file__).parent / "programs"
OPEN_MPI = ["--oversubscribe", "--bind-to", "none", "--mca", "pml", "ob1"]
# By name: the launcher, and what makes it use that transport.
LAUNCHERS = {
    "open-mpi": ["mpiexec.openmpi", *OPEN_MPI, "--mca", "btl", "self,vader"],
    "open-mpi-loopback": [
        *("mpiexec.openmpi", *OPEN_MPI, "--mca", "btl", "self,tcp"),
        *("--mca", "btl_tcp_if_include", "lo"),
    ],
    "mpich": ["mpiexec.mpich"],
}
ENVIRONMENT = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OPENBLAS_NUM_THREADS": "1",
}


def command_of(program, *arguments):
    return [sys.executable, str(PROGRAMS / f"{program}.py"), *map(str, arguments)]


def launcher_of(name):
    if chosen := os.environ.get("TURNOUT_MPIEXEC"):
        return chosen.split()
    if not shutil.which(LAUNCHERS[name][0]):
        pytest.skip(f"{LAUNCHERS[name][0]} is not installed")
    return LAUNCHERS[name]


def finish(command, seconds=600, **variables):
    """`timeout` lets the launcher end its ranks, which killing it would not."""
    done = subprocess.run(
        ["timeout", str(seconds), *command],
        env=os.environ | ENVIRONMENT | variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    assert done.returncode != 124, f"the job hangs:\n{done.stdout}"
    return done


def launch(ranks, program, *arguments, launcher="open-mpi", **options):
    return finish(
        [*launcher_of(launcher), "-n", str(ranks), *command_of(program, *arguments)], **options
    )


def expect_success(done, ranks):
    assert done.returncode == 0, done.stdout
    assert done.stdout.count("has passed") == ranks, done.stdout


def run(ranks, program, *arguments, **options):
    expect_success(launch(ranks, program, *arguments, **options), ranks)
