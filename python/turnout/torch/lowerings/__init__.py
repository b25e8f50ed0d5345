"""PyTorch's operators as Turnout's functions, in a module for each family."""

from turnout.torch.lowerings import (  # noqa: F401  (importing a family fills the table)
    bags,
    creation,
    distances,
    elementwise,
    fourier,
    images,
    indexing,
    linalg,
    movement,
    networks,
    order,
    random,
    reductions,
    special,
    windows,
)
from turnout.torch.lowerings.table import LOWERINGS, Result, Unsupported

__all__ = ["LOWERINGS", "Result", "Unsupported"]
