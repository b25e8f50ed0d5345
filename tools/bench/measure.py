"""Checks and times every side of one workload."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from .compare import Comparison, compare
from .errors import BenchError, describe
from .peers import ORACLE, PeerProcess
from .results import Case, Result, Side
from .turnout import Turnout
from .workloads import Files, label, load_arrays

Runner = Turnout | PeerProcess


@contextmanager
def recording_failure(side: Side) -> Iterator[None]:
    """One side's failure fails the run, but the others are still worth their figures."""
    try:
        yield
    except BenchError as error:
        side.failure = str(error)
    except Exception as error:
        # Such as a report that is not JSON, or an output file that is cut short.
        side.failure = describe(error)


def check(files: Files, runner: Runner, compute: str) -> list[Comparison]:
    paths = files.outputs(runner.name)
    for path in paths:
        path.unlink(missing_ok=True)
    runner.write_outputs()
    if not all(path.exists() for path in paths):
        raise BenchError("wrote no outputs")
    return [
        compare(load_arrays(actual), load_arrays(expected), compute)
        for actual, expected in zip(paths, files.outputs(ORACLE.name), strict=True)
    ]


def measure(
    files: Files,
    ours: Mapping[Turnout, Sequence[str]],
    peers: Sequence[PeerProcess],
    rounds: int,
    seconds: float,
    compute: str = "f32",
) -> Result:
    """`ours` gives the names of the peers that each device meets. `peers` starts with the oracle.

    Sides take turns round by round, so that a noisy moment falls on all of them alike.
    """
    sides: dict[Runner, Side] = {runner: Side(runner.name, list(ours[runner])) for runner in ours}
    sides |= {peer: Side(peer.name) for peer in peers}
    for side in sides.values():
        side.cases = [Case(label(shape), Comparison()) for shape in files.workload.shapes]
    result = Result(files.workload.name, list(sides.values()), compute)

    def record_check(runner: Runner) -> None:
        with recording_failure(sides[runner]):
            comparisons = check(files, runner, compute)
            for case, comparison in zip(sides[runner].cases, comparisons, strict=True):
                case.comparison = comparison

    for peer in peers:
        record_check(peer)
        if sides[peers[0]].failure:
            return result

    met = {name for names in ours.values() for name in names}
    timed: list[Runner] = [*ours, *(peer for peer in peers if peer.name in met)]

    def take_turns(number: int) -> None:
        for runner in timed:
            side = sides[runner]
            if side.failure:
                continue
            with recording_failure(side):
                for case, median in zip(side.cases, runner.time(seconds), strict=True):
                    case.rounds_ms.append(median)
                if number == rounds:
                    side.costs = runner.costs()

    # Turnout's check follows its first round, which must find the caches empty. It fills the
    # drivers' caches for the others.
    if rounds:
        take_turns(1)
    with ThreadPoolExecutor() as pool:
        list(pool.map(record_check, [runner for runner in ours if not sides[runner].failure]))
    for number in range(2, rounds + 1):
        take_turns(number)
    return result
