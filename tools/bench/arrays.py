"""The array workloads for the peers. arrays.cpp has Turnout's, which this runs and checks."""

import functools
import io
import json
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy

from .compare import compare
from .engines import as_cuda_graph, release_gpu_memory
from .errors import BenchError, describe
from .processes import run
from .suite import Settings
from .turnout import Device
from .worker import median_ms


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
    import torch

    dots = [(a * b).sum(1, keepdim=True) for a, b in ((x, v[:13]), (g, v[13:26]))]
    t = (h * torch.cat([*dots, v[26:].expand(len(x), 18)], 1).unsqueeze(1)).sum(2)
    return torch.cat([part.sum(0) for part in (x * t[:, :1], g * t[:, 1:2], t[:, 2:])])


def tiny(x: Any, y: Any) -> Any:
    return ((x * y + x) * (x - y) - y * 2).tanh() * x + y / 3


ARRAY_WORKLOADS: dict[str, Callable[..., Any]] = {
    "chain": chain,
    "image": image,
    "adamw": adamw,
    "hvp": hvp,
    "tiny": tiny,
}


def make_inputs(name: str, hardware: str) -> list[Any]:
    """The same numbers as `Inputs` in arrays.cpp."""
    import torch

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


def on_onnxruntime(function: Callable[..., Any], inputs: list[Any]) -> Callable[[], Any]:
    import onnxruntime
    import torch

    module, file = torch.nn.Module(), io.BytesIO()
    module.forward = function
    torch.onnx.export(module, tuple(inputs), file, dynamo=False, opset_version=17)
    session = onnxruntime.InferenceSession(file.getvalue())
    feed = {port.name: x.numpy() for port, x in zip(session.get_inputs(), inputs, strict=True)}
    return lambda: session.run(None, feed)


def time_peers(name: str, hardware: str, seconds: float) -> tuple[Any, dict[str, float]]:
    """A sample of eager PyTorch's first result, and each peer's time."""
    import torch

    function = ARRAY_WORKLOADS[name]
    inputs = make_inputs(name, hardware)
    first = function(*inputs).reshape(-1)
    sample = first[:: len(first) // 1000 + 1].double().cpu().numpy()
    compiled = torch.compile(function)
    calls = {"eager": lambda: function(*inputs), "compile": lambda: compiled(*inputs)}
    if hardware == "cuda":
        calls["compile-graph"] = as_cuda_graph(calls["compile"])
    elif name != "adamw":
        calls["onnxruntime"] = on_onnxruntime(function, inputs)
    finish = torch.cuda.synchronize if hardware == "cuda" else lambda: None

    def timed(call: Callable[[], Any]) -> float:
        return median_ms(lambda: (call(), finish()), seconds)

    return sample, {peer: timed(call) for peer, call in calls.items()}


def measure_arrays(name: str, settings: Settings) -> Iterator[str | BenchError]:
    """Every side uses all cores, and the GPUs share one run of the peers.

    Yields for each device a line of the report, or its failure.
    """
    program = settings.program.with_name("turnout-bench-arrays")

    @functools.cache
    def peers_on(hardware: str) -> tuple[Any, dict[str, float]] | str:
        try:
            return time_peers(name, hardware, settings.seconds)
        except Exception as error:
            return f"the peers failed: {describe(error)}"

    def measure_on(device: Device) -> tuple[float, str]:
        if device.software:
            raise BenchError("too large for a software driver")
        command = [program, name, "--device", device.name, "--seconds", settings.seconds]
        ours = json.loads(run(command, timeout=settings.timeout))
        theirs = peers_on("cpu" if device.backend == "cpu" else "cuda")
        if isinstance(theirs, str):
            raise BenchError(theirs)
        release_gpu_memory()
        sample, peers = theirs
        agreement = compare({name: numpy.array(ours["sample"], float)}, {name: sample})
        if agreement.mismatch:
            raise BenchError(agreement.mismatch)
        own_ms = ours["median_ms"]
        times = ", ".join(f"{peer} {ms:.4g}" for peer, ms in peers.items())
        return own_ms, (
            f"{name:6} {device.name:9} error {agreement.error:.1e}, {own_ms:.4g} ms, "
            f"{min(peers.values()) / own_ms:.2f}x the best of {times}"
        )

    cuda_ms = None
    for device in sorted(settings.devices, key=lambda device: device.backend != "cuda"):
        try:
            own_ms, line = measure_on(device)
        except Exception as error:
            yield BenchError(f"{name} on {device.name}: {describe(error)}")
            continue
        if device.backend == "cuda":
            cuda_ms = cuda_ms or own_ms
        elif device.backend == "vulkan" and cuda_ms:
            line += f"; {cuda_ms / own_ms:.2f}x our CUDA"
        yield line
