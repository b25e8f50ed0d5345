"""Checks contests, and times their sides in turns."""

import statistics
import time
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from ..bench.errors import describe
from ..bench.processes import log
from ..bench.worker import median_ms
from .contest import Call, Contest, Entry

Workload = Callable[[str], Iterable[Contest | Entry]]


def checked_error(contest: Contest) -> float:
    errors = {}
    if contest.error:
        errors[", ".join(contest.peers)] = contest.error()
    else:
        found = contest.canonical(contest.ours())
        for peer, call in contest.peers.items():
            expected = contest.canonical(call())
            errors[peer] = float(np.linalg.norm(found - expected) / np.linalg.norm(expected))
    for peer, error in errors.items():
        if not error <= contest.tolerance:
            raise ArithmeticError(
                f"the result differs from {peer}'s by {error:.1e}, "
                f"over the limit of {contest.tolerance:.1e}"
            )
    return max(errors.values())


def hold(contest: Contest, rounds: int, seconds: float) -> tuple[float, str]:
    """Our time in ms, and the figures of the report."""

    def timed(call: Call) -> float:
        if contest.peers_on_cpu:
            time.sleep(0.15)  # the threads of the side before spin for about that long
        return median_ms(call, seconds)

    error = checked_error(contest)
    calls = [contest.ours, *contest.peers.values()]
    times = [[timed(call) for call in calls] for _ in range(rounds)]
    own, *others = map(statistics.median, zip(*times, strict=True))
    ratios = (
        f"{ms / own:.2f}x {peer} ({ms:.4g})" for peer, ms in zip(contest.peers, others, strict=True)
    )
    remarks = [contest.remark(own)] if contest.remark else []
    return own, ", ".join([f"{own:.4g} ms", *ratios, *remarks, f"error {error:.1e}"])


def against_cuda(times: dict[str, dict[str, float]]) -> list[str]:
    """`times` has ours, by device and contest."""
    cuda = next((own for device, own in times.items() if device.startswith("cuda")), {})
    lines = []
    for device in (device for device in times if device.startswith("vulkan")):
        if ratios := {name: cuda[name] / ms for name, ms in times[device].items() if name in cuda}:
            least = min(ratios, key=ratios.__getitem__)
            lines.append(
                f"{device} against our CUDA: geometric mean "
                f"{statistics.geometric_mean(ratios.values()):.2f} over {len(ratios)}, "
                f"least {ratios[least]:.2f} ({least})"
            )
    return lines


def run_workload(
    name: str, workload: Workload, devices: Sequence[str], rounds: int, seconds: float
) -> bool:
    """Prints a line for each contest on each device. Returns whether all of them passed."""
    times: dict[str, dict[str, float]] = {device: {} for device in devices}
    passed = True

    def report_failure(what: str, device: str, error: Exception) -> None:
        nonlocal passed
        passed = False
        log(f"error: {what} on {device}: {describe(error)}")

    def enter(entry: Contest | Entry, device: str) -> None:
        title = entry.name if isinstance(entry, Contest) else entry[0]
        try:
            contest = entry if isinstance(entry, Contest) else entry[1]()
            times[device][title], figures = hold(contest, rounds, seconds)
            print(f"{title} on {device}: {figures}", flush=True)
        except Exception as error:
            report_failure(title, device, error)

    for device in devices:
        try:
            for entry in workload(device):
                enter(entry, device)
        except Exception as error:
            report_failure(name, device, error)
    for line in against_cuda(times):
        print(f"{name}, {line}", flush=True)
    return passed
