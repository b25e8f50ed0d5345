"""One decoding step over a full cache of 512, and long causal attention, beside PyTorch."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as functional

import turnout as tn

from ..arrays.cases import evaluated
from ..harness import Call, Contest, Entry, by_norm
from ..peers.pytorch import as_cuda_graph, finished
from ..settings import Settings

CONTEXT, HEAD = 512, 64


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


LLAMAS = {
    "llama135m": Sizes(30, 576, 9, 3, 1536, 49152),
    "llama1b": Sizes(22, 2048, 32, 4, 5632, 32000),
}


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


def contest(ours: Call, found: tn.Tensor, peers: dict[str, Call], expected: Any) -> Contest:
    return Contest(
        ours,
        peers,
        1e-4 if expected.dtype == torch.float32 else 3e-2,
        error=lambda: by_norm(tn.astype(found, tn.float32), expected.float().cpu()),
        peers_on_cpu=not expected.is_cuda,
    )


@functools.lru_cache(1)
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
        calls = {"compile-graph": finished(as_cuda_graph(calls["compile"]), hardware)}
    return [ours_of(each) for each in (angle, *weights)], inputs, peer_step(*arguments), calls


def decode(s: Sizes, device: str, settings: Settings) -> Contest:
    """Turnout's call also takes its input from the host, and brings the logits back."""
    (angle, *weights), (x, at, *caches), expected, calls = peer_of(s, settings.hardware(device))
    state = {f"cache{i}": cache for i, cache in enumerate(caches)}
    settings.work_directory.mkdir(parents=True, exist_ok=True)
    plan = settings.work_directory / "step.plan"
    tn.compile(
        functools.partial(our_step, s, weights, angle),
        plan,
        inputs={"x": x, "at": at, **state},
        state={name: f"output{i}" for i, name in enumerate(state)},
        device=device,
    )
    session = tn.load(plan, device).session(state)
    (logits,) = session.run({"x": x, "at": at}).values()
    return contest(lambda: session.run({"x": x, "at": at}), logits, calls, expected)


def decoding(device: str, settings: Settings, name: str) -> Iterator[Entry]:
    yield Entry(name, functools.partial(decode, LLAMAS[name], device, settings))


def attend(width: int, device: str, hardware: str) -> Contest:
    """4,096 tokens. A GPU takes 4 samples of 32 heads in bf16, and the CPU 8 heads in f32."""
    torch.manual_seed(0)
    leading, dtype = ((1, 8), torch.float32) if hardware == "cpu" else ((4, 32), torch.bfloat16)
    theirs = [torch.randn(*leading, 4096, width, device=hardware, dtype=dtype) for _ in range(3)]
    q, k, v = (tn.asarray(ours_of(each), device=device) for each in theirs)
    peer = functools.partial(functional.scaled_dot_product_attention, *theirs, is_causal=True)
    ours = evaluated(lambda: tn.nn.scaled_dot_product_attention(q, k, v, is_causal=True))
    return contest(ours, ours(), {"pytorch": finished(peer, hardware)}, peer())


def attention(device: str, settings: Settings) -> Iterator[Entry]:
    for width in (64, 128):
        make = functools.partial(attend, width, device, settings.hardware(device))
        yield Entry(f"attention of width {width}", make)
