"""Which library carries a collective on CUDA, also once its run is a recorded graph."""

import numpy as np
from support import SIZE, run_checks, same, world

import turnout as tn


def check_replays():
    step = tn.jit(lambda x: world.all_gather(world.all_reduce(x * 2) + 1) - 1)
    tn.reset_telemetry()
    for value in range(8):
        x = tn.full(1 << 20, float(value))
        tn.eval(x)
        same(step(x), np.full(SIZE << 20, 2 * SIZE * value, np.float32))
    gpus = sum(name.startswith("cuda") for name in tn.__array_namespace_info__().devices())
    engine = "nccl" if gpus >= SIZE else "mpi"
    assert tn.telemetry()["kernels"][f"{engine}.all_reduce"]["launches"] == 8


run_checks(globals())
