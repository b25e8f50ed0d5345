"""Jitted JAX, on the CPU or on CUDA."""

import os
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from ..harness import Call

# JAX would take most of a GPU's memory when it first uses it.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
jax.config.update("jax_enable_x64", True)
jax.config.update("jax_default_matmul_precision", "highest")


def on_jax(hardware: str, function: Callable[..., Any], *arguments: Any) -> Call:
    place = jax.devices("cpu" if hardware == "cpu" else "gpu")[0]
    arrays = jax.tree.map(lambda x: jax.device_put(np.asarray(x), place), arguments)
    jitted = jax.jit(function)
    return lambda: jax.block_until_ready(jitted(*arrays))
