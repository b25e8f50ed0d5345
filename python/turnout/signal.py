"""Convolutions and filters, with the names of scipy.signal."""

from turnout._core._signal import *  # noqa: F403
