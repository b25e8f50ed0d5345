"""Reads a model from a GGUF file."""

import glob
import re
from pathlib import Path
from typing import Any

import numpy as np

import turnout as tn
from turnout.llm._architectures import BY_GGUF_NAME, Architecture, choose
from turnout.llm._network import ACTIVATIONS, Layer, Network
from turnout.llm._rotary import Rotary, rotary
from turnout.llm._source import Settings, Source, under
from turnout.llm._text import Text, read_json, tokenizer_of
from turnout.llm._vocabulary import CONTROL, describe_tokenizer

# A file often names only one of the tokens that end an answer.
ENDINGS = {"<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|im_end|>", "<|endoftext|>"}
ENDINGS |= {"<end_of_turn>", "<eos>"}

# Each of these changes the results, unless it has this value.
NEUTRAL = {
    "attention.causal": True,
    "attention.clamp_kqv": 0,
    "attention.max_alibi_bias": 0,
    "attn_logit_softcapping": 0,
    "expert_gating_func": 1,
    "expert_weights_scale": 1,
}


def _rotary(about: Settings, base: float, width: int, slowdowns: tn.Tensor | None) -> Rotary:
    """As llama.cpp reads it: a factor without a type is linear, and all of them multiply."""
    given = under(about, "rope.scaling.")
    kind = given.pop("type", "linear")
    gain = given.pop("attn_factor", 1)
    original = given.pop("original_context_length", None) or about["context_length"]
    given.pop("finetuned", None)
    rope = {key.removeprefix("yarn_"): value for key, value in given.items()} | {
        "rope_type": "default" if kind == "none" else kind,
        "rope_theta": base,
        "factor": given.get("factor", about.get("rope.scale_linear")) or 1.0,
        "original_max_position_embeddings": original,
    }
    if about.get("rope.dimension_count", width) != width:
        raise ValueError(
            "rotary embeddings with a dimension_count below a head's are not supported"
        )
    scaled = rotary(rope, width)
    divisors = 1 if slowdowns is None else np.asarray(tn.astype(slowdowns, tn.float32))
    return Rotary(scaled.frequencies / divisors, scaled.gain * gain)


def _network(about: Settings, weights: dict[str, tn.Tensor], kind: Architecture) -> Network:
    for key, neutral in NEUTRAL.items():
        if about.get(key, neutral) != neutral:
            raise ValueError(f"{key} = {about[key]} is not supported")
    count, features = about["block_count"], about["embedding_length"]
    width = about.get("attention.key_length") or features // about["attention.head_count"]
    if about.get("attention.value_length", width) != width:
        raise ValueError("a value_length other than the key_length is not supported")
    base = about.get("rope.freq_base", kind.defaults.get("rope_theta", 1e4))
    layers = [Layer(_rotary(about, base, width, weights.pop("rope_freqs.weight", None)))] * count
    window = about.get("attention.sliding_window")
    if window and "sliding_window_pattern" in kind.defaults:
        base = about.get("rope.freq_base_swa", kind.defaults["rope_local_base_freq"])
        local = Layer(rotary({"rope_theta": base}, width), window)
        slides = about.get("attention.sliding_window_pattern")
        if not isinstance(slides, list):
            period = slides or kind.defaults["sliding_window_pattern"]
            slides = [(i + 1) % period != 0 for i in range(count)]
        layers = [local if is_local else layers[0] for is_local in slides]
    elif window:
        layers = [Layer(layers[0].rotary, window)] * count
    return Network(
        weights,
        layers,
        head_width=width,
        eps=about["attention.layer_norm_rms_epsilon"],
        context=about["context_length"],
        activation=ACTIVATIONS[kind.activation],
        query_scale=about.get("attention.scale")
        or kind.gguf_query_scalars.get(count, width) ** -0.5,
        embedding_scale=features**0.5 if kind.scales_embeddings else 1,
        interleaved=kind.gguf_interleaves,
        experts_used=about.get("expert_used_count", 0),
        normalizes_experts=about.get("expert_weights_norm", True),
        logit_cap=about.get("final_logit_softcapping"),
    )


def read_gguf(path: Path, mmap: bool) -> Source:
    about = Settings(tn.load_metadata(path))
    name = about["general.architecture"]
    kind = choose("the architecture", name, BY_GGUF_NAME)
    network = _network(under(about, f"{name}."), tn.load_weights(path, mmap=mmap), kind)

    words = under(about, "tokenizer.ggml.")
    tokens = words.get("tokens", [])
    ends = {words[key] for key in ("eos_token_id", "eot_token_id", "eom_token_id") if key in words}
    kinds = enumerate(words.get("token_type", [])[: len(tokens)])
    ends |= {number for number, its in kinds if its == CONTROL and tokens[number] in ENDINGS}
    special = {
        f"{role}_token": tokens[number]
        for role in ("bos", "eos")
        if 0 <= (number := words.get(f"{role}_token_id", -1)) < len(tokens)
    }

    def tokenizer() -> Any:
        beside = path.with_name("tokenizer.json")
        if tokens:
            return tokenizer_of(describe_tokenizer(words), path)
        if not beside.exists():
            raise ValueError(f"{path} has no vocabulary; name a tokenizer.json")
        return tokenizer_of(read_json(beside), beside)

    advice = under(about, "general.sampling.")
    names = {"temp": "temperature", "top_k": "top_k", "top_p": "top_p"}
    parts = re.sub(r"-\d{5}-of-", "-*-of-", glob.escape(path.name))
    return Source(
        network,
        Text(tokenizer, about.get("tokenizer.chat_template"), special),
        ends,
        {ours: max(advice[theirs], 0) for theirs, ours in names.items() if theirs in advice},
        sorted(path.parent.glob(parts)),
    )
