"""Discrete Fourier transforms, with the names and defaults of numpy.fft."""

from turnout import _documentation
from turnout._core._fft import *  # noqa: F403

_documentation.document(globals())
