"""What tells the families of models apart. Biases, further norms and experts follow from which
weights a file has."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

# From the parts of transformers' names to those of GGUF.
NAMES = {
    "embed_tokens": "token_embd",
    "norm": "output_norm",
    "lm_head": "output",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.o_proj": "attn_output",
    "mlp.gate": "ffn_gate_inp",
    **{f"self_attn.{part}_proj": f"attn_{part}" for part in "qkv"},
    **{f"self_attn.{part}_norm": f"attn_{part}_norm" for part in "qk"},
    **{f"mlp.{part}_proj": f"ffn_{part}" for part in ("gate", "up", "down")},
    **{f"mlp.experts.{part}_proj": f"ffn_{part}_exps" for part in ("gate", "up", "down")},
}


@dataclass(frozen=True)
class Architecture:
    model_types: tuple[str, ...]  # in config.json
    gguf_name: str | None = None
    # What config.json may leave out.
    defaults: Mapping[str, Any] = field(default_factory=dict)
    names: Mapping[str, str] = field(default_factory=dict)  # beside NAMES
    activation: str = "silu"
    norm_offset: float = 0  # what transformers adds to the weights of norms, and GGUF has added
    scales_embeddings: bool = False  # by the root of their width
    gguf_interleaves: bool = False  # the features of queries and keys
    # By the count of layers, the query_pre_attn_scalar that GGUF does not store.
    gguf_query_scalars: Mapping[int, int] = field(default_factory=dict)


QWEN = {"use_sliding_window": False, "sliding_window": 4096, "max_position_embeddings": 32768}

ARCHITECTURES = (
    Architecture(("llama",), "llama", gguf_interleaves=True),
    Architecture(("mistral",), defaults={"sliding_window": 4096}),  # GGUF calls it a llama
    Architecture(("qwen2",), "qwen2", QWEN | {"max_window_layers": 28}),
    Architecture(("qwen3",), "qwen3", QWEN | {"max_window_layers": 28, "head_dim": 128}),
    Architecture(("qwen3_moe",), "qwen3moe", QWEN | {"num_experts_per_tok": 8}),
    Architecture(
        ("gemma3_text", "gemma3"),
        "gemma3",
        {
            "head_dim": 256,
            "query_pre_attn_scalar": 256,
            "max_position_embeddings": 131072,
            "rope_theta": 1e6,
            "rope_local_base_freq": 1e4,
            "sliding_window": 4096,
            "sliding_window_pattern": 6,
        },
        names={
            "post_attention_layernorm": "post_attention_norm",
            "pre_feedforward_layernorm": "ffn_norm",
            "post_feedforward_layernorm": "post_ffw_norm",
        },
        activation="gelu_pytorch_tanh",
        norm_offset=1,
        scales_embeddings=True,
        gguf_query_scalars={62: 168},
    ),
)

BY_MODEL_TYPE = {name: each for each in ARCHITECTURES for name in each.model_types}
BY_GGUF_NAME = {each.gguf_name: each for each in ARCHITECTURES if each.gguf_name}


def choose(what: str, name: Any, choices: Mapping[str, Any]) -> Any:
    if not isinstance(name, str) or name not in choices:
        raise ValueError(f"{what} {name!r} is not supported; these are: {', '.join(choices)}")
    return choices[name]
