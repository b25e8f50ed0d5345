"""Takes a list of workloads through export and measurement."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path

from .errors import describe
from .export import ensure_exported
from .measure import measure
from .peers import ORACLE, PeerProcess, peers_for
from .processes import log_progress
from .results import Result, Side
from .turnout import Device, Options, Turnout
from .workloads import Files, Workload

CORES = len(os.sched_getaffinity(0))
CORES_FOR_EACH_EXPORT = min(CORES, 4)


@dataclass(frozen=True)
class Settings:
    """With no rounds, outputs are checked and nothing is timed.

    `jobs` workloads are prepared at once. With one, each peer compiles on an idle machine.
    """

    program: Path
    work_directory: Path
    devices: list[Device]
    present_devices: list[Device]
    extra_peers: list[str]
    threads: int
    rounds: int
    seconds: float
    jobs: int
    options: Options
    eager: bool = True
    timeout: float | None = None


def run_suite(workloads: Sequence[Workload], settings: Settings) -> Iterator[Result]:
    for start in range(0, len(workloads), settings.jobs):
        group = workloads[start : start + settings.jobs]
        yield from run_group([Files(member, settings.work_directory) for member in group], settings)


def export_all(group: Sequence[Files], jobs: int) -> Iterator[tuple[Files, BaseException | None]]:
    """Yields each workload's files, with the failure of its export if there is one."""
    threads = export_threads(min(jobs, len(group)))
    with ThreadPoolExecutor(jobs) as pool:
        exports = [pool.submit(ensure_exported, files, threads) for files in group]
        for files, export in zip(group, exports, strict=True):
            yield files, export.exception()


def export_threads(exports: int) -> int:
    return max(CORES // max(exports, 1), CORES_FOR_EACH_EXPORT)


def run_group(group: list[Files], settings: Settings) -> Iterator[Result]:
    """Prepares every workload, and only then measures them, one at a time."""
    with ExitStack() as stack:
        # A peer's compiler processes may outlive it by a moment, and write to their cache.
        folder = tempfile.TemporaryDirectory(prefix="turnout-bench-", ignore_cleanup_errors=True)
        scratch = Path(stack.enter_context(folder))
        started = [(files, *start_sides(files, settings, scratch, stack)) for files in group]
        threads = export_threads(len(group))
        side_by_side = settings.jobs > 1
        with ThreadPoolExecutor(len(group)) as pool:
            preparations = [
                pool.submit(prepare, files, processes, threads, side_by_side)
                for files, _, processes in started
            ]
        for (files, ours, processes), preparation in zip(started, preparations, strict=True):
            if error := preparation.exception():
                yield Result(files.workload.name, [Side("export", failure=describe(error))])
                continue
            log_progress(f"{files.workload.name}: {'measuring' if settings.rounds else 'checking'}")
            compute = settings.options.compute
            result = measure(files, ours, processes, settings.rounds, settings.seconds, compute)
            yield replace(result, prepared_side_by_side=side_by_side)


def prepare(files: Files, processes: list[PeerProcess], threads: int, side_by_side: bool) -> None:
    """Only the oracle, which is the first of `processes`, needs the exported file."""
    oracle, *others = processes
    with ThreadPoolExecutor() as pool:
        started = [pool.submit(p.prepare if side_by_side else p.wait_until_idle) for p in others]
        ensure_exported(files, threads)
        if side_by_side:
            oracle.prepare()
    for task in started:
        task.result()
    if not side_by_side:
        for process in processes:
            process.prepare()
    log_progress(f"{files.workload.name}: prepared")


def start_sides(
    files: Files, settings: Settings, scratch: Path, stack: ExitStack
) -> tuple[dict[Turnout, list[str]], list[PeerProcess]]:
    ours, needed = {}, [ORACLE]
    for device in settings.devices:
        peers = peers_for(
            files.workload, device, settings.present_devices, settings.extra_peers, settings.eager
        )
        if not settings.rounds:
            peers = [peer for peer in peers if peer.engine in settings.extra_peers]
        runner = Turnout(
            settings.program,
            device,
            files,
            settings.threads,
            settings.options,
            scratch,
            settings.timeout,
        )
        ours[runner] = [peer.name for peer in peers]
        needed += peers
    compute = settings.options.compute
    return ours, [
        stack.enter_context(
            closing(PeerProcess(peer, files, settings.threads, compute, scratch, settings.timeout))
        )
        for peer in dict.fromkeys(needed)
    ]
