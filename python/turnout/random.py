"""Counter-based random numbers, with the names of numpy.random.Generator."""

from typing import Any

from turnout import _core, _documentation, _errors
from turnout._conversion import Operand
from turnout._core import Tensor

Generator = _core._Generator


@_errors.public
def philox(counter: Operand, key: Operand) -> Tensor:
    return _core._philox(counter, key)


def default_rng(seed: int | Generator | None = None) -> Generator:
    return seed if isinstance(seed, Generator) else Generator(seed)


def get_state() -> int:
    return _default.state


def set_state(state: int) -> None:
    _default.state = state


def _at_state(state: int) -> Generator:
    """Pickles name this function."""
    generator = Generator(0)
    generator.state = state
    return generator


def _reduce(generator: Generator) -> tuple[Any, ...]:
    return _at_state, (generator.state,)


Generator.__reduce__ = _reduce  # type: ignore[assignment,method-assign]
_documentation.document_methods(Generator, "random.Generator")
_documentation.document(globals())

_default = _core._default_generator()
seed = _default.seed
random = _default.random
uniform = _default.uniform
standard_normal = _default.standard_normal
normal = _default.normal
integers = _default.integers
permutation = _default.permutation
choice = _default.choice
gamma = _default.gamma
beta = _default.beta
poisson = _default.poisson
