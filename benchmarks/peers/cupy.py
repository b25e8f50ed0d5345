"""CuPy, which runs NumPy's code on CUDA."""

from collections.abc import Callable, Sequence
from typing import Any

import cupy

from ..harness import Call


def prepared(function: Callable[..., Any], arrays: Sequence[Any]) -> Call:
    """`function` takes the module, and then the arrays."""
    operands = list(map(cupy.asarray, arrays))

    def call() -> Any:
        result = function(cupy, *operands)
        cupy.cuda.runtime.deviceSynchronize()
        return result

    return call
