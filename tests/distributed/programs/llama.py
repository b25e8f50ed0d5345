"""A Llama whose matrices are sharded gives the tokens of one process."""

import numpy as np
from support import SIZE, collectives_of, run_checks, world

import turnout as tn

LAYERS, HEADS, SHARED_HEADS, HEAD, HIDDEN, VOCABULARY, CONTEXT = 2, 24, 12, 16, 1000, 1003, 12
WIDTH = HEADS * HEAD
# The shape of each matrix, and the axis to shard.
LAYER = {
    "query": ((WIDTH, WIDTH), 0),
    "key": ((SHARED_HEADS * HEAD, WIDTH), 0),
    "value": ((SHARED_HEADS * HEAD, WIDTH), 0),
    "mix": ((WIDTH, WIDTH), 1),
    "gate": ((HIDDEN, WIDTH), 0),
    "up": ((HIDDEN, WIDTH), 0),
    "down": ((WIDTH, HIDDEN), 1),
}
MATRICES = {f"{i}.{name}": own for i in range(LAYERS) for name, own in LAYER.items()}
MATRICES |= {"embedding": ((VOCABULARY, WIDTH), 0), "head": ((VOCABULARY, WIDTH), 0)}


@tn.jit
def step(weights, caches, token, position):
    def linear(x, name):
        return tn.nn.linear(x, weights[name])

    def by_head(x, name):
        return tn.swapaxes(tn.reshape(linear(x, name), (1, 1, -1, HEAD)), 1, 2)

    x = tn.nn.embedding(tn.reshape(token, (1, 1)), weights["embedding"])
    is_new = (tn.arange(CONTEXT) == position)[:, None]
    extended = []
    for i, (keys, values) in enumerate(caches):
        y = tn.nn.rms_norm(x)
        keys = tn.where(is_new, tn.nn.rope(by_head(y, f"{i}.key"), position), keys)
        values = tn.where(is_new, by_head(y, f"{i}.value"), values)
        extended.append((keys, values))
        queries = tn.nn.rope(by_head(y, f"{i}.query"), position)
        mixed = tn.nn.scaled_dot_product_attention(
            queries, keys, values, tn.arange(CONTEXT) <= position, enable_gqa=True
        )
        x = x + linear(tn.reshape(tn.swapaxes(mixed, 1, 2), (1, 1, WIDTH)), f"{i}.mix")
        y = tn.nn.rms_norm(x)
        x = x + linear(tn.nn.silu(linear(y, f"{i}.gate")) * linear(y, f"{i}.up"), f"{i}.down")
    return tn.argmax(linear(tn.nn.rms_norm(x), "head")[0, 0]), extended


def load(place):
    rng = np.random.default_rng(0)
    return {
        name: place(rng.normal(0, shape[1] ** -0.5, shape).astype(np.float32), axis)
        for name, (shape, axis) in MATRICES.items()
    }


def generate(weights, place):
    caches = [[place(tn.zeros((1, SHARED_HEADS, CONTEXT, HEAD)), 1)] * 2] * LAYERS
    tokens = [tn.asarray(7)]
    for position in range(CONTEXT):
        token, caches = step(
            weights, [tuple(pair) for pair in caches], tokens[-1], tn.asarray(position)
        )
        tokens.append(token)
        tn.eval(token, caches)
    return [token.item() for token in tokens], caches


def whole(x, axis):
    return tn.asarray(x)


def check_tensor_parallelism():
    expected = generate(load(whole), whole)[0]
    assert len(set(expected)) > CONTEXT // 2

    device = (tn.ones(1) + 1).device
    before = tn.memory_use(device).in_use
    weights = load(world.shard)
    held = tn.memory_use(device).in_use - before
    share = sum(4 * rows * columns for (rows, columns), _ in MATRICES.values()) / SIZE
    assert 0.95 * share < held < 1.2 * share, (held, share)

    found, caches = generate(weights, world.shard)
    assert found == expected
    assert world.sharded_axis(caches[0][0]) == 1
    # Two sums a layer and one for the embedding. Only the choice of a token needs more.
    counts = collectives_of(lambda: step(weights, caches, tn.asarray(1), tn.asarray(0)))
    assert counts.pop("all_reduce") == 2 * LAYERS + 1
    assert sum(counts.values()) <= 4, counts


run_checks(globals())
