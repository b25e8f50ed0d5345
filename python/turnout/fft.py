"""Discrete Fourier transforms, with the names and defaults of numpy.fft."""

from turnout._core._fft import *  # noqa: F403
