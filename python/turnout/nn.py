"""Neural network functions, with the names and layouts of torch.nn.functional."""

from turnout._core._nn import *  # noqa: F403
