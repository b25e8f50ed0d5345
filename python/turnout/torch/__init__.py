"""The `torch.compile` backend, and plans from `torch.export`.

A graph takes these steps, each in a module of its own:

    _backend       has AOTAutograd trace it, with `decompositions` and `_attention`
    _partition     cuts it into segments for Turnout, and what stays with PyTorch
    _segment       compiles a segment at its first call, and runs it on PyTorch's memory
    _translation   spells its nodes as Turnout's functions, by the tables in `lowerings`

`_export` translates an exported program as a whole, and `_archive` reads one from a file.
"""

from turnout.torch._backend import backend
from turnout.torch._fallbacks import fallbacks

__all__ = ["backend", "fallbacks"]
