"""Counter-based random numbers, with the names of numpy.random.Generator."""

from turnout import _core, _errors

Generator = _core._Generator
philox = _errors.public(_core._philox, "philox")


def default_rng(seed: int | Generator | None = None) -> Generator:
    """Without a seed, one comes from the operating system."""
    return seed if isinstance(seed, Generator) else Generator(seed)


_default = _core._default_generator()
seed = _default.seed
random = _default.random
uniform = _default.uniform
standard_normal = _default.standard_normal
normal = _default.normal
integers = _default.integers
permutation = _default.permutation
