"""GPT-2's loss, written once for Turnout and PyTorch. The embedding is also the last layer."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

# With no warm-up, a larger rate makes the loss jump about, and the two sides part by chance.
ADAMW: dict[str, Any] = {"lr": 1e-4, "betas": (0.9, 0.95), "eps": 1e-8, "weight_decay": 0.1}


@dataclass(frozen=True)
class Sizes:
    layers: int
    width: int
    heads: int
    batch: int
    context: int
    vocabulary: int


@dataclass(frozen=True)
class Library:
    """The two libraries' `nn` functions have the same names. These are what differs."""

    nn: Any
    reshape: Callable[[Any, tuple[int, ...]], Any]
    swapaxes: Callable[[Any, int, int], Any]
    split: Callable[[Any, int, int], Sequence[Any]]
    layer_norm: Callable[[Any, Any, Any], Any]


def initial_parameters(s: Sizes) -> Iterator[NDArray[np.float32]]:
    """GPT-2's scales. Its zeros and ones are perturbed, or they could hide a dropped term."""
    random = np.random.default_rng(0)

    def normal(*shape: int, scale: float = 0.02) -> NDArray[np.float32]:
        return random.standard_normal(shape, np.float32) * np.float32(scale)

    def norm() -> Iterator[NDArray[np.float32]]:
        yield normal(s.width) + np.float32(1)
        yield normal(s.width)

    yield normal(s.vocabulary, s.width)
    yield normal(s.context, s.width)
    yield from norm()
    for _ in range(s.layers):
        # Attention, and then the perceptron.
        for wide, inner in ((3 * s.width, s.width), (4 * s.width, 4 * s.width)):
            yield from norm()
            yield normal(wide, s.width)
            yield normal(wide)
            yield normal(s.width, inner, scale=0.02 * (2 * s.layers) ** -0.5)
            yield normal(s.width)


def batch(s: Sizes) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Tokens, and the next one of each, flat."""
    text = np.random.default_rng(1).integers(0, s.vocabulary, (s.batch, s.context + 1))
    return text[:, :-1].copy(), text[:, 1:].flatten()


def loss(on: Library, s: Sizes, parameters: Sequence[Any], tokens: Any, targets: Any) -> Any:
    def attend(features: Any) -> Any:
        heads = [
            on.swapaxes(on.reshape(part, (s.batch, s.context, s.heads, -1)), 1, 2)
            for part in on.split(features, 3, 2)
        ]
        mixed = on.nn.scaled_dot_product_attention(*heads, is_causal=True)
        return on.reshape(on.swapaxes(mixed, 1, 2), (s.batch, s.context, s.width))

    def activate(features: Any) -> Any:
        return on.nn.gelu(features, approximate="tanh")

    embedding, positions, last_scale, last_shift = parameters[:4]
    x = on.nn.embedding(tokens, embedding) + positions
    for block in range(2 * s.layers):
        scale, shift, up, up_bias, down, down_bias = parameters[4 + 6 * block : 10 + 6 * block]
        features = on.nn.linear(on.layer_norm(x, scale, shift), up, up_bias)
        x = x + on.nn.linear(activate(features) if block % 2 else attend(features), down, down_bias)
    last = on.reshape(on.layer_norm(x, last_scale, last_shift), (-1, s.width))
    return on.nn.cross_entropy(on.nn.linear(last, embedding), targets)
