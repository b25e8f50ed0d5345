"""GPT-2, a vision transformer and a ResNet: their parameters, a batch, and the loss."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from .library import Initializer, Library, Parameter

# With no warm-up, a larger rate makes the loss jump about, and the two sides part by chance.
ADAMW: dict[str, Any] = {"lr": 1e-4, "betas": (0.9, 0.95), "eps": 1e-8, "weight_decay": 0.1}
CLASSES = 1000


class Network(Protocol):
    def __hash__(self) -> int: ...
    def parameters(self) -> Iterator[Parameter]: ...
    def examples(self) -> tuple[Any, Any]: ...
    def loss(self, on: Library, parameters: Sequence[Any], inputs: Any, targets: Any) -> Any: ...


def labelled_images(batch: int, side: int) -> tuple[Any, Any]:
    random = np.random.default_rng(1)
    images = random.standard_normal((batch, 3, side, side), np.float32)
    return images, random.integers(0, CLASSES, batch)


@dataclass(frozen=True)
class Transformer:
    layers: int
    width: int
    heads: int
    batch: int

    def block_parameters(self, draw: Initializer) -> Iterator[Parameter]:
        width = self.width
        for _ in range(self.layers):
            # Attention, and then the perceptron.
            for wide, inner in ((3 * width, width), (4 * width, 4 * width)):
                yield from draw.norm(width)
                yield draw.normal(wide, width)
                yield draw.normal(wide)
                yield draw.normal(width, inner, scale=0.02 * (2 * self.layers) ** -0.5)
                yield draw.normal(width)

    def blocks(self, on: Library, parameters: Sequence[Any], x: Any, is_causal: bool) -> Any:
        def attend(features: Any) -> Any:
            heads = [
                on.arrays.swapaxes(on.arrays.reshape(part, (*x.shape[:2], self.heads, -1)), 1, 2)
                for part in on.split(features, 3, 2)
            ]
            mixed = on.nn.scaled_dot_product_attention(*heads, is_causal=is_causal)
            return on.arrays.reshape(on.arrays.swapaxes(mixed, 1, 2), x.shape)

        for block in range(2 * self.layers):
            scale, shift, up, up_bias, down, down_bias = parameters[6 * block : 6 * block + 6]
            y = on.nn.linear(on.layer_norm(x, scale, shift), up, up_bias)
            y = on.nn.gelu(y, approximate="tanh") if block % 2 else attend(y)
            x = x + on.nn.linear(y, down, down_bias)
        return x


@dataclass(frozen=True)
class Gpt(Transformer):
    """The embedding is also the last layer."""

    context: int
    vocabulary: int

    def parameters(self) -> Iterator[Parameter]:
        draw = Initializer()
        yield draw.normal(self.vocabulary, self.width)
        yield draw.normal(self.context, self.width)
        yield from draw.norm(self.width)
        yield from self.block_parameters(draw)

    def examples(self) -> tuple[Any, Any]:
        """Tokens, and the next one of each, flat."""
        text = np.random.default_rng(1).integers(0, self.vocabulary, (self.batch, self.context + 1))
        return text[:, :-1].copy(), text[:, 1:].flatten()

    def loss(self, on: Library, parameters: Sequence[Any], inputs: Any, targets: Any) -> Any:
        embedding, positions, scale, shift, *rest = parameters
        x = self.blocks(on, rest, on.nn.embedding(inputs, embedding) + positions, is_causal=True)
        last = on.arrays.reshape(on.layer_norm(x, scale, shift), (-1, self.width))
        return on.nn.cross_entropy(on.nn.linear(last, embedding), targets)


@dataclass(frozen=True)
class VisionTransformer(Transformer):
    side: int
    patch: int = 16

    def parameters(self) -> Iterator[Parameter]:
        draw, width = Initializer(), self.width
        yield draw.normal(width, 3, self.patch, self.patch)
        yield draw.normal(1, 1, width)
        yield draw.normal((self.side // self.patch) ** 2 + 1, width)
        yield from draw.norm(width)
        yield draw.normal(CLASSES, width)
        yield from self.block_parameters(draw)

    def examples(self) -> tuple[Any, Any]:
        return labelled_images(self.batch, self.side)

    def loss(self, on: Library, parameters: Sequence[Any], inputs: Any, targets: Any) -> Any:
        projection, token, positions, scale, shift, head, *rest = parameters
        patches = on.nn.conv2d(inputs, projection, stride=self.patch)
        patches = on.arrays.swapaxes(on.arrays.reshape(patches, (self.batch, self.width, -1)), 1, 2)
        tokens = on.arrays.broadcast_to(token, (self.batch, 1, self.width))
        x = on.arrays.concat([tokens, patches], axis=1) + positions
        x = self.blocks(on, rest, x, is_causal=False)
        return on.nn.cross_entropy(
            on.nn.linear(on.layer_norm(x[:, 0], scale, shift), head), targets
        )


@dataclass(frozen=True)
class ResNet:
    """Of bottlenecks. The norms keep no running statistics."""

    depths: tuple[int, ...]
    width: int
    batch: int
    side: int

    def bottlenecks(self) -> Iterator[tuple[int, int, int]]:
        """The channels that come in, those inside, and the stride."""
        channels = self.width
        for stage, depth in enumerate(self.depths):
            for number in range(depth):
                yield channels, self.width << stage, 2 if stage and not number else 1
                channels = 4 * self.width << stage

    def parameters(self) -> Iterator[Parameter]:
        draw = Initializer()

        def layer(outputs: int, inputs: int, window: int, gain: float = 1) -> list[Parameter]:
            scale = (2 / inputs) ** 0.5 / window
            weights = draw.normal(outputs, inputs, window, window, scale=scale)
            return [weights, *draw.norm(outputs, gain)]

        yield from layer(self.width, 3, 7)
        for channels, inner, _ in self.bottlenecks():
            yield from layer(inner, channels, 1)
            yield from layer(inner, inner, 3)
            # At full gain, rounding alone makes two runs of a deep network part.
            yield from layer(4 * inner, inner, 1, gain=0.1)
            if channels != 4 * inner:
                yield from layer(4 * inner, channels, 1)
        yield draw.normal(CLASSES, 4 * inner)

    def examples(self) -> tuple[Any, Any]:
        return labelled_images(self.batch, self.side)

    def loss(self, on: Library, parameters: Sequence[Any], inputs: Any, targets: Any) -> Any:
        unused, relu = list(parameters), on.nn.relu

        def layer(x: Any, stride: int = 1) -> Any:
            weights, scale, shift = unused[:3]
            del unused[:3]
            y = on.nn.conv2d(x, weights, stride=stride, padding=weights.shape[-1] // 2)
            return on.batch_norm(y, scale, shift)

        x = on.nn.max_pool2d(relu(layer(inputs, 2)), 3, stride=2, padding=1)
        for channels, inner, stride in self.bottlenecks():
            y = layer(relu(layer(relu(layer(x)), stride)))
            x = relu(y + (x if channels == 4 * inner else layer(x, stride)))
        return on.nn.cross_entropy(on.nn.linear(on.arrays.mean(x, axis=(2, 3)), unused[0]), targets)
