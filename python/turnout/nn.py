"""Neural network functions, with the names and layouts of torch.nn.functional."""

from turnout import _documentation
from turnout._core._nn import *  # noqa: F403

_documentation.document(globals())
