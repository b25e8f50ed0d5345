"""Short array programs, beside torch.compile. fused.cpp has Turnout's side, in C++."""

import functools
import gc
import io
import json
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ..harness import Call, Contest, Elsewhere, Entry, by_largest
from ..peers import onnxruntime
from ..peers.pytorch import as_cuda_graph, finished
from ..processes import run
from ..settings import Settings


def chain(x: Any) -> Any:
    y = x.sin() * (-x / 10).exp()
    y = y * (x / 4).cos() + 0.25 * y * y
    return y.tanh() + 0.1 * y


def image(x: Any) -> Any:
    centred = x - x.mean((1, 2), keepdim=True)
    sigma = ((centred * centred).mean((1, 2), keepdim=True) + 1e-6).sqrt()
    error = (1.0123 * centred / sigma - 0.02).clamp_min(0) ** 1.8 - x
    return (error * error).mean()


def adamw(parameter: Any, gradient: Any, average: Any, average_square: Any) -> Any:
    """In place, with the bias corrections of the first step, which is the one that is compared."""
    average.lerp_(gradient, 0.1)
    average_square.mul_(0.999).addcmul_(gradient, gradient, value=0.001)
    denominator = average_square.sqrt() * 0.001**-0.5 + 1e-8
    return parameter.mul_(1 - 1e-5).addcdiv_(average, denominator, value=-1e-2)


def hvp(h: Any, x: Any, g: Any, v: Any) -> Any:
    dots = [(a * b).sum(1, keepdim=True) for a, b in ((x, v[:13]), (g, v[13:26]))]
    t = (h * torch.cat([*dots, v[26:].expand(len(x), 18)], 1).unsqueeze(1)).sum(2)
    return torch.cat([part.sum(0) for part in (x * t[:, :1], g * t[:, 1:2], t[:, 2:])])


def tiny(x: Any, y: Any) -> Any:
    return ((x * y + x) * (x - y) - y * 2).tanh() * x + y / 3


PROGRAMS: dict[str, Callable[..., Any]] = {
    "chain": chain,
    "image": image,
    "adamw": adamw,
    "hvp": hvp,
    "tiny": tiny,
}


def make_inputs(name: str, hardware: str) -> list[Any]:
    """The same numbers as `Inputs` in fused.cpp."""
    large = hardware != "cpu"
    length = (1 << (28 if large else 24),)
    shapes: dict[str, list[tuple[int, ...]]] = {
        "chain": [length],
        "image": [(64 if large else 4, 2160, 3840)],
        "adamw": [length, length],
        "hvp": [(195000, 20, 20), (195000, 13), (195000, 13), (44,)],
        "tiny": [(4,), (4,)],
    }
    inputs = []
    for seed, shape in enumerate(shapes[name], 1):
        i = torch.arange(math.prod(shape), device=hardware) + seed * 7919
        mixed = (i * (i + 12345) + i * 2654435761) >> 7 & 0xFFFFFF
        dtype = torch.float64 if name == "hvp" else torch.float32
        inputs.append((mixed.to(dtype) / (1 << 24)).reshape(shape))
    if name == "chain":
        inputs[0] *= 4 * math.pi
    return inputs + [torch.zeros_like(x) for x in inputs if name == "adamw"]


def on_onnxruntime(function: Callable[..., Any], inputs: list[Any]) -> Call:
    module, file = torch.nn.Module(), io.BytesIO()
    module.forward = function
    torch.onnx.export(module, tuple(inputs), file, dynamo=False, opset_version=17)
    engine = onnxruntime.Engine(file.getvalue())
    return engine.prepare(dict(zip(engine.inputs, (x.numpy() for x in inputs), strict=True)))[0]


def contest(name: str, device: str, settings: Settings) -> Contest:
    # The last contest's arrays may be a good part of a GPU's memory.
    gc.collect()
    torch.cuda.empty_cache()

    def ours(seconds: float) -> Any:
        program = settings.program.with_name("turnout-bench-arrays")
        command = [program, name, "--device", device, "--seconds", seconds]
        return json.loads(run(command, timeout=settings.timeout).stdout)

    hardware = "cpu" if device == "cpu" else "cuda"  # fused.cpp picks its sizes in this way
    function, inputs = PROGRAMS[name], make_inputs(name, hardware)
    first = function(*inputs).reshape(-1)
    sample = first[:: len(first) // 1000 + 1].cpu().numpy().copy()
    compiled = torch.compile(function)
    calls: dict[str, Call] = {
        "eager": lambda: function(*inputs),
        "compile": lambda: compiled(*inputs),
    }
    if hardware == "cuda":
        calls["compile-graph"] = as_cuda_graph(calls["compile"])
    elif name != "adamw":
        calls["onnxruntime"] = on_onnxruntime(function, inputs)
    side = Elsewhere(lambda: ours(0)["sample"], lambda seconds: ours(seconds)["median_ms"])
    return Contest(
        side,
        {peer: finished(call, hardware) for peer, call in calls.items()},
        1e-4,
        error=lambda: by_largest(side(), sample),
        peers_on_cpu=hardware == "cpu",
    )


def fused(device: str, settings: Settings, name: str) -> Iterator[Entry]:
    yield Entry(name, functools.partial(contest, name, device, settings))
