"""Checks that the sides of a contest agree, and then times them in turns."""

import math
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from .processes import BenchError, describe
from .settings import Settings

Call = Callable[[], Any]
Figures = dict[str, Any]

OURS = "turnout"
LEAST_CALLS = 3
# The threads of the side before spin about this long, and would take a core from the next.
SPINNING_SECONDS = 0.15
# A peer that is rougher than Turnout may be still counts, since leaving it out would flatter us.
# One that is off by this much has computed something else.
WRONG_PEER = 0.25
NO_RIGHT_PEER = "no peer gave a right result"


@dataclass(frozen=True)
class Elsewhere:
    """A side in another process, which has its own clock."""

    result: Call
    median_ms: Callable[[float], float]

    def __call__(self) -> Any:
        return self.result()


def widened(found: Any, expected: Any) -> tuple[Any, Any]:
    found, expected = np.asarray(found), np.asarray(expected)
    if found.shape != expected.shape:
        raise BenchError(f"the result has the shape {found.shape}, not {expected.shape}")
    if not (np.isfinite(expected).all() and expected.any()):
        raise BenchError("the expected result is all zero or not finite, so it proves nothing")
    wide = np.result_type(expected.dtype, np.float64)
    return np.abs(found.astype(wide) - expected), np.abs(expected.astype(wide))


def by_norm(found: Any, expected: Any) -> float:
    """The difference's norm over the expected one, for results whose every element has noise."""
    difference, magnitude = widened(found, expected)
    # Not BLAS's norm, whose threads would go on spinning while a side is timed.
    return math.sqrt(np.square(difference).sum() / np.square(magnitude).sum())


def by_largest(found: Any, expected: Any) -> float:
    """The largest difference over the largest expected value."""
    difference, magnitude = widened(found, expected)
    return float(difference.max() / magnitude.max())


@dataclass
class Contest:
    """Calls that give the same result, each finished when it returns."""

    ours: Call
    peers: Mapping[str, Call]
    tolerance: float
    distance: Callable[[Any, Any], float] = by_norm
    # The right result, where that is not the first peer's.
    expected: Call | None = None
    # Stands in for the comparison of the calls' results, and gives Turnout's error.
    error: Callable[[], float] | None = None
    # What else there is to say, such as a rate. It takes Turnout's time in ms.
    figures: Callable[[float], Figures] | None = None
    peers_on_cpu: bool = True


class Entry(NamedTuple):
    """A contest that is set up in its turn, so that a failure there spares the others."""

    name: str
    make: Callable[[], Contest]


@dataclass
class Result:
    """Errors and times are by side. `left_out` says why a peer has no time."""

    name: str
    device: str
    errors: dict[str, float] = field(default_factory=dict)
    ms: dict[str, float] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)
    figures: Figures = field(default_factory=dict)
    failure: str | None = None

    @property
    def ratio(self) -> float | None:
        """The fastest peer's time over Turnout's."""
        peers = [ms for side, ms in self.ms.items() if side != OURS]
        return min(peers) / self.ms[OURS] if peers and not self.failure else None


def median_ms(call: Call, seconds: float) -> float:
    if isinstance(call, Elsewhere):
        return call.median_ms(seconds)
    call()  # the other sides have run in between, so caches are cold and threads asleep
    durations: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(durations) < LEAST_CALLS or time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        durations.append(time.perf_counter() - start)
    return 1e3 * statistics.median(durations)


def check(contest: Contest, result: Result) -> None:
    if contest.error:
        result.errors[OURS] = contest.error()
    else:
        others = dict(contest.peers)
        expected = (contest.expected or others.pop(next(iter(others))))()
        result.errors[OURS] = contest.distance(contest.ours(), expected)
        for peer, call in others.items():
            try:
                error = result.errors[peer] = contest.distance(call(), expected)
                if not error <= max(contest.tolerance, WRONG_PEER):
                    raise BenchError(f"its result is off by {error:.1e}")
            except Exception as failure:
                result.left_out[peer] = describe(failure)
    if not (error := result.errors[OURS]) <= contest.tolerance:
        raise BenchError(f"off by {error:.1e}, over the limit of {contest.tolerance:.1e}")


def time_in_turns(contest: Contest, result: Result, settings: Settings) -> None:
    """A noisy moment then falls on all sides alike."""

    def timed(call: Call) -> float:
        if contest.peers_on_cpu:
            time.sleep(SPINNING_SECONDS)
        return median_ms(call, settings.seconds)

    peers = {name: call for name, call in contest.peers.items() if name not in result.left_out}
    if not peers:
        raise BenchError(NO_RIGHT_PEER)
    sides = {OURS: contest.ours, **peers}
    rounds = [[timed(call) for call in sides.values()] for _ in range(settings.rounds)]
    result.ms = dict(zip(sides, map(statistics.median, zip(*rounds, strict=True)), strict=True))
    if contest.figures:
        result.figures = contest.figures(result.ms[OURS])


def hold(entry: Entry, device: str, settings: Settings) -> Result:
    result = Result(entry.name, device)
    try:
        contest = entry.make()
        check(contest, result)
        if settings.rounds:
            time_in_turns(contest, result, settings)
    except Exception as error:
        result.failure = describe(error)
    return result
