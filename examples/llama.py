"""Generates text with a Llama-family model, from a folder of safetensors or from a GGUF file."""

import argparse
import json
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import turnout as tn

# The most tokens of a prompt that one run takes. It bounds the working memory.
CHUNK = 256

# From the names of transformers to those of GGUF.
NAMES = {
    "model.embed_tokens": "token_embd",
    "model.norm": "output_norm",
    "lm_head": "output",
    "model.layers": "blk",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.o_proj": "attn_output",
    **{f"self_attn.{part}_proj": f"attn_{part}" for part in "qkv"},
    **{f"mlp.{part}_proj": f"ffn_{part}" for part in ("gate", "up", "down")},
}


@dataclass
class Scaling:
    """How a model that was extended to a longer context changes its rotary embeddings."""

    slowdowns: np.ndarray  # by pair of features, what its frequency is divided by
    gain: float = 1  # of queries and keys


def frequencies(base: float, width: int) -> np.ndarray:
    return np.power(base, -np.arange(0, width, 2) / width)


def scaling_of(rope: dict[str, Any], base: float, width: int) -> Scaling | None:
    """`rope` has the names of transformers."""
    kind, factor = rope.get("rope_type", rope.get("type", "default")), rope.get("factor", 1.0)
    if kind == "default":
        return None
    if kind == "linear":
        return Scaling(np.full(width // 2, factor))
    if kind not in ("llama3", "yarn") or set(rope) & {"mscale", "mscale_all_dim"}:
        raise ValueError(f"this scaling of rotary embeddings is not supported: {rope}")
    # Pairs that turn often within the original context keep their frequency. Slow ones are divided
    # by the factor, and those between get a blend.
    turns = frequencies(base, width) * rope["original_max_position_embeddings"] / (2 * np.pi)
    gain = 1.0
    if kind == "llama3":
        slowed = np.interp(turns, [rope["low_freq_factor"], rope["high_freq_factor"]], [1, 0])
    else:
        limits = np.array([rope.get("beta_fast", 32), rope.get("beta_slow", 1)])
        first, last = np.log(turns[0] / limits) / np.log(base) * width / 2
        if rope.get("truncate", True):
            first, last = np.floor(first), np.ceil(last)
        first, last = max(first, 0), min(last, width - 1)
        slowed = np.clip((np.arange(width // 2) - first) / max(last - first, 1e-3), 0, 1)
        gain = rope.get("attention_factor", 1 + 0.1 * np.log(max(factor, 1)))
    return Scaling(1 / (1 - slowed + slowed / factor), float(gain))


@dataclass
class Llama:
    weights: dict[str, tn.Tensor]
    layers: int
    heads: int
    shared_heads: int
    eps: float
    rope_base: float
    interleaved: bool  # GGUF reorders the features of queries and keys
    end_tokens: Sequence[int]
    scaling: Scaling | None = None

    @property
    def head_width(self) -> int:
        return self.weights["blk.0.attn_q.weight"].shape[0] // self.heads

    def linear(self, x: tn.Tensor, name: str) -> tn.Tensor:
        return tn.nn.linear(x, self.weights[f"{name}.weight"], self.weights.get(f"{name}.bias"))

    def norm(self, x: tn.Tensor, name: str) -> tn.Tensor:
        return tn.nn.rms_norm(x, self.weights[f"{name}.weight"], self.eps)

    def turned(self, x: tn.Tensor, position: tn.Tensor) -> tn.Tensor:
        """Rotary embeddings of [heads, tokens, features]."""
        if self.scaling is None:
            return tn.nn.rope(x, position, base=self.rope_base, interleaved=self.interleaved)
        speeds = frequencies(self.rope_base, self.head_width) / self.scaling.slowdowns
        places = tn.cumulative_sum(tn.ones_like(x[0, :, :1]), axis=0) - 1
        angles = (places + tn.astype(position, tn.float32)) * speeds.astype(np.float32)
        cos, sin = tn.cos(angles) * self.scaling.gain, tn.sin(angles) * self.scaling.gain
        half = self.head_width // 2
        a, b = (x[..., ::2], x[..., 1::2]) if self.interleaved else (x[..., :half], x[..., half:])
        # Queries and keys meet only each other, so the features need not return to their order.
        return tn.concat([a * cos - b * sin, a * sin + b * cos], axis=-1)

    def attend(
        self,
        x: tn.Tensor,
        block: str,
        position: tn.Tensor,
        length: tn.Tensor,
        cache: list[tn.Tensor],
    ) -> tn.Tensor:
        """Replaces the keys and the values in `cache` by ones that include those of `x`."""

        def by_head(name: str, heads: int) -> tn.Tensor:
            features = tn.reshape(self.linear(x, f"{block}.{name}"), (-1, heads, self.head_width))
            return tn.permute_dims(features, (1, 0, 2))

        query = self.turned(by_head("attn_q", self.heads), position)
        key = self.turned(by_head("attn_k", self.shared_heads), position)
        cache[0] = tn.write_slice(cache[0], key, position, axis=1)
        cache[1] = tn.write_slice(cache[1], by_head("attn_v", self.shared_heads), position, axis=1)
        mixed = tn.nn.scaled_dot_product_attention(
            query, cache[0], cache[1], is_causal=True, key_length=length
        )
        merged = tn.reshape(tn.permute_dims(mixed, (1, 0, 2)), (-1, self.heads * self.head_width))
        return self.linear(merged, f"{block}.attn_output")

    def step(
        self,
        tokens: tn.Tensor,
        position: tn.Tensor,
        temperature: tn.Tensor,
        seed: tn.Tensor,
        *caches: tn.Tensor,
    ) -> dict[str, tn.Tensor]:
        """The token that follows `tokens`, of which the first is at `position`."""
        x = tn.astype(tn.nn.embedding(tokens, self.weights["token_embd.weight"]), tn.float32)
        # Not tokens.shape[0], which would tie the plan to one length.
        length = position + tn.sum(tn.ones_like(tokens))
        outputs = {}
        for layer in range(self.layers):
            block, cache = f"blk.{layer}", list(caches[2 * layer : 2 * layer + 2])
            x = x + self.attend(self.norm(x, f"{block}.attn_norm"), block, position, length, cache)
            outputs[f"next_cache{2 * layer}"], outputs[f"next_cache{2 * layer + 1}"] = cache
            y = self.norm(x, f"{block}.ffn_norm")
            gated = tn.nn.silu(self.linear(y, f"{block}.ffn_gate")) * self.linear(
                y, f"{block}.ffn_up"
            )
            x = x + self.linear(gated, f"{block}.ffn_down")
        head = "output" if "output.weight" in self.weights else "token_embd"
        logits = self.linear(self.norm(x[-1], "output_norm"), head)
        return {"token": sample(logits, temperature, seed, length), **outputs}

    def compile(self, plan: Path, context: int, **options: Any) -> None:
        """One plan serves the prompt and every later token."""
        cache = (tn.float32, (self.shared_heads, context, self.head_width))
        caches = {f"cache{i}": cache for i in range(2 * self.layers)}
        inputs = {
            "tokens": (tn.int64, ("count",)),
            "position": (tn.int64, ()),
            "temperature": (tn.float32, ()),
            "seed": (tn.uint32, ()),
        }
        state = {name: f"next_{name}" for name in caches}
        dims = {"count": (1, min(CHUNK, context))}
        tn.compile(self.step, plan, inputs=inputs | caches, dims=dims, state=state, **options)


def sample(
    logits: tn.Tensor, temperature: tn.Tensor, seed: tn.Tensor, position: tn.Tensor
) -> tn.Tensor:
    """The largest logit after Gumbel noise is a draw from their softmax."""
    counters = position * logits.shape[0] + tn.arange(logits.shape[0])
    bits = tn.random.philox(tn.astype(counters, tn.uint64), seed)
    uniform = (tn.astype(bits >> 41, tn.float32) + 0.5) * 2.0**-23
    return tn.argmax(logits - temperature * tn.log(-tn.log(uniform)))


def gguf_scaling(about: dict[str, Any], model: Llama) -> Scaling | None:
    """As llama.cpp reads it: a factor without a type is linear, and all of them multiply."""
    prefix, width = "llama.rope.scaling.", model.head_width
    given = {key.removeprefix(prefix): value for key, value in about.items() if prefix in key}
    known = {"type", "factor", "original_context_length", "attn_factor", "finetuned"}
    unknown = set(given) - known - {"yarn_beta_fast", "yarn_beta_slow"}
    unknown |= {name for name in model.weights if name.startswith("rope_factors")}
    if about.get("llama.rope.dimension_count", width) != width:
        unknown.add("dimension_count")
    if unknown:
        raise ValueError(f"rotary embeddings with {', '.join(sorted(unknown))} are not supported")
    kind = given.get("type", "linear")
    rope = {
        "rope_type": "default" if kind == "none" else kind,
        "factor": given.get("factor", about.get("llama.rope.scale_linear")) or 1.0,
        "beta_fast": given.get("yarn_beta_fast", 32),
        "beta_slow": given.get("yarn_beta_slow", 1),
    }
    if kind == "yarn":
        context = given.get("original_context_length") or about["llama.context_length"]
        rope["original_max_position_embeddings"] = context
    scaling = scaling_of(rope, model.rope_base, width) or Scaling(np.ones(width // 2))
    scaling.gain *= given.get("attn_factor", 1)
    if "rope_freqs.weight" in model.weights:
        scaling.slowdowns = scaling.slowdowns * model.weights["rope_freqs.weight"].numpy()
    return None if scaling.gain == 1 and np.all(scaling.slowdowns == 1) else scaling


def read_gguf(path: Path, mmap: bool = False) -> Llama:
    about = tn.load_metadata(path)
    if about["general.architecture"] != "llama":
        raise ValueError(f"{path} is not a Llama")
    heads = about["llama.attention.head_count"]
    model = Llama(
        tn.load_weights(path, mmap=mmap),
        layers=about["llama.block_count"],
        heads=heads,
        shared_heads=about.get("llama.attention.head_count_kv", heads),
        eps=about["llama.attention.layer_norm_rms_epsilon"],
        rope_base=about.get("llama.rope.freq_base", 10000.0),
        interleaved=True,
        end_tokens=[about["tokenizer.ggml.eos_token_id"]],
    )
    model.scaling = gguf_scaling(about, model)
    return model


def read_folder(folder: Path, mmap: bool = False) -> Llama:
    config = json.loads((folder / "config.json").read_text())
    if config["model_type"] != "llama":
        raise ValueError(f"{folder} is not a Llama")
    given = config.get("rope_scaling") or config.get("rope_parameters") or {}
    rope = {key: value for key, value in given.items() if value is not None}
    rope.setdefault("original_max_position_embeddings", config.get("max_position_embeddings"))
    settings = config | (config.get("rope_parameters") or {}) | rope
    if settings.get("partial_rotary_factor", 1) != 1:
        raise ValueError("rotary embeddings with partial_rotary_factor are not supported")
    index = folder / "model.safetensors.index.json"
    weights = {}
    for file in [index] if index.exists() else sorted(folder.glob("*.safetensors")):
        for name, weight in tn.load_weights(file, mmap=mmap).items():
            for theirs, ours in NAMES.items():
                name = name.replace(theirs, ours)
            weights[name] = weight
    heads = config["num_attention_heads"]
    model = Llama(
        weights,
        layers=config["num_hidden_layers"],
        heads=heads,
        shared_heads=config.get("num_key_value_heads", heads),
        eps=config["rms_norm_eps"],
        rope_base=settings.get("rope_theta", 10000.0),
        interleaved=False,
        end_tokens=np.ravel(config["eos_token_id"]).tolist(),
    )
    model.scaling = scaling_of(rope, model.rope_base, model.head_width)
    return model


def read(path: Path, mmap: bool = False) -> Llama:
    return read_folder(path, mmap) if path.is_dir() else read_gguf(path, mmap)


def generate(
    model: tn.Model, prompt: Sequence[int], temperature: float = 0, seed: int = 0
) -> Iterator[int]:
    """Each call has a cache of its own. It goes on until that is full, which is an error."""
    if not prompt:
        raise ValueError("the prompt is empty")
    context = int(model.inputs[-1].shape[1])
    session, position, waiting = model.session(), 0, list(prompt)
    while position + len(waiting) <= context:
        tokens, waiting = np.array(waiting[:CHUNK]), waiting[CHUNK:]
        given = {"tokens": tokens, "position": position, "temperature": temperature, "seed": seed}
        token = int(session.run(given)["token"])
        position += len(tokens)
        if not waiting:
            yield token
            waiting = [token]
    raise ValueError(f"the cache is full: it holds {context} tokens; raise --context")


def main() -> None:
    from tokenizers import Tokenizer
    from tokenizers.decoders import DecodeStream

    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("model", type=Path, help="a .gguf file, or a folder with config.json and .safetensors")
    add("prompt")
    add("--tokenizer", type=Path, help="default: the tokenizer.json beside the weights")
    add("--tokens", type=int, default=128, help="the most to generate (default: 128)")
    add("--context", type=int, default=1024, help="tokens in the cache (default: 1024)")
    add("--temperature", type=float, default=0.0, help="the default, 0, takes the likeliest token")
    add("--seed", type=int, default=0)
    add("--device", default="auto")
    add("--precision", default="accurate", help="fast multiplies quantized weights in integers")
    options = parser.parse_args()

    # Only compiling reads the weights, and it makes a packed copy of them.
    llama = read(options.model, mmap=True)
    folder = options.model if options.model.is_dir() else options.model.parent
    tokenizer = Tokenizer.from_str((options.tokenizer or folder / "tokenizer.json").read_text())
    with tempfile.TemporaryDirectory() as scratch:
        plan = Path(scratch) / "llama.plan"
        llama.compile(plan, options.context, device=options.device, precision=options.precision)
        model = tn.load(plan, options.device)
    text = DecodeStream(skip_special_tokens=True)
    tokens = generate(
        model, tokenizer.encode(options.prompt).ids, options.temperature, options.seed
    )
    for _, token in zip(range(options.tokens), tokens, strict=False):
        if token in llama.end_tokens:
            break
        print(text.step(tokenizer, token) or "", end="", flush=True)
    print()


if __name__ == "__main__":
    try:
        main()
    except (tn.Error, OSError, ValueError) as error:
        sys.exit(f"error: {error}")
