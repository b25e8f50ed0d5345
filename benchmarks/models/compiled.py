"""The survey's architectures under `torch.compile`, with Turnout and with Inductor as backends."""

import copy
import functools
import itertools
import os
import tempfile
import time
from collections.abc import Iterator
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch._inductor.utils import fresh_cache

import turnout.torch  # noqa: F401  (so that importing it is no part of a first call)

from ..harness import WRONG_PEER, Call, Contest, Entry, Figures, by_norm
from ..peers.pytorch import TYPES, finished
from ..processes import BenchError
from ..settings import CORES, Settings
from . import networks
from .catalog import Arrays, Model
from .survey import as_model, draw_models

TOLERANCE = 1e-4
# Random weights amplify rounding. So a result may be this many times as far from that in f64 as
# eager PyTorch's is.
ROUGHNESS = 4
# Where a ReLU's operand is 0 to within rounding, either of two gradients is right, and they differ
# by far more. That is chance, so a training step that misses is tried on other inputs.
INPUTS_TRIED = 3
LEAST_BATCH = 4  # of images in training, since a batch norm after a pooling needs several
GENERATORS = {"distilgpt2": "distilbert/distilgpt2", "t5-small": "google-t5/t5-small"}

# Past its limit Dynamo would quietly run a function in eager mode.
torch._dynamo.config.recompile_limit = 64
torch._dynamo.config.fail_on_recompile_limit_hit = True


def options_for(device: str) -> dict[str, Any]:
    """An operator that would fall back fails the contest."""
    own: dict[str, Any] = {} if device.startswith("cuda") else {"device": device}
    return {"fallback": False, **own}


def step_of(module: Any, inputs: list[Any], trains: bool, precision: str) -> Call:
    """Gives the output, or after a forward and a backward pass the gradients."""
    hardware = inputs[0].device.type
    parameters = [each for each in module.parameters() if each.requires_grad]

    def step() -> list[Any]:
        is_mixed = trains and precision != "f32"
        with torch.set_grad_enabled(trains), torch.autocast(hardware, TYPES[precision], is_mixed):
            output = module(*inputs)
        if not trains:
            return [output]
        # Unlike a sum of squares, this loss has a gradient after a final norm.
        loss = (output.float() * weights_for(output.shape, hardware)).sum()
        return list(torch.autograd.grad(loss, parameters, materialize_grads=True))

    return finished(step, hardware)


@functools.lru_cache(maxsize=1)
def weights_for(shape: Any, hardware: str) -> Any:
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(hardware)


def joined(tensors: list[Any]) -> Any:
    return torch.cat([x.detach().flatten().double().cpu() for x in tensors]).numpy()


def first_call(step: Call) -> tuple[Any, float]:
    """Its result and its seconds, with empty caches."""
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, TURNOUT_CACHE_DIR=folder),
        fresh_cache(delete=False, dir=folder),
    ):
        start = time.perf_counter()
        result = step()
        seconds = time.perf_counter() - start
        return joined(result), seconds


def network_of(model: Model, trains: bool) -> Any:
    """Dropout stays off, since the sides would draw different numbers."""
    network = networks.build(model)
    for layer in network.modules():
        if isinstance(layer, torch.nn.modules.batchnorm._NormBase):
            layer.training, layer.momentum = trains, 0.1
    return network


class Side:
    """A copy of the network, compiled if `how` says so, and its inputs."""

    def __init__(self, network: Any, hardware: str, dtype: Any, **how: Any) -> None:
        self._hardware, self._dtype, self._is_compiled = hardware, dtype, bool(how)
        module = copy.deepcopy(network)._apply(self._placed)
        self.module = torch.compile(module, dynamic=False, **how) if how else module

    def _placed(self, x: Any) -> Any:
        x = x.to(self._hardware, self._dtype if x.is_floating_point() else x.dtype)
        # Both backends convolve fastest in this layout. In eager mode it corrupts PyTorch's heap
        # in the backward pass of some networks, such as FastViT.
        is_image = x.ndim == 4 and self._is_compiled
        return x.contiguous(memory_format=torch.channels_last) if is_image else x

    def step(self, arrays: Arrays, trains: bool, precision: str) -> Call:
        inputs = [self._placed(torch.from_numpy(array)) for array in arrays.values()]
        return step_of(self.module, inputs, trains, precision)


def contest(model: Model, device: str, settings: Settings, trains: bool) -> Contest:
    torch._dynamo.reset()
    torch.set_num_threads(CORES)
    hardware = "cuda" if device.startswith("cuda") else "cpu"
    side = functools.partial(Side, network_of(model, trains), hardware)
    dtype = torch.float32 if trains else TYPES[settings.precision]
    exact, eager = side(torch.float64), side(dtype)
    compiled = side(dtype, backend="turnout", options=options_for(device))
    figures: Figures = {}
    for seed in range(INPUTS_TRIED if trains else 1):
        work = model.inputs(seed)[0], trains, settings.precision
        expected = joined(exact.step(work[0], trains, "f32")())
        ours, peer = compiled.step(*work), eager.step(*work)
        tolerance = max(TOLERANCE, ROUGHNESS * by_norm(joined(peer()), expected))
        found, seconds = first_call(ours)
        figures.setdefault("s for the first call", seconds)
        if (error := by_norm(found, expected)) <= tolerance:
            break
    if settings.rounds:
        peer = side(dtype, mode="reduce-overhead" if hardware == "cuda" else None).step(*work)
        # Freezing lets Inductor pack the parameters too.
        with torch._inductor.config.patch(freezing=not trains):
            theirs, figures["s for Inductor's"] = first_call(peer)
        if not by_norm(theirs, expected) <= max(tolerance, WRONG_PEER):
            raise BenchError("Inductor's result is wrong")
    return Contest(
        ours,
        {"inductor": peer},
        tolerance,
        error=lambda: max(error, by_norm(joined(ours()), expected)),
        figures=lambda ms: figures,
        peers_on_cpu=hardware == "cpu",
    )


def compiled(device: str, settings: Settings, kind: str) -> Iterator[Entry]:
    """Of the survey's draw, the architectures from timm and transformers."""
    drawn = draw_models(settings.seed, large=device.startswith("cuda") and not settings.small)
    chosen = (each for each in drawn if each[1] in ("timm_model", "transformer"))
    trains = kind == "training"
    for name, builder, arguments, (batch, *shape) in itertools.islice(chosen, settings.count):
        if trains and builder == "timm_model":
            batch = max(batch, LEAST_BATCH)
        model = as_model(name, builder, arguments, [batch, *shape])
        make = functools.partial(contest, model, device, settings, trains)
        yield Entry(f"{model.name} {kind}", make)


def generating(name: str, device: str) -> Contest:
    import transformers

    torch._dynamo.reset()
    torch.set_num_threads(CORES)
    hardware = "cuda" if device.startswith("cuda") else "cpu"
    translates = transformers.AutoConfig.from_pretrained(name).is_encoder_decoder
    kind = transformers.AutoModelForSeq2SeqLM if translates else transformers.AutoModelForCausalLM
    eager = kind.from_pretrained(name).to(hardware)
    ours = copy.deepcopy(eager)
    ours.forward = torch.compile(ours.forward, backend="turnout", options=options_for(device))
    text = "translate English to German: The train leaves the station at noon."
    prompt = transformers.AutoTokenizer.from_pretrained(name)(text, return_tensors="pt").to(
        hardware
    )

    def tokens(model: Any) -> Call:
        counts = {"min_new_tokens": 32, "max_new_tokens": 32}
        return lambda: model.generate(**prompt, **counts, do_sample=False).cpu().numpy()

    def share_that_differs(found: Any, expected: Any) -> float:
        return float(np.mean(found != expected))

    return Contest(tokens(ours), {"eager": tokens(eager)}, 0, share_that_differs)


def generation(device: str, settings: Settings) -> Iterator[Entry]:
    """transformers' `generate` must give the tokens that it gives in eager mode."""
    for label, name in GENERATORS.items():
        yield Entry(f"{label} generate", functools.partial(generating, name, device))
