"""One rank of a benchmark. The arguments are a side, its cores, and the seconds to time it for."""

import dataclasses
import functools
import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from mpi4py import MPI

from ..training import library
from ..training.networks import ADAMW, Gpt

# A call, and a result by which to check it.
Side = tuple[Callable[[], Any], list[float]]

WORLD = MPI.COMM_WORLD
# Each rank has this batch, so perfect scaling keeps the time of a step.
OWN = Gpt(layers=4, width=256, heads=4, batch=16, context=256, vocabulary=4096)
ALL = dataclasses.replace(OWN, batch=OWN.batch * WORLD.size)
CHECKED_STEPS = 3
LEAST_CALLS = 5


def sharded_batch() -> Side:
    import turnout as tn

    return training(ALL, tn.distributed.init().shard([tn.asarray(each) for each in ALL.examples()]))


def unconnected() -> Side:
    """Each rank trains by itself, which shows what sharing the host costs."""
    import turnout as tn

    return training(OWN, [tn.asarray(each) for each in OWN.examples()])


def training(network: Gpt, batch: list[Any]) -> Side:
    import turnout as tn

    optimizer = tn.optim.AdamW(**ADAMW)

    def train(parameters: Any, state: Any, *batch: Any) -> Any:
        loss = functools.partial(network.loss, library.turnout())
        value, gradients = tn.value_and_grad(loss)(parameters, *batch)
        return value, *optimizer.update(parameters, gradients, state)

    jitted = tn.jit(train, donate_argnums=(0, 1))
    parameters = [tn.asarray(each) for each in OWN.parameters()]
    state = optimizer.init(parameters)

    def step() -> float:
        nonlocal parameters, state
        value, parameters, state = jitted(parameters, state, *batch)
        tn.eval(parameters, state)
        return float(value)

    return step, [step() for _ in range(CHECKED_STEPS)]


def distributed_data_parallel() -> Side:
    import torch

    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as folder:
        meeting = f"file://{WORLD.bcast(folder)}/meeting"
        torch.distributed.init_process_group(
            "gloo", meeting, world_size=WORLD.size, rank=WORLD.rank
        )
        module = torch.nn.Module()
        module.own = torch.nn.ParameterList(map(torch.from_numpy, OWN.parameters()))
        module.forward = lambda *batch: OWN.loss(library.pytorch(), list(module.own), *batch)
        model = torch.nn.parallel.DistributedDataParallel(module, gradient_as_bucket_view=True)
        WORLD.Barrier()
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    optimizer = torch.optim.AdamW(model.parameters(), **ADAMW, fused=True)
    batch = [torch.from_numpy(each).chunk(WORLD.size)[WORLD.rank] for each in ALL.examples()]

    def step() -> float:
        optimizer.zero_grad()
        value = model(*batch)
        value.backward()
        optimizer.step()
        return float(value.detach())

    return step, [WORLD.allreduce(step()) / WORLD.size for _ in range(CHECKED_STEPS)]


def terms() -> Any:
    """Small integers, whose sum is exact in any order."""
    return np.random.default_rng(WORLD.rank).integers(1, 99, 16_000_000).astype(np.float32)


def our_sum() -> Side:
    import turnout as tn

    world, x = tn.distributed.init(), tn.asarray(terms())
    return lambda: tn.eval(world.all_reduce(x)), world.all_reduce(x).numpy()[::99_991].tolist()


def bare_sum() -> Side:
    x = terms()
    sums = np.empty_like(x)
    WORLD.Allreduce(x, sums)
    return lambda: WORLD.Allreduce(x, sums), sums[::99_991].tolist()


def main() -> None:
    side, cores, seconds = sys.argv[1], int(sys.argv[2]), float(sys.argv[3])
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[WORLD.rank * cores :][:cores])
    sides = (sharded_batch, unconnected, distributed_data_parallel, our_sum, bare_sum)
    call, result = {each.__name__: each for each in sides}[side]()
    durations: list[float] = []
    while len(durations) < LEAST_CALLS or sum(durations) < seconds:
        WORLD.Barrier()
        start = time.perf_counter()
        call()
        durations.append(WORLD.allreduce(time.perf_counter() - start, MPI.MAX))
    if WORLD.rank == 0:
        print(json.dumps({"result": result, "ms": 1e3 * statistics.median(durations)}))


if __name__ == "__main__":
    main()
