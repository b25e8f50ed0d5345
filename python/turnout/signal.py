"""Convolutions and filters, with the names of scipy.signal."""

from turnout import _documentation
from turnout._core._signal import *  # noqa: F403

_documentation.document(globals())
