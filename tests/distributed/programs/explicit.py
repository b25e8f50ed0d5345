"""The collectives that a program calls itself."""

import os
import sys
import tempfile

import numpy as np
import pytest
from support import RANK, SIZE, close, collectives_of, run_checks, same, world

import turnout as tn


def of_ranks(shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).integers(-9, 9, (SIZE, *shape)).astype(dtype)


def check_sums_of_each_type():
    for dtype in (np.float32, np.float64, np.float16, np.int8, np.int64, np.uint32, np.complex64):
        every = of_ranks((3, 5), dtype) * dtype(1 + 2j if dtype == np.complex64 else 13)
        same(world.all_reduce(every[RANK]), every.sum(0, dtype=dtype))
    # Each term alone would be lost beside the first.
    halves = np.float16([2048, 1, 1, 0][:SIZE])
    same(world.all_reduce(halves[RANK]), np.float16(halves.sum(dtype=np.float32)))
    same(world.all_reduce(np.zeros((0, 2), np.float32)), np.zeros((0, 2), np.float32))


def check_other_reductions():
    every = of_ranks((7,))
    every[-1, 2] = np.nan
    same(world.all_reduce(every[RANK], "max"), every.max(0))
    same(world.all_reduce(every[RANK], "min"), every.min(0))
    close(world.all_reduce(every[RANK], "mean")[3:], every.mean(0)[3:])
    same(world.all_reduce(np.bool_(RANK == SIZE - 1), "max"), np.True_)


def check_movements():
    every = of_ranks((2 * SIZE, SIZE, 5), np.int16)
    own = every[RANK]
    same(world.all_gather(own, axis=-2), np.concatenate(every, 1))
    same(world.all_gather(np.int64(RANK)), np.arange(SIZE))
    same(world.broadcast({"x": own}, root=SIZE - 1)["x"], every[-1])
    total = every.sum(0, dtype=np.int16)
    same(world.reduce_scatter(own), np.split(total, SIZE)[RANK])
    chunk = -(-5 // SIZE)
    same(world.reduce_scatter(own, axis=2), total[..., RANK * chunk : (RANK + 1) * chunk])
    pieces = [np.split(other, SIZE, 1)[RANK] for other in every]
    same(world.all_to_all(own, split_axis=1, concat_axis=2), np.concatenate(pieces, 2))


LINEAR = {
    "all_reduce": world.all_reduce,
    "all_gather": lambda x: world.all_gather(x, axis=1),
    "reduce_scatter": lambda x: world.reduce_scatter(x, axis=1),
    "all_to_all": lambda x: world.all_to_all(x, 0, 1),
    "broadcast": lambda x: world.broadcast(x, root=SIZE - 1),
}


def check_transforms():
    """A gradient is the transpose over all ranks: the sums of y * f(x) and of f'(y) * x agree."""
    batch = tn.asarray(of_ranks((2, SIZE, 5))[RANK])
    for name, function in LINEAR.items():
        x, result = batch[0], function(batch[0])
        y = np.random.default_rng(RANK).integers(1, 9, result.shape).astype(np.float32)
        back = tn.grad(lambda x, f=function, y=y: tn.sum(f(x) * y))(x)
        forth, again = world.all_reduce([tn.sum(result * y), tn.sum(back * x)])
        assert forth.item() == again.item(), name
        same(tn.jvp(function, batch[1], x)[1], result.numpy())
        same(tn.vmap(function)(batch), np.stack([result, function(batch[1])]))


def check_a_result_that_one_rank_drops():
    every = of_ranks((4,))

    @tn.jit
    def step(x):
        first, second = world.all_reduce(x), world.all_reduce(x * x, "max")
        return (second, first) if RANK == 0 else None

    for _ in range(2):
        results = step(every[RANK])
        world.all_reduce(every[RANK] + 1)
    if RANK == 0:
        same(results[0], (every * every).max(0))
        same(results[1], every.sum(0))


def check_equal_calls_stay_apart():
    """On rank 0 the two have the same operand."""
    both = tn.jit(lambda x: [world.all_gather(x), world.all_gather(x if RANK == 0 else -x)])
    same(both(tn.ones(1))[1], np.float32([1] + [-1] * (SIZE - 1)))


def check_small_sums_are_joined():
    sizes = [3, 1_200_000, 7, 1, 1_200_000, 20]
    every = [of_ranks((size,), seed=size) for size in sizes]

    @tn.jit
    def step(tensors):
        sums = [world.all_reduce(x * 2) for x in tensors]
        return sums, world.all_reduce(sums[0])

    own = [x[RANK] for x in every]
    assert collectives_of(lambda: step(own)) == {"all_reduce": 4}
    sums, again = step(own)
    for found, x in zip(sums, every, strict=True):
        same(found, 2 * x.sum(0))
    same(again, 2 * SIZE * every[0].sum(0))
    assert collectives_of(lambda: world.all_reduce(own)) == {"all_reduce": 3}


def check_loops():
    def step(carry, row):
        return world.all_reduce(carry * row, "mean"), carry

    every = of_ranks((3, 2)) / 4
    last, _ = tn.scan(step, tn.ones(2), tn.asarray(every[RANK]))
    close(last, every.mean(0).prod(0))
    grown = tn.while_loop(
        lambda x: world.all_reduce(x, "max") < 50, lambda x: x * 2, tn.asarray(RANK + 1)
    )
    assert grown.item() == (RANK + 1) * 2 ** int(np.ceil(np.log2(50 / SIZE)))


def check_a_saved_plan():
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "sum.plan")
        inputs = {"x": (tn.float32, ("n", 2))}
        tn.compile(lambda x: world.all_reduce(x * x) + 1, path, inputs=inputs, device=sys.argv[1])
        model = tn.load(path, device=sys.argv[1])
    for rows in (3, 40, 3, 3):
        every = of_ranks((rows, 2))
        same(model.run({"x": every[RANK]})["output"], (every * every).sum(0) + 1)


def check_bad_arguments():
    x = tn.ones((2 * SIZE + 1, 2))
    for complaint, call in {
        "axis 2 is out of range": lambda: world.all_gather(x, axis=2),
        "there is no rank": lambda: world.broadcast(x, root=SIZE),
        "'sum', 'mean', 'min' or 'max'": lambda: world.all_reduce(x, "product"),
        "a mean needs floats": lambda: world.all_reduce(tn.arange(2), "mean"),
        "call it outside": lambda: tn.jit(lambda x: world.barrier())(x),
        "must give the length": lambda: tn.jit(world.assemble)(x),
    }.items():
        with pytest.raises(ValueError, match=complaint):
            call()
    world.barrier()


run_checks(globals())
