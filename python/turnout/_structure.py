"""Questions about the pattern of a matrix, which `turnout.linalg` exports."""

from turnout._core._structure import *  # noqa: F403
