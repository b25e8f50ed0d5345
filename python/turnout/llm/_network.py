"""A decoder-only transformer as one function, which serves prompts and single tokens alike."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import turnout as tn
from turnout.llm._cache import CacheLayout, LayerCache
from turnout.llm._rotary import Rotary

ACTIVATIONS: dict[str, Callable[[tn.Tensor], tn.Tensor]] = {
    "silu": tn.nn.silu,
    "gelu": tn.nn.gelu,
    "gelu_pytorch_tanh": functools.partial(tn.nn.gelu, approximate="tanh"),
}

# The most tokens that one run takes. It bounds the working memory.
CHUNK = 512


@dataclass(frozen=True)
class Layer:
    rotary: Rotary
    window: int | None = None  # how many tokens a query sees, its own included


@dataclass
class Network:
    weights: dict[str, tn.Tensor]  # by the names of GGUF
    layers: Sequence[Layer]
    head_width: int
    eps: float
    context: int  # the longest sequence that it was made for
    activation: Callable[[tn.Tensor], tn.Tensor]
    query_scale: float
    embedding_scale: float = 1
    interleaved: bool = False
    experts_used: int = 0
    normalizes_experts: bool = True
    logit_cap: float | None = None

    def __post_init__(self) -> None:
        self.vocabulary_size = int(self.weight("token_embd.weight").shape[0])

    def weight(self, name: str) -> tn.Tensor:
        if name not in self.weights:
            raise ValueError(f"the weight {name} is missing")
        return self.weights[name]

    def function(self, layout: CacheLayout) -> tuple[Callable[..., Any], dict[str, Any]]:
        """With the options that compile it. It takes `count` new tokens of each of some sequences,
        which have `starts` tokens in their `pages` already, and gives the logits at the `wanted`
        ones of all those tokens. It lets go of the weights, so that each is freed once packed."""
        with tn.options(device="cpu"):
            tn.eval(self.weights)
        caches: dict[str, Any] = {}
        for i in range(len(self.layers)):
            heads = self.weight(f"blk.{i}.attn_k.weight").shape[0] // self.head_width
            caches |= layout.ports(i, heads, self.head_width)
        inputs = {
            "tokens": (tn.int64, ("sequences", "count")),
            "starts": (tn.int64, ("sequences",)),
            "pages": (tn.int64, ("sequences", "pages")),
            "wanted": (tn.int64, ("wanted",)),
        }
        # With upper bounds, their product would call for 64-bit indices on a GPU.
        dims = dict.fromkeys(("sequences", "count", "wanted"), (1, 2**63 - 1))

        def step(*given: tn.Tensor) -> dict[str, tn.Tensor]:
            tokens, starts, pages, wanted, *rest = given
            state = dict(zip(caches, rest, strict=True))
            logits = _Step(self, layout, state, tokens, starts, pages).logits(wanted)
            likeliest = tn.where(tn.isfinite(tn.max(logits, axis=1)), tn.argmax(logits, axis=1), -1)
            following = {f"next_{name}": value for name, value in state.items()}
            self.weights.clear()
            return {"likeliest": likeliest, "logits": logits, **following}

        return step, {
            "inputs": inputs | caches,
            "dims": dims | {"pages": (1, layout.pages)},
            # Kernels that suit prompts must win, since they have a way for single tokens too.
            "typical": {"sequences": 1, "count": 32, "wanted": 1, "pages": min(layout.pages, 16)},
            "state": {name: f"next_{name}" for name in caches},
        }


class _Step:
    """Activations are [tokens, features], with one sequence after another."""

    def __init__(
        self,
        network: Network,
        layout: CacheLayout,
        state: dict[str, tn.Tensor],
        tokens: tn.Tensor,
        starts: tn.Tensor,
        pages: tn.Tensor,
    ) -> None:
        self.network, self.tokens, self.starts = network, tokens, starts
        self.unused = set(network.weights)
        positions = starts[:, None] + tn.arange(tokens.shape[1])
        self.cache = LayerCache(layout, state, pages, positions)
        longest = min(layout.tokens, network.context)
        self.tables = {
            rotary: [tn.asarray(table) for table in rotary.tables(longest)]
            for rotary in {layer.rotary for layer in network.layers}
        }

    def has(self, name: str) -> bool:
        return f"{name}.weight" in self.network.weights

    def weight(self, name: str, part: str = "weight") -> tn.Tensor:
        self.unused.discard(f"{name}.{part}")
        return self.network.weight(f"{name}.{part}")

    def linear(self, x: tn.Tensor, name: str) -> tn.Tensor:
        bias = self.weight(name, "bias") if f"{name}.bias" in self.network.weights else None
        return tn.nn.linear(x, self.weight(name), bias)

    def norm(self, x: tn.Tensor, name: str) -> tn.Tensor:
        return tn.nn.rms_norm(x, tn.astype(self.weight(name), tn.float32), self.network.eps)

    def optional_norm(self, x: tn.Tensor, name: str) -> tn.Tensor:
        return self.norm(x, name) if self.has(name) else x

    def attend(self, x: tn.Tensor, number: int) -> tn.Tensor:
        network, layer = self.network, self.network.layers[number]
        cos, sin = self.tables[layer.rotary]

        def by_head(part: str) -> tn.Tensor:
            name = f"blk.{number}.attn_{part}"
            heads = self.weight(name).shape[0] // network.head_width
            y = tn.reshape(self.linear(x, name), (*self.tokens.shape, heads, network.head_width))
            y = tn.swapaxes(self.optional_norm(y, f"{name}_norm"), 1, 2)
            if part == "v":
                return y
            starts = self.starts[:, None]
            return tn.nn.rope(y, starts, cos=cos, sin=sin, interleaved=network.interleaved)

        mixed = tn.nn.scaled_dot_product_attention(
            tn.astype(by_head("q"), self.cache.layout.attention_dtype),
            self.cache.extend(f"keys{number}", by_head("k")),
            self.cache.extend(f"values{number}", by_head("v")),
            is_causal=True,
            scale=network.query_scale,
            left_window=layer.window - 1 if layer.window else None,
            key_length=self.starts + self.tokens.shape[1],
        )
        mixed = tn.astype(mixed, tn.float32)
        merged = tn.reshape(tn.swapaxes(mixed, 1, 2), (-1, mixed.shape[1] * network.head_width))
        return self.linear(merged, f"blk.{number}.attn_output")

    def feed_forward(
        self, x: tn.Tensor, linear: Callable[[tn.Tensor, str], tn.Tensor], name: str
    ) -> tn.Tensor:
        gate = self.network.activation(linear(x, name.format("gate")))
        return linear(gate * linear(x, name.format("up")), name.format("down"))

    def consult_experts(self, x: tn.Tensor, block: str) -> tn.Tensor:
        chances = tn.nn.softmax(self.linear(x, f"{block}.ffn_gate_inp"))
        shares, chosen = tn.topk(chances, self.network.experts_used)
        if self.network.normalizes_experts:
            shares = shares / tn.sum(shares, axis=1, keepdims=True)

        def linear(y: tn.Tensor, name: str) -> tn.Tensor:
            return y @ tn.astype(self.weight(name)[chosen], tn.float32).mT

        answers = self.feed_forward(x[:, None, None], linear, block + ".ffn_{}_exps")
        return tn.sum(answers[:, :, 0] * shares[:, :, None], axis=1)

    def logits(self, wanted: tn.Tensor) -> tn.Tensor:
        network = self.network
        x = tn.nn.embedding(tn.reshape(self.tokens, (-1,)), self.weight("token_embd"))
        x = tn.astype(x, tn.float32) * network.embedding_scale
        for number in range(len(network.layers)):
            block = f"blk.{number}"
            y = self.attend(self.norm(x, f"{block}.attn_norm"), number)
            x = x + self.optional_norm(y, f"{block}.post_attention_norm")
            if number == len(network.layers) - 1:
                x = x[wanted]  # nothing later reads the other tokens
            y = self.norm(x, f"{block}.ffn_norm")
            if self.has(f"{block}.ffn_gate_inp"):
                y = self.consult_experts(y, block)
            else:
                y = self.feed_forward(y, self.linear, block + ".ffn_{}")
            x = x + self.optional_norm(y, f"{block}.post_ffw_norm")
        head = "output" if self.has("output") else "token_embd"
        logits = self.linear(self.norm(x, "output_norm"), head)
        if self.unused:
            raise ValueError(f"the weight {min(self.unused)} belongs to nothing that is supported")
        cap = network.logit_cap
        return tn.tanh(logits / cap) * cap if cap else logits
