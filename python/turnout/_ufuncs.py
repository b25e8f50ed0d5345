"""What NumPy's operators and functions do with a tensor among their operands."""

from collections.abc import Callable
from typing import Any

import numpy as np

from turnout import _core
from turnout._core import Tensor

# `array + tensor` arrives as the function of its operator, and stays lazy.
_OPERATORS: dict[np.ufunc, Callable[[Any, Any], Tensor]] = {
    getattr(np, name): getattr(_core, name)
    for name in (
        "add subtract multiply divide floor_divide remainder pow matmul bitwise_and bitwise_or "
        "bitwise_xor bitwise_left_shift bitwise_right_shift equal not_equal less less_equal "
        "greater greater_equal"
    ).split()
}


def _read(value: Any) -> Any:
    return np.asarray(value) if isinstance(value, Tensor) else value


def array_ufunc(_: Tensor, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
    """`array += tensor` names an `out`, so NumPy computes it and writes into the array."""
    is_operator = method == "__call__" and not options and ufunc in _OPERATORS
    if (
        is_operator
        and isinstance(inputs[0], np.ndarray | np.generic)
        and inputs[0].dtype.kind not in "OSU"
    ):
        return _OPERATORS[ufunc](*inputs)
    written = inputs[:1] if method == "at" else options.get("out", ())
    if any(isinstance(each, Tensor) for each in written):
        raise TypeError(f"numpy.{ufunc.__name__} cannot write into a tensor")
    read = {name: _read(value) for name, value in options.items()}
    return getattr(ufunc, method)(*map(_read, inputs), **read)


def _read_all(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_read_all, value))
    return _read(value)


def array_function(_: Tensor, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
    """NumPy's functions give arrays. Left to themselves, some would call a tensor's methods."""
    if function not in (np.shape, np.ndim, np.size):
        args, kwargs = _read_all(args), {name: _read_all(each) for name, each in kwargs.items()}
    return getattr(function, "_implementation", function)(*args, **kwargs)
