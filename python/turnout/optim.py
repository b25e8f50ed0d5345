"""Optimizers, with the class and argument names of torch.optim."""

from collections.abc import Mapping
from typing import Any, TypeVar, cast

from turnout import _core, _errors, _trees
from turnout._conversion import asarray
from turnout._core import Tensor

__all__ = ["LAMB", "SGD", "Adagrad", "Adam", "AdamW", "Optimizer", "RMSprop"]

Tree = TypeVar("Tree")
_Rule = _core._SGD | _core._Adam | _core._AdamW | _core._LAMB | _core._RMSprop | _core._Adagrad


class Optimizer:
    """Keeps its state on the device of the parameters. Use one from one thread at a time.

    Each hyper-parameter is an attribute, and a new value counts from the next step on.
    """

    __slots__ = ("__weakref__", "_names", "_options", "_rule", "_structure")

    def __init__(self, rule: _Rule, **options: Any) -> None:
        self._rule = rule
        self._structure: _trees.Structure = None
        self._names: list[str] = []
        self._configure(options)

    def _configure(self, options: dict[str, Any]) -> None:
        def configure(**named: Any) -> None:
            self._rule.configure(*named.values())

        if "betas" in options:
            options["betas"] = tuple(options["betas"])  # a list could change unnoticed
        _errors.public(configure, type(self).__name__)(**options)
        self._options = options

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._options:
            raise AttributeError(f"{type(self).__name__} has no attribute '{name}'")
        return self._options[name]

    def __setattr__(self, name: str, value: Any) -> None:
        if name in getattr(self, "_options", ()):
            self._configure({**self._options, name: value})
        else:
            super().__setattr__(name, value)

    def step(self, params: Tree, grads: Any, *, donate: bool = False) -> Tree:
        """Computes and returns the new parameters: a tensor, or nested lists and dicts of them.

        With `donate` they overwrite `params`, which cannot be used again.
        """
        parameters, structure = _trees.tensors(params)
        gradients = _trees.tensors_like(structure, grads, "grads")
        if structure != self._structure:
            self._structure, self._names = structure, _trees.names(structure)
        if donate:
            _core._detach(parameters)
        updated = self._rule.step(parameters, gradients, bool(donate), self._names)
        return cast(Tree, _trees.unflatten(structure, updated))

    def state_dict(self) -> dict[str, Tensor]:
        """A flat dict, which `save_weights` takes. It holds no hyper-parameters."""
        return self._rule.state_dict()

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self._rule.load_state_dict({str(name): asarray(each) for name, each in state.items()})


class SGD(Optimizer):
    __slots__ = ()

    def __init__(
        self,
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
    ) -> None:
        super().__init__(
            _core._SGD(),
            lr=lr,
            momentum=momentum,
            dampening=dampening,
            weight_decay=weight_decay,
            nesterov=nesterov,
        )


class Adam(Optimizer):
    __slots__ = ()

    def __init__(
        self,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
    ) -> None:
        super().__init__(_core._Adam(), lr=lr, betas=betas, eps=eps, weight_decay=weight_decay)


class AdamW(Optimizer):
    __slots__ = ()

    def __init__(
        self,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
    ) -> None:
        super().__init__(_core._AdamW(), lr=lr, betas=betas, eps=eps, weight_decay=weight_decay)


class LAMB(Optimizer):
    __slots__ = ()

    def __init__(
        self,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-6,
        weight_decay: float = 0,
    ) -> None:
        super().__init__(_core._LAMB(), lr=lr, betas=betas, eps=eps, weight_decay=weight_decay)


class RMSprop(Optimizer):
    __slots__ = ()

    def __init__(
        self,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
    ) -> None:
        super().__init__(
            _core._RMSprop(),
            lr=lr,
            alpha=alpha,
            eps=eps,
            weight_decay=weight_decay,
            momentum=momentum,
            centered=centered,
        )


class Adagrad(Optimizer):
    __slots__ = ()

    def __init__(
        self,
        lr: float = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
    ) -> None:
        super().__init__(
            _core._Adagrad(),
            lr=lr,
            lr_decay=lr_decay,
            weight_decay=weight_decay,
            initial_accumulator_value=initial_accumulator_value,
            eps=eps,
        )
