"""Loops of array code under `device="auto"`, beside the same loops pinned to the CPU and to a GPU.

All sides are Turnout. A ratio of 0.87 or more means that `auto` is within 15% of the better one.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import turnout as tn

from ..harness import Contest, Entry, Figures
from ..settings import Settings

SIZES = [100, 1000, 10_000, 30_000, 100_000, 300_000, 10**6, 10**7, 10**8]
WIDTH = 10

# Gives the next carried value from the last one, a long-lived array and a small matrix.
Pass = Callable[[Any, Any, Any], Any]


def chain(x: Any, data: Any, _: Any) -> Any:
    x = tn.tanh(x * 0.5 + data)
    tn.eval(x)
    return x


def queued(x: Any, data: Any, _: Any) -> Any:
    x = tn.tanh(x * 0.5 + data)
    tn.eval(x, wait=False)
    return x


def reduction(level: Any, data: Any, _: Any) -> Any:
    return float(tn.mean(tn.abs(data - level)))


def product(x: Any, data: Any, matrix: Any) -> Any:
    x = tn.tanh(x @ matrix + data)
    tn.eval(x)
    return x


class Loop:
    """Its data come from the host, and stay unpinned without a `pin`."""

    def __init__(self, step: Pass, data: Any, pin: str | None, **options: Any) -> None:
        self.step, self.options = step, options
        self.passes = min(max(10**7 // data.size, 2), 40)
        self.data = tn.asarray(data, device=pin, copy=None if pin else False)
        self.matrix = tn.asarray(np.eye(WIDTH, k=1, dtype=np.float32) / 2, device=pin)
        self.carried = 0.25 if step is reduction else self.data

    def __call__(self) -> Any:
        with tn.options(**self.options):
            for _ in range(self.passes):
                self.carried = self.step(self.carried, self.data, self.matrix)
        tn.eval(self.carried)
        return self.carried


def contest(step: Pass, data: Any, gpu: str) -> Contest:
    # Plain auto leaves out a GPU that is software.
    allowed = "auto" if gpu.startswith("cuda") else f"cpu,{gpu}"
    ours = Loop(step, data, None, device=allowed)
    peers = {device: Loop(step, data, device) for device in ("cpu", gpu)}

    def error() -> float:
        results = [loop() for loop in (ours, *peers.values())]
        samples = [
            np.asarray(x if step is reduction else x[:: 1 + len(x) // 1000]) for x in results
        ]
        return max(float(np.max(np.abs(samples[0] - other))) for other in samples[1:])

    def figures(ms: float) -> Figures:
        tn.reset_telemetry()
        ours()
        places = " and ".join(tn.telemetry()["runs_by_route"])
        return {f"us a pass on {places}": 1e3 * ms / ours.passes}

    return Contest(ours, peers, 1e-4, error=error, figures=figures, peers_on_cpu=False)


def placement(device: str, settings: Settings) -> Iterator[Entry]:
    sizes = SIZES[:3] if settings.small else SIZES
    values = np.random.default_rng(0).random(sizes[-1], np.float32)
    for step in (chain, queued, reduction, product):
        for size in sizes:
            data = values[:size].reshape(-1, WIDTH)
            make = functools.partial(contest, step, data, device)
            yield Entry(f"{step.__name__} of {size:,}", make)
