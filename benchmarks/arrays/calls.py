"""What a cached small jitted call costs the host, with other input tensors each time."""

import functools
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

import turnout as tn

from ..harness import Call, Contest, Entry
from ..peers.pytorch import finished
from ..settings import Settings

CALLS = 1000
WIDTH = 64


def functions(on: Any) -> dict[str, Callable[[Any, Any], Any]]:
    return {
        "elementwise": lambda x, w: on.tanh(x * 2 + w),
        "norm": lambda x, w: x * w / on.sqrt(on.sum(x * x) + 1),
        "two layers": lambda x, w: on.tanh(on.tanh(x @ w) @ w),
    }


def host_microseconds(function: Callable[[Any, Any], Any], inputs: list[Any], w: Any) -> float:
    """The median over runs of calls that are too few to fill the queue."""
    times = []
    for first in range(0, CALLS, 20):
        tn.synchronize()
        start = time.perf_counter()
        for x in inputs[first : first + 20]:
            function(x, w)
        times.append((time.perf_counter() - start) / 20)
    return 1e6 * float(np.median(times))


def contest(name: str, device: str, hardware: str) -> Contest:
    values = np.random.default_rng(0).standard_normal((CALLS + 1, WIDTH, WIDTH), np.float32) / 8
    w, *inputs = (tn.asarray(each, device=device) for each in values)
    their_w, *their_inputs = (torch.from_numpy(each).to(hardware) for each in values)
    jitted, eager = tn.jit(functions(tn)[name]), functions(torch)[name]

    def evaluated(x: tn.Tensor, w: tn.Tensor) -> Any:
        tn.eval(y := jitted(x, w), wait=False)
        return y

    function = evaluated if device == "cpu" else jitted

    def loop(call: Callable[[Any, Any], Any], inputs: list[Any], w: Any) -> Call:
        def run() -> Any:
            for x in inputs:
                y = call(x, w)
            return y.cpu().numpy() if isinstance(y, torch.Tensor) else y.numpy()

        return run

    return Contest(
        loop(function, inputs, w),
        {"eager": finished(loop(eager, their_inputs, their_w), hardware)},
        1e-5,
        figures=lambda _: {"us of the host a call": host_microseconds(function, inputs, w)},
        peers_on_cpu=hardware == "cpu",
    )


def calls(device: str, settings: Settings) -> Iterator[Entry]:
    for name in functions(tn):
        make = functools.partial(contest, name, device, settings.hardware(device))
        yield Entry(f"{CALLS} calls, {name}", make)
