"""Optimizers, with the class and argument names of torch.optim."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

from turnout import _core, _documentation, _errors, _trees
from turnout._conversion import Operand, asarray
from turnout._core import Tensor

__all__ = [
    "LAMB",
    "SGD",
    "Adagrad",
    "Adam",
    "AdamW",
    "Optimizer",
    "RMSprop",
    "clip_by_global_norm",
    "cosine_decay_schedule",
    "exponential_decay",
    "global_norm",
    "linear_schedule",
    "warmup_cosine_decay_schedule",
]

Tree = TypeVar("Tree")
Schedule = Callable[[Any], Operand]
_Rule = _core._SGD | _core._Adam | _core._AdamW | _core._LAMB | _core._RMSprop | _core._Adagrad


def global_norm(tree: Any) -> Tensor:
    return _core._global_norm(_trees.tensors(tree)[0])


def clip_by_global_norm(gradients: Tree, max_norm: Operand) -> Tree:
    leaves, structure = _trees.tensors(gradients)
    return cast(Tree, _trees.unflatten(structure, _core._clip_by_global_norm(leaves, max_norm)))


@dataclasses.dataclass(frozen=True)
class _Schedule:
    name: str
    arguments: tuple[Any, ...]

    def __post_init__(self) -> None:
        self(0)  # which checks the arguments

    def __call__(self, step: Operand) -> Tensor:
        at = getattr(_core, f"_{self.name}")
        return cast(
            Tensor, _errors.public(lambda *given: at(*given, step), self.name)(*self.arguments)
        )


def linear_schedule(
    init_value: float, end_value: float, transition_steps: int, transition_begin: int = 0
) -> Schedule:
    return _Schedule("linear_schedule", (init_value, end_value, transition_steps, transition_begin))


def cosine_decay_schedule(init_value: float, decay_steps: int, alpha: float = 0) -> Schedule:
    return _Schedule("cosine_decay_schedule", (init_value, decay_steps, alpha))


def warmup_cosine_decay_schedule(
    init_value: float, peak_value: float, warmup_steps: int, decay_steps: int, end_value: float = 0
) -> Schedule:
    arguments = (init_value, peak_value, warmup_steps, decay_steps, end_value)
    return _Schedule("warmup_cosine_decay_schedule", arguments)


def exponential_decay(
    init_value: float, transition_steps: int, decay_rate: float, staircase: bool = False
) -> Schedule:
    return _Schedule("exponential_decay", (init_value, transition_steps, decay_rate, staircase))


class Optimizer:
    """`step` keeps the state on the device of the parameters. Use it from one thread at a time.

    `init` and `update` do the same as pure functions, which work under `jit`.
    Each hyper-parameter is an attribute, and a new value counts from the next step on.
    `lr` may be a schedule: a function of the number of steps that have been taken.
    `frozen` is a tree like the parameters, or a part of it, with True for those that stay.
    """

    __slots__ = ("__weakref__", "_names", "_options", "_rule", "_structure", "frozen")

    def __init__(self, rule: _Rule, *, frozen: Any = None, **options: Any) -> None:
        self._rule = rule
        self._structure: _trees.Structure = None
        self._names: list[str] = []
        self.frozen = frozen
        self._configure(options)

    def _configure(self, options: dict[str, Any]) -> None:
        def configure(**named: Any) -> None:
            self._rule.configure(*named.values())

        if "betas" in options:
            options["betas"] = tuple(options["betas"])  # a list could change unnoticed
        rate = 0 if callable(options["lr"]) else options["lr"]
        _errors.public(configure, type(self).__name__)(**options | {"lr": rate})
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

    def __getstate__(self) -> tuple[Any, ...]:
        slots = self.state_dict()
        steps = slots.pop("step").item()
        own = getattr(self, "__dict__", {})  # of a subclass
        return type(self._rule), self._options, self.frozen, steps, slots, own

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        rule, options, frozen, steps, slots, own = state
        Optimizer.__init__(self, rule(), frozen=frozen, **options)
        self.load_state_dict(slots | {"step": steps})
        getattr(self, "__dict__", {}).update(own)

    def _trained(self, params: Any) -> tuple[list[Tensor], _trees.Structure, _trees.Structure]:
        """Those that are not frozen, and their structure with None, and with the others."""
        leaves, whole = _trees.tensors(params)
        if self.frozen is None:
            return leaves, whole, whole
        bare = _trees.fixing(whole, self.frozen, None, "frozen")
        leaves = _trees.tensors_like(bare, params, "params")
        return leaves, bare, _trees.fixing(whole, self.frozen, params, "frozen")

    def step(self, params: Tree, grads: Any, *, donate: bool = False) -> Tree:
        """Computes and returns the new parameters: a tensor, or a tree of them.

        With `donate` they overwrite `params`, which cannot be used again.
        """
        parameters, structure, whole = self._trained(params)
        gradients = _trees.tensors_like(structure, grads, "grads")
        if structure != self._structure:
            name = _trees.names_unless_positional if self.frozen is None else _trees.names
            self._structure, self._names = structure, name(structure)
        if callable(self.lr):
            self._rule.set_lr(float(self.lr(asarray(self._rule.steps()))))
        if donate:
            _core._detach(parameters)
        updated = self._rule.step(parameters, gradients, bool(donate), self._names)
        return cast(Tree, _trees.unflatten(whole, updated))

    def init(self, params: Any) -> dict[str, Any]:
        """The state before the first `update`: a count of steps, and trees like `params`."""
        parameters, structure, _ = self._trained(params)
        return _as_tree(structure, *self._rule.init(parameters))

    def update(
        self, params: Tree, grads: Any, state: Mapping[str, Any]
    ) -> tuple[Tree, dict[str, Any]]:
        """Returns the new parameters and the new state. It computes and changes nothing."""
        parameters, structure, whole = self._trained(params)
        gradients = _trees.tensors_like(structure, grads, "grads")
        if not isinstance(state, Mapping) or "step" not in state:
            raise TypeError("update: expected (params, grads, state), with a state from init")
        step = asarray(state["step"])
        slots = {
            name: _trees.tensors_like(structure, tree, f"state[{name!r}]")
            for name, tree in state.items()
            if name != "step"
        }
        rate = self.lr(step) if callable(self.lr) else None
        updated, after = self._rule.update(parameters, gradients, (step, slots), rate)
        return _trees.unflatten(whole, updated), _as_tree(structure, *after)

    def state_dict(self) -> dict[str, Tensor]:
        """The state of `step` as a flat dict, which `save_weights` takes. It has no options."""
        return self._rule.state_dict()

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        """Restores what `state_dict` gave."""
        self._rule.load_state_dict({str(name): asarray(each) for name, each in state.items()})


def _as_tree(
    structure: _trees.Structure, step: Tensor, slots: Mapping[str, list[Tensor]]
) -> dict[str, Any]:
    return {"step": step} | {name: _trees.unflatten(structure, own) for name, own in slots.items()}


class SGD(Optimizer):
    """Gradient descent, with momentum if you ask for it."""

    __slots__ = ()

    def __init__(
        self,
        lr: float | Schedule = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        frozen: Any = None,
    ) -> None:
        super().__init__(
            _core._SGD(),
            frozen=frozen,
            lr=lr,
            momentum=momentum,
            dampening=dampening,
            weight_decay=weight_decay,
            nesterov=nesterov,
        )


class Adam(Optimizer):
    """Kingma and Ba's Adam. A weight decay is added to the gradient."""

    __slots__ = ()

    def __init__(
        self,
        lr: float | Schedule = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        *,
        frozen: Any = None,
    ) -> None:
        super().__init__(
            _core._Adam(), frozen=frozen, lr=lr, betas=betas, eps=eps, weight_decay=weight_decay
        )


class AdamW(Optimizer):
    """Adam with a weight decay that shrinks the parameters directly."""

    __slots__ = ()

    def __init__(
        self,
        lr: float | Schedule = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        *,
        frozen: Any = None,
    ) -> None:
        super().__init__(
            _core._AdamW(), frozen=frozen, lr=lr, betas=betas, eps=eps, weight_decay=weight_decay
        )


class LAMB(Optimizer):
    """Adam's step, scaled for each tensor by the ratio of its norm to the step's."""

    __slots__ = ()

    def __init__(
        self,
        lr: float | Schedule = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-6,
        weight_decay: float = 0,
        *,
        frozen: Any = None,
    ) -> None:
        super().__init__(
            _core._LAMB(), frozen=frozen, lr=lr, betas=betas, eps=eps, weight_decay=weight_decay
        )


class RMSprop(Optimizer):
    """Divides the gradient by the root of a running mean of its squares."""

    __slots__ = ()

    def __init__(
        self,
        lr: float | Schedule = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        *,
        frozen: Any = None,
    ) -> None:
        super().__init__(
            _core._RMSprop(),
            frozen=frozen,
            lr=lr,
            alpha=alpha,
            eps=eps,
            weight_decay=weight_decay,
            momentum=momentum,
            centered=centered,
        )


class Adagrad(Optimizer):
    """Divides the gradient by the root of the sum of all its squares so far."""

    __slots__ = ()

    def __init__(
        self,
        lr: float | Schedule = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        *,
        frozen: Any = None,
    ) -> None:
        super().__init__(
            _core._Adagrad(),
            frozen=frozen,
            lr=lr,
            lr_decay=lr_decay,
            weight_decay=weight_decay,
            initial_accumulator_value=initial_accumulator_value,
            eps=eps,
        )


_documentation.document(globals(), __all__)
