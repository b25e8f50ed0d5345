"""What a program can do with sharded tensors."""

import os
import tempfile

import numpy as np
import pytest
from support import RANK, SIZE, close, collectives_of, run_checks, same, world

import turnout as tn

NUMBERS = np.arange(35, dtype=np.float32).reshape(7, 5)


def check_parts():
    x = world.shard(NUMBERS, axis=0)
    chunk = -(-7 // SIZE)
    assert (x.shape, world.sharded_axis(x)) == ((7, 5), 0)
    assert "sharded along axis 0" in repr(x)
    same(world.local(x), NUMBERS[RANK * chunk : (RANK + 1) * chunk])
    same(world.assemble(world.local(x) + 1), NUMBERS + 1)
    same(world.assemble(world.local(x, axis=1), axis=1, length=5), NUMBERS)
    assert world.sharded_axis(world.gather(x)) is None
    assert world.sharded_axis(tn.zeros_like(x)) == 0
    assert collectives_of(lambda: tn.exp(x) * 2 + NUMBERS) == {}
    if SIZE > 1:
        with pytest.raises(ValueError, match="must be equal until they run out"):
            world.assemble(tn.ones(RANK + 1))


def check_gradients_through_parts():
    def loss(part):
        whole = world.assemble(part, length=7)
        return tn.sum(world.local(whole * tn.sum(whole, axis=0), axis=1))

    part = world.local(tn.asarray(NUMBERS), axis=0)
    close(tn.grad(loss)(part), np.broadcast_to(2 * NUMBERS.sum(0), part.shape))


def check_half_types_are_summed_in_f32():
    x = np.float16([2048] + [1] * (SIZE - 1) + [1] * SIZE)
    same(tn.sum(world.shard(x)), np.float16(x.sum(dtype=np.float32)))


def check_a_bad_index_fails_on_all_ranks():
    table = world.shard(np.ones((4096, 64), np.float32))
    with pytest.raises(IndexError, match="4096"):
        tn.eval(table[tn.asarray([1, 4096])])
    same(table[tn.asarray([-1])], np.ones((1, 64), np.float32))


def check_donation():
    step = tn.jit(lambda x: x / tn.sum(x), donate_argnums=0)
    x = world.shard(NUMBERS)
    copy = +x
    close(step(step(x)), NUMBERS / NUMBERS.sum())
    same(copy, NUMBERS)


def check_a_plan_with_sharded_weights():
    first, second = world.shard(NUMBERS, axis=1), world.shard(NUMBERS.T, axis=0)
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "part.plan")
        tn.compile(lambda x: tn.abs(x @ first) @ second, path, inputs={"x": (tn.float32, ("n", 7))})
        model = tn.load(path)
    x = np.random.default_rng(0).normal(size=(3, 7)).astype(np.float32)
    close(model.run({"x": x})["output"], np.abs(x @ NUMBERS) @ NUMBERS.T)


run_checks(globals())
