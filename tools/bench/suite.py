"""Takes a list of workloads through export and measurement."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from .export import ensure_exported
from .measure import measure
from .peers import ORACLE, PeerProcess, peers_for
from .processes import log
from .results import Result
from .turnout import Device, Turnout
from .workloads import Files, Workload

CORES = len(os.sched_getaffinity(0))
CORES_FOR_EACH_EXPORT = 4


@dataclass(frozen=True)
class Settings:
    """With no rounds, outputs are checked and nothing is timed."""

    program: Path
    work_directory: Path
    devices: list[Device]
    present_devices: list[Device]
    extra_peers: list[str]
    threads: int
    rounds: int
    seconds: float


def run_suite(workloads: Sequence[Workload], settings: Settings) -> Iterator[Result]:
    size = max(1, CORES // CORES_FOR_EACH_EXPORT)
    for start in range(0, len(workloads), size):
        group = workloads[start : start + size]
        yield from run_group([Files(member, settings.work_directory) for member in group], settings)


def run_group(group: list[Files], settings: Settings) -> Iterator[Result]:
    """Exports and starts the peers all at once, then measures one workload at a time."""
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="turnout-bench-")))
        prepared = [(files, *start_sides(files, settings, scratch, stack)) for files in group]
        with ThreadPoolExecutor(len(group)) as pool:
            list(pool.map(lambda files: ensure_exported(files, CORES // len(group)), group))
        for _, _, processes in prepared:
            for process in processes:
                process.wait_until_idle()
        for files, ours, processes in prepared:
            log(f"{files.workload.name}: {'measuring' if settings.rounds else 'checking'}")
            yield measure(files, ours, processes, settings.rounds, settings.seconds)


def start_sides(
    files: Files, settings: Settings, scratch: Path, stack: ExitStack
) -> tuple[dict[Turnout, list[str]], list[PeerProcess]]:
    ours, needed = {}, [ORACLE]
    for device in settings.devices:
        peers = peers_for(files.workload, device, settings.present_devices, settings.extra_peers)
        if not settings.rounds:
            peers = [peer for peer in peers if peer.engine in settings.extra_peers]
        runner = Turnout(settings.program, device, files, settings.threads, scratch)
        ours[runner] = [peer.name for peer in peers]
        needed += peers
    return ours, [
        stack.enter_context(closing(PeerProcess(peer, files, settings.threads)))
        for peer in dict.fromkeys(needed)
    ]
