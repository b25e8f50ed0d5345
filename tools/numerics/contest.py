from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

Call = Callable[[], Any]


def as_it_is(result: Any) -> Any:
    return np.asarray(result)


@dataclass
class Contest:
    """Calls that give the same result, each finished when it returns."""

    name: str
    ours: Call
    peers: Mapping[str, Call]
    tolerance: float  # of the difference's norm over the result's
    # Removes what a result leaves open, such as the signs of singular vectors.
    canonical: Callable[[Any], Any] = as_it_is


def evaluated(function: Callable[..., Any], *arguments: Any) -> Call:
    import turnout as tn

    def call() -> Any:
        result = function(*arguments)
        tn.eval(result)
        return result

    return call
