"""Trains a small causal transformer to repeat a sequence of digits backwards, to over 95%."""

import argparse

import numpy as np
from numpy.typing import NDArray

import turnout as tn

Params = dict[str, tn.Tensor]

DIGITS = 8
SEPARATOR = 10
LAYERS, WIDTH, HEADS = 2, 64, 4
BATCH, STEPS = 64, 300


def make_sequences(count: int, random: np.random.Generator) -> NDArray[np.int64]:
    digits = random.integers(10, size=(count, DIGITS))
    return np.concatenate([digits, np.full((count, 1), SEPARATOR), digits[:, ::-1]], axis=1)


def initialize(random: np.random.Generator, device: str | None) -> Params:
    shapes = {"tokens": (SEPARATOR + 1, WIDTH), "places": (2 * DIGITS, WIDTH), "head": (10, WIDTH)}
    for layer in range(LAYERS):
        shapes |= {f"{layer}.{name}": (WIDTH, WIDTH) for name in ("query", "key", "value", "mixed")}
        shapes |= {f"{layer}.up": (2 * WIDTH, WIDTH), f"{layer}.down": (WIDTH, 2 * WIDTH)}
    return {
        name: tn.asarray(
            random.normal(scale=shape[1] ** -0.5, size=shape).astype(np.float32), device=device
        )
        for name, shape in shapes.items()
    }


def attend(params: Params, layer: int, x: tn.Tensor) -> tn.Tensor:
    def by_head(name: str) -> tn.Tensor:
        features = tn.nn.linear(x, params[f"{layer}.{name}"])
        return tn.moveaxis(tn.reshape(features, (-1, 2 * DIGITS, HEADS, WIDTH // HEADS)), 1, 2)

    mixed = tn.nn.scaled_dot_product_attention(
        by_head("query"), by_head("key"), by_head("value"), is_causal=True
    )
    merged = tn.reshape(tn.moveaxis(mixed, 1, 2), (-1, 2 * DIGITS, WIDTH))
    return tn.nn.linear(merged, params[f"{layer}.mixed"])


def predict(params: Params, sequences: tn.Tensor) -> tn.Tensor:
    """The logits of each digit of the answer, given all that comes before it."""
    x = tn.nn.embedding(sequences[:, :-1], params["tokens"]) + params["places"]
    for layer in range(LAYERS):
        x = x + attend(params, layer, tn.nn.rms_norm(x))
        hidden = tn.nn.gelu(tn.nn.linear(tn.nn.rms_norm(x), params[f"{layer}.up"]))
        x = x + tn.nn.linear(hidden, params[f"{layer}.down"])
    return tn.nn.linear(tn.nn.rms_norm(x[:, DIGITS:]), params["head"])


def loss(params: Params, sequences: tn.Tensor) -> tn.Tensor:
    logits = tn.reshape(predict(params, sequences), (-1, 10))
    return tn.nn.cross_entropy(logits, tn.reshape(sequences[:, -DIGITS:], (-1,)))


def train(device: str | None) -> float:
    """Returns the share of new sequences whose whole answer is right."""
    random = np.random.default_rng(0)
    params = initialize(random, device)
    optimizer = tn.optim.AdamW(lr=3e-3)
    loss_and_grads = tn.jit(tn.value_and_grad(loss))
    for step in range(1, STEPS + 1):
        value, grads = loss_and_grads(params, make_sequences(BATCH, random))
        tn.eval(value, grads)
        params = optimizer.step(params, grads)
        if step % 50 == 0:
            print(f"step {step}: loss {value:.4f}")
    sequences = make_sequences(1000, random)
    guesses = tn.argmax(predict(params, tn.asarray(sequences)), axis=-1)
    return float(np.mean(np.all(guesses.numpy() == sequences[:, -DIGITS:], axis=1)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", help="cpu, vulkan or cuda")
    print(f"accuracy: {train(parser.parse_args().device):.1%}")
