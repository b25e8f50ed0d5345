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
    # Stands in for the comparison of the calls' results, and gives the error.
    error: Callable[[], float] | None = None
    # What else there is to say about our time in ms, such as a rate.
    remark: Callable[[float], str] | None = None
    peers_on_cpu: bool = True


# A contest that is set up in its turn, so that a failure there spares the others.
Entry = tuple[str, Callable[[], Contest]]


def evaluated(function: Callable[..., Any], *arguments: Any) -> Call:
    import turnout as tn

    def call() -> Any:
        result = function(*arguments)
        tn.eval(result)
        return result

    return call
