"""Optimizers, with the class and argument names of torch.optim."""

from collections.abc import Mapping
from typing import Any, TypeVar, cast

from turnout import _core, _trees
from turnout._core import Tensor

__all__ = ["LAMB", "SGD", "Adagrad", "Adam", "AdamW", "Optimizer", "RMSprop"]

Tree = TypeVar("Tree")


class Optimizer:
    """Keeps its state on the device of the parameters. Use one from one thread at a time."""

    def __init__(self, rule: _core._Optimizer) -> None:
        self._rule = rule

    def step(self, params: Tree, grads: Any, *, donate: bool = False) -> Tree:
        """Computes and returns the new parameters: a tensor, or nested lists and dicts of them.

        With `donate` they overwrite `params`, which cannot be used again.
        """
        parameters, structure = _trees.tensors(params)
        gradients = _trees.tensors_like(structure, grads, "grads")
        updated = self._rule.step(parameters, gradients, donate)
        return cast(Tree, _trees.unflatten(structure, updated))

    @property
    def lr(self) -> float:
        return self._rule.lr

    @lr.setter
    def lr(self, lr: float) -> None:
        self._rule.lr = lr

    def state_dict(self) -> dict[str, Tensor]:
        """A flat dict, which `save_weights` takes. It holds no hyper-parameters."""
        return self._rule.state_dict()

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self._rule.load_state_dict(dict(state))


class SGD(Optimizer):
    def __init__(
        self,
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
    ) -> None:
        super().__init__(_core._sgd(lr, momentum, dampening, weight_decay, nesterov))


class Adam(Optimizer):
    def __init__(
        self,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
    ) -> None:
        super().__init__(_core._adam(lr, betas, eps, weight_decay))


class AdamW(Optimizer):
    def __init__(
        self,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
    ) -> None:
        super().__init__(_core._adamw(lr, betas, eps, weight_decay))


class LAMB(Optimizer):
    def __init__(
        self,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-6,
        weight_decay: float = 0,
    ) -> None:
        super().__init__(_core._lamb(lr, betas, eps, weight_decay))


class RMSprop(Optimizer):
    def __init__(
        self,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
    ) -> None:
        super().__init__(_core._rmsprop(lr, alpha, eps, weight_decay, momentum, centered))


class Adagrad(Optimizer):
    def __init__(
        self,
        lr: float = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
    ) -> None:
        super().__init__(_core._adagrad(lr, lr_decay, weight_decay, initial_accumulator_value, eps))
