"""Linear algebra, with the names of the array API standard, then of NumPy and SciPy."""

from turnout import _documentation
from turnout._core._linalg import *  # noqa: F403

_documentation.document(globals())
