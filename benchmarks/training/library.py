"""What lets a network be written once for Turnout and PyTorch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Parameter = NDArray[np.float32]


@dataclass(frozen=True)
class Library:
    """Most functions of `arrays` and `nn` have the same names in both. The others are here."""

    arrays: Any
    nn: Any
    split: Callable[[Any, int, int], Sequence[Any]]
    layer_norm: Callable[[Any, Any, Any], Any]
    batch_norm: Callable[[Any, Any, Any], Any]  # by the batch's own statistics


def turnout() -> Library:
    import turnout as tn

    def batch_norm(x: Any, weight: Any, bias: Any) -> Any:
        return tn.nn.batch_norm(x, None, None, weight, bias, training=True)[0]

    return Library(tn, tn.nn, tn.split, tn.nn.layer_norm, batch_norm)


def pytorch() -> Library:
    import torch
    from torch.nn import functional

    return Library(
        torch,
        functional,
        torch.chunk,
        lambda x, weight, bias: functional.layer_norm(x, weight.shape, weight, bias),
        lambda x, weight, bias: functional.batch_norm(x, None, None, weight, bias, training=True),
    )


class Initializer:
    """Zeros and ones are perturbed, or they could hide a dropped term."""

    def __init__(self) -> None:
        self._random = np.random.default_rng(0)

    def normal(self, *shape: int, scale: float = 0.02) -> Parameter:
        return self._random.standard_normal(shape, np.float32) * np.float32(scale)

    def norm(self, width: int, gain: float = 1) -> list[Parameter]:
        return [self.normal(width) + np.float32(gain), self.normal(width)]
