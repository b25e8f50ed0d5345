"""Each way to train on several ranks follows the losses of one process."""

import functools

import numpy as np
from support import SIZE, close, collectives_of, run_checks, world

import turnout as tn

STEPS = 5
rng = np.random.default_rng(0)
SHAPES = {"table": (50, 32), "first": (32, 96), "bias": (96,), "second": (96, 10)}
START = {name: rng.normal(0, 0.3, shape).astype(np.float32) for name, shape in SHAPES.items()}
TOKENS, LABELS = rng.integers(0, 50, (1201, 4)), rng.integers(0, 10, 1201)


def loss(params, tokens, labels):
    x = tn.nn.layer_norm(tn.mean(tn.nn.embedding(tokens, params["table"]), axis=1))
    hidden = tn.nn.gelu(x @ params["first"] + params["bias"])
    return tn.nn.cross_entropy(hidden @ params["second"], labels)


def losses_of(step, state):
    found = []
    for _ in range(STEPS):
        value, *state = step(*state)
        found.append(value.item())
    return found, state


def pure_step(optimizer, tokens, labels, finish=lambda params: params):
    def step(params, state):
        value, grads = tn.value_and_grad(loss)(params, tokens, labels)
        params, state = optimizer.update(params, grads, state)
        return value, finish(params), state

    return tn.jit(step)


def start():
    return tn.tree.map(tn.asarray, START)


@functools.cache
def alone(kind):
    optimizer = kind(lr=0.02)
    losses = losses_of(pure_step(optimizer, TOKENS, LABELS), [start(), optimizer.init(START)])[0]
    assert losses[-1] < 0.99 * losses[0]
    return losses


def check_all_reduce_of_gradients():
    optimizer = tn.optim.Adam(lr=0.02)
    tokens, labels = world.local([TOKENS, LABELS], axis=0)
    own = tn.jit(tn.value_and_grad(lambda p: loss(p, tokens, labels) * (len(labels) / len(LABELS))))

    def step(params):
        value, grads = world.all_reduce(own(params))
        return value, optimizer.step(params, grads)

    close(losses_of(step, [start()])[0], alone(tn.optim.Adam))


def check_a_sharded_batch():
    optimizer = tn.optim.Adam(lr=0.02)
    step = pure_step(optimizer, *world.shard([TOKENS, LABELS]))
    found, (params, state) = losses_of(step, [start(), optimizer.init(START)])
    close(found, alone(tn.optim.Adam))
    assert [world.sharded_axis(x) for x in params.values()] == [None] * len(params)
    assert set(collectives_of(lambda: step(params, state))) == {"all_reduce"}


def check_sharded_optimizer_state():
    optimizer = tn.optim.Adam(lr=0.02)
    step = pure_step(optimizer, *world.shard([TOKENS, LABELS]), finish=world.gather)
    found, (params, state) = losses_of(step, [start(), optimizer.init(world.shard(START))])
    close(found, alone(tn.optim.Adam))
    assert world.local(state["exp_avg"]["second"]).shape == (96 // SIZE, 10)
    assert collectives_of(lambda: step(params, state))["reduce_scatter"] == len(START)


def check_sharded_weights():
    """LAMB takes the norm of each whole tensor."""
    optimizer = tn.optim.LAMB(lr=0.02)
    axes = {"table": 0, "first": 1, "bias": 0, "second": 0}

    def step(params):
        value, grads = tn.value_and_grad(loss)(params, TOKENS, LABELS)
        return value, optimizer.step(params, grads)

    found, (params,) = losses_of(
        step, [{name: world.shard(START[name], axis) for name, axis in axes.items()}]
    )
    close(found, alone(tn.optim.LAMB))
    assert {name: world.sharded_axis(x) for name, x in params.items()} == axes


run_checks(globals())
