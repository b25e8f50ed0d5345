"""Random graphs with sharded inputs, beside the same graphs in this process alone.

The arguments are a device, the first seed and the number of seeds.
"""

import random
import sys

import numpy as np
from support import RANK, close, world

import turnout as tn

SIZES = [1, 2, 3, 4, 5, 6, 8, 12]


class Draw:
    """A function of `arrays`. Each step is a function of the last value and of new inputs."""

    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.arrays, self.steps, self.names = [], [], []
        self.input([self.size() for _ in range(self.random.randint(2, 3))])
        x = tn.asarray(self.arrays[0])
        rules = [name for name in dir(self) if name.startswith("by_")]
        while len(self.steps) < 6:
            name = self.random.choice(rules)
            if step := getattr(self, name)(list(x.shape), self.random.randrange(x.ndim)):
                self.steps.append(step)
                self.names.append(name)
                x = step(x, list(map(tn.asarray, self.arrays)))

    def __call__(self, inputs):
        x = inputs[0]
        for step in self.steps:
            x = step(x, inputs)
        return x

    def size(self):
        return self.random.choice(SIZES)

    def input(self, shape, below=None):
        real = self.numbers.normal(size=shape)
        self.arrays.append(real if below is None else self.numbers.integers(-below, below, shape))
        return len(self.arrays) - 1

    def by_elements(self, shape, axis):
        other = self.input([self.random.choice([1, size, size]) for size in shape[axis:]])
        return lambda x, given: tn.tanh(x) * given[other] + x

    def by_product(self, shape, axis):
        batch = shape[:-2] if self.random.random() < 0.3 else []
        other = self.input([*batch, shape[-1], self.size()])
        return lambda x, given: x @ given[other]

    def by_reduction(self, shape, axis):
        reduce = self.random.choice([tn.sum, tn.mean, tn.max, tn.min, tn.prod])
        return lambda x, _: x - reduce(tn.sin(x), axis=axis, keepdims=True)

    def by_rows(self, shape, axis):
        along = self.random.choice([tn.nn.softmax, tn.nn.log_softmax, tn.cumsum, tn.sort, tn.flip])
        return lambda x, _: along(x, axis=axis)

    def by_norm(self, shape, axis):
        return shape[-1] > 2 and (lambda x, _: tn.nn.layer_norm(x))

    def by_moving(self, shape, axis):
        return lambda x, _: tn.moveaxis(x, axis, -1)

    def by_reshaping(self, shape, axis):
        count = int(np.prod(shape))
        first = self.random.choice([n for n in range(1, count + 1) if count % n == 0])
        rest = self.random.choice([n for n in (1, 2, 3) if count // first % n == 0])
        return lambda x, _: tn.reshape(x, (first, -1, rest) if axis else (first, -1))

    def by_cutting(self, shape, axis):
        cut = (slice(None),) * axis + (slice(shape[axis] // 3, None, self.random.choice([1, 2])),)
        return lambda x, _: x[cut]

    def by_joining(self, shape, axis):
        other = self.input([*shape[:axis], self.size(), *shape[axis + 1 :]])
        return lambda x, given: tn.concat([x, given[other]], axis=axis)

    def by_taking(self, shape, axis):
        indices = self.input([self.size()], below=shape[axis])
        return lambda x, given: tn.take(x, given[indices], axis=axis)

    def by_picking(self, shape, axis):
        indices = self.input([*shape[:axis], 2, *shape[axis + 1 :]], below=shape[axis])
        return lambda x, given: tn.take_along_axis(x, given[indices], axis=axis)

    def by_convolving(self, shape, axis):
        if len(shape) != 3:
            return None
        weights = self.input([self.size(), shape[1], 3])
        return lambda x, given: tn.nn.conv1d(x, given[weights], padding=1)

    def by_attending(self, shape, axis):
        if len(shape) != 3:
            return None
        shared = self.random.choice([n for n in SIZES if shape[0] % n == 0])
        keys, values = (self.input([2, shared, 5, shape[2]]) for _ in range(2))
        attend = tn.nn.scaled_dot_product_attention
        return lambda x, given: attend(
            tn.stack([x, -x]), given[keys], given[values], enable_gqa=True
        )[0]

    def by_scanning(self, shape, axis):
        rows = self.input([3, *shape])

        def step(x, given):
            last, each = tn.scan(
                lambda c, row: (tn.sin(c) + row * tn.mean(c), c * row), x, given[rows]
            )
            return last + tn.sum(each, axis=0)

        return step

    def by_branching(self, shape, axis):
        return lambda x, _: tn.cond(
            tn.sum(x) > 0.1, lambda y: y * 2, lambda y: tn.flip(y, axis=axis), x
        )

    def by_solving(self, shape, axis):
        return lambda x, _: tn.linalg.solve(
            tn.tanh(x) @ tn.tanh(x).mT + tn.eye(shape[-2], dtype=x.dtype), x
        )

    def sharded(self):
        axes = [self.random.randrange(-1 if i else 0, x.ndim) for i, x in enumerate(self.arrays)]
        return [
            tn.asarray(x)
            if axis < 0
            else world.shard(x, axis, multiple=self.random.choice([1, 1, 2]))
            for x, axis in zip(self.arrays, axes, strict=True)
        ]


def compare(seed):
    draw = Draw(seed)
    floats = [i for i, x in enumerate(draw.arrays) if x.dtype.kind == "f"]

    def loss(*inputs):
        y = draw(inputs)
        return tn.sum(tn.sin(y)), y

    function = [
        lambda inputs: [draw(inputs)],
        tn.jit(lambda inputs: [draw(inputs)]),
        lambda inputs: tn.tree.leaves(tn.grad(loss, floats, has_aux=True)(*inputs)),
    ][seed % 3]
    try:
        expected = function(list(map(tn.asarray, draw.arrays)))
        tn.eval(expected)
        for found, wanted in zip(function(draw.sharded()), expected, strict=True):
            close(found, wanted, 1e-9)
    except Exception as error:
        error.add_note(f"seed {seed}: {draw.names} on {[x.shape for x in draw.arrays]}")
        raise


device, first, count = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
with tn.options(device=device):
    for seed in range(first, first + count):
        compare(seed)
print(f"rank {RANK} has passed")
