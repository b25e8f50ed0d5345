"""One decoding step over a full cache of 512, and long causal attention, beside PyTorch."""

import functools
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as functional

import turnout as tn

from ..bench.engines import as_cuda_graph
from ..bench.errors import BenchError
from ..bench.worker import median_ms
from .settings import Settings

CONTEXT, HEAD = 512, 64
Call = Callable[[], Any]


@dataclass(frozen=True)
class Sizes:
    layers: int
    width: int
    heads: int
    shared: int
    hidden: int
    vocabulary: int

    def weights(self) -> Iterator[tuple[int, int]]:
        for _ in range(self.layers):
            yield (self.heads + 2 * self.shared) * HEAD, self.width
            yield self.width, self.heads * HEAD
            yield 2 * self.hidden, self.width
            yield self.width, self.hidden
        yield self.vocabulary, self.width


def peer_step(s: Sizes, weights: list[Any], angle: Any, caches: list[Any], x: Any, at: Any) -> Any:
    def rope(t: Any) -> Any:
        return (
            t * angle.cos()
            + torch.cat([-t[..., HEAD // 2 :], t[..., : HEAD // 2]], -1) * angle.sin()
        )

    for i in range(s.layers):
        qkv, out, up, down = weights[4 * i : 4 * i + 4]
        features = functional.linear(functional.rms_norm(x, (s.width,), eps=1e-6), qkv)
        q, k, v = features.view(1, -1, 1, HEAD).split([s.heads, s.shared, s.shared], 1)
        keys, values = (
            caches[2 * i].index_copy_(2, at, rope(k)),
            caches[2 * i + 1].index_copy_(2, at, v),
        )
        mixed = functional.scaled_dot_product_attention(rope(q), keys, values, enable_gqa=True)
        x = x + functional.linear(mixed.reshape(1, -1), out)
        gate, lift = functional.linear(functional.rms_norm(x, (s.width,), eps=1e-6), up).chunk(
            2, -1
        )
        x = x + functional.linear(functional.silu(gate) * lift, down)
    return functional.linear(x, weights[-1])


def our_step(
    s: Sizes,
    weights: list[tn.Tensor],
    angle: tn.Tensor,
    x: tn.Tensor,
    at: tn.Tensor,
    *caches: tn.Tensor,
) -> list[tn.Tensor]:
    def rope(t: tn.Tensor) -> tn.Tensor:
        return t * tn.cos(angle) + tn.concat(
            [-t[..., HEAD // 2 :], t[..., : HEAD // 2]], axis=-1
        ) * tn.sin(angle)

    written = []
    for i in range(s.layers):
        qkv, out, up, down = weights[4 * i : 4 * i + 4]
        features = tn.reshape(tn.nn.linear(tn.nn.rms_norm(x), qkv), (1, -1, 1, HEAD))
        q, k, v = features[:, : s.heads], features[:, s.heads : -s.shared], features[:, -s.shared :]
        keys = tn.write_slice(caches[2 * i], rope(k), at, axis=2)
        values = tn.write_slice(caches[2 * i + 1], v, at, axis=2)
        written += [keys, values]
        mixed = tn.nn.scaled_dot_product_attention(rope(q), keys, values)
        x = x + tn.nn.linear(tn.reshape(mixed, (1, -1)), out)
        both = tn.nn.linear(tn.nn.rms_norm(x), up)
        x = x + tn.nn.linear(tn.nn.silu(both[:, : s.hidden]) * both[:, s.hidden :], down)
    return [*written, tn.nn.linear(x, weights[-1])]


def ours_of(x: Any) -> tn.Tensor:
    return tn.from_dlpack(x.detach().cpu().clone())


def report(ours: tn.Tensor, expected: Any, calls: dict[str, Call], settings: Settings) -> str:
    """The first of `calls` is Turnout's."""
    wanted = expected.float().cpu().numpy()
    error = np.linalg.norm(tn.astype(ours, tn.float32).numpy() - wanted) / np.linalg.norm(wanted)
    if not error < (1e-4 if expected.dtype == torch.float32 else 3e-2):
        raise BenchError(f"the results differ by {error:.1e}")
    rounds = [
        [median_ms(call, settings.seconds) for call in calls.values()]
        for _ in range(settings.rounds)
    ]
    own, *peers = map(statistics.median, zip(*rounds, strict=True))
    times = ", ".join(f"{name} {ms:.4g}" for name, ms in zip(list(calls)[1:], peers, strict=True))
    return f"error {error:.1e}, {own:.4g} ms, {min(peers) / own:.2f}x the best of {times}"


def finished(call: Call) -> Call:
    return lambda: (call(), torch.cuda.synchronize())


@functools.cache
def peer_of(s: Sizes, hardware: str) -> tuple[list[Any], list[Any], Any, dict[str, Call]]:
    """The constants, the inputs, the result and the calls."""
    torch.manual_seed(0)
    like = {"device": hardware, "dtype": torch.float32 if hardware == "cpu" else torch.bfloat16}
    weights = [torch.randn(shape, **like) * (3 * shape[1]) ** -0.5 for shape in s.weights()]
    caches = [torch.randn(1, s.shared, CONTEXT, HEAD, **like) for _ in range(2 * s.layers)]
    angle, x = torch.randn(HEAD, **like), torch.randn(1, s.width, **like)
    arguments = (s, weights, angle, caches, x, torch.tensor([CONTEXT - 1], device=hardware))
    inputs = [ours_of(each) for each in (x, arguments[-1][0], *caches)]
    compiled = torch.compile(peer_step, dynamic=False)
    calls = {"eager": lambda: peer_step(*arguments), "compile": lambda: compiled(*arguments)}
    if hardware == "cuda":
        calls = {"compile-graph": finished(as_cuda_graph(calls["compile"]))}
    return [ours_of(each) for each in (angle, *weights)], inputs, peer_step(*arguments), calls


def decode(s: Sizes, device: str, settings: Settings) -> Iterator[str]:
    """Turnout's call also takes its input from the host, and brings the logits back."""
    (angle, *weights), (x, at, *caches), expected, calls = peer_of(
        s, "cpu" if device == "cpu" else "cuda"
    )
    state = {f"cache{i}": cache for i, cache in enumerate(caches)}
    plan = settings.work_directory / "step.plan"
    tn.compile(
        functools.partial(our_step, s, weights, angle),
        plan,
        inputs={"x": x, "at": at, **state},
        state={name: f"output{i}" for i, name in enumerate(state)},
        device=device,
        threads=settings.threads,
    )
    session = tn.load(plan, device, threads=settings.threads).session(state)
    (logits,) = session.run({"x": x, "at": at}).values()
    yield report(
        logits, expected, {"ours": lambda: session.run({"x": x, "at": at}), **calls}, settings
    )


def attention(device: str, settings: Settings) -> Iterator[str]:
    """4,096 tokens. The GPU takes 4 samples of 32 heads in bf16, and the CPU 8 heads in f32."""
    torch.manual_seed(0)
    for width in (64, 128):
        if device == "cpu":
            theirs = [torch.randn(1, 8, 4096, width) for _ in range(3)]
        else:
            theirs = [
                torch.randn(4, 32, 4096, width, device="cuda", dtype=torch.bfloat16)
                for _ in range(3)
            ]
        operands = [tn.asarray(ours_of(each), device=device) for each in theirs]
        peer = functools.partial(functional.scaled_dot_product_attention, *theirs, is_causal=True)

        def ours(
            q: tn.Tensor = operands[0], k: tn.Tensor = operands[1], v: tn.Tensor = operands[2]
        ) -> tn.Tensor:
            result = tn.nn.scaled_dot_product_attention(q, k, v, is_causal=True)
            tn.eval(result)
            return result

        calls = {"ours": ours, "pytorch": peer if device == "cpu" else finished(peer)}
        yield f"width {width}: {report(ours(), peer(), calls, settings)}"
