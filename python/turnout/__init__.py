"""Lazy tensors that compile to fused kernels, with the names of the array API standard."""

from turnout import fft as fft
from turnout import linalg as linalg
from turnout import nn as nn
from turnout import optim as optim
from turnout import random as random
from turnout import signal as signal
from turnout._arrays import *  # noqa: F403
from turnout._control import *  # noqa: F403
from turnout._core import *  # noqa: F403
from turnout._inspection import *  # noqa: F403
from turnout._models import *  # noqa: F403
from turnout._sets import *  # noqa: F403
from turnout._transforms import *  # noqa: F403
