"""Several processes that `mpirun` or `srun` has started: collectives, sharding and checkpoints."""

from turnout import _documentation
from turnout.distributed._world import Link, World, init

__all__ = ["Link", "World", "init"]

_documentation.document(globals())
