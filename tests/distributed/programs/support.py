"""What the programs share. Each runs on every rank, and a failed assertion ends the job."""

import sys

import numpy as np

import turnout as tn

world = tn.distributed.init(timeout=300)
RANK, SIZE = world.rank, world.size


def close(found, expected, tolerance=1e-5):
    found, expected = np.asarray(found), np.asarray(expected)
    assert found.shape == expected.shape, (found.shape, expected.shape)
    scale = np.abs(expected).max(initial=1)
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * scale)


def same(found, expected):
    np.testing.assert_array_equal(np.asarray(found), expected, strict=True)


def collectives_of(action):
    """By kind, how many `action` makes, whether through MPI or NCCL."""
    tn.synchronize()
    tn.reset_telemetry()
    tn.eval(action())
    counts = tn.telemetry()["kernels"]
    return {
        name.partition(".")[2]: own["launches"]
        for name, own in counts.items()
        if name.startswith(("mpi.", "nccl.")) and own["launches"]
    }


def run_checks(namespace):
    """The arguments are a device, and the checks to run if not all."""
    device, *chosen = sys.argv[1:]
    names = chosen or [name for name in namespace if name.startswith("check_")]
    assert names
    for name in names:
        with tn.options(device=device):
            namespace[name]()
    print(f"rank {RANK} has passed")
