"""Small random language models in the layout of transformers, and their logits in NumPy."""

import json

import numpy as np

import turnout as tn
from turnout.llm._text import tokenizer_of

WIDTH, HIDDEN, HEAD, VOCABULARY = 64, 96, 32, 300
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
COMMON = {
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": HEAD,
    "hidden_size": WIDTH,
    "intermediate_size": HIDDEN,
    "vocab_size": VOCABULARY,
    "max_position_embeddings": 1024,
    "rms_norm_eps": 1e-5,
    "rope_theta": 100.0,
    "eos_token_id": 1,
    "tie_word_embeddings": False,
}
CONFIGS = {
    "llama": {"model_type": "llama"},
    "mistral": {"model_type": "mistral", "sliding_window": 5},
    "qwen2": {"model_type": "qwen2", "tie_word_embeddings": True, "sliding_window": 5},
    "qwen3": {"model_type": "qwen3"},
    "qwen3_moe": {
        "model_type": "qwen3_moe",
        "num_experts": 5,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": HIDDEN,
        "norm_topk_prob": True,
    },
    "gemma3": {
        "model_type": "gemma3_text",
        "num_hidden_layers": 6,
        "sliding_window": 5,
        "query_pre_attn_scalar": HEAD,
        "tie_word_embeddings": True,
    },
}
TEXT = "The 1832 railway switch isn't a turnout's naïve frog: 転轍機 🚂\n\n  guides   trains.\n"


def byte_pairs():
    """The contents of a tokenizer.json."""
    shown = [*range(33, 127), *range(161, 173), *range(174, 256), *range(256, 324)]
    words = [
        "Ġrailway",
        "Ġswitch",
        "Ġturnout",
        "Ġtrains",
        "The",
        "'t",
        "18",
        "ĠĠĠ",
        "ĊĊ",
        "Ġguides",
    ]
    pieces = list(dict.fromkeys(word[:end] for word in words for end in range(2, len(word) + 1)))
    special = ["<|im_start|>", "<|im_end|>"]
    tokens = [*special, *map(chr, shown), *pieces]
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    as_bytes = {
        "type": "ByteLevel",
        "add_prefix_space": False,
        "trim_offsets": True,
        "use_regex": True,
    }
    digits = {"type": "Digits", "individual_digits": True}
    return {
        "version": "1.0",
        "added_tokens": [
            {"id": i, "content": each, "special": True} | flags for i, each in enumerate(special)
        ],
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [digits, as_bytes]},
        "decoder": as_bytes,
        "model": {
            "type": "BPE",
            "vocab": {token: number for number, token in enumerate(tokens)},
            "merges": [[piece[:-1], piece[-1]] for piece in pieces],
        },
    }


def tokenizer():
    return tokenizer_of(byte_pairs(), "the tests")


def shapes_of(config):
    kind = config["model_type"]
    mlp = {"gate_proj": (HIDDEN, WIDTH), "up_proj": (HIDDEN, WIDTH), "down_proj": (WIDTH, HIDDEN)}
    heads = {"q": 4 * HEAD, "k": 2 * HEAD, "v": 2 * HEAD}
    own = {f"self_attn.{part}_proj.weight": (rows, WIDTH) for part, rows in heads.items()}
    own["self_attn.o_proj.weight"] = WIDTH, 4 * HEAD
    norms = ["input", "post_attention"]
    norms += ["pre_feedforward", "post_feedforward"] if kind == "gemma3_text" else []
    own |= {f"{name}_layernorm.weight": (WIDTH,) for name in norms}
    if kind == "qwen2":
        own |= {f"self_attn.{part}_proj.bias": (rows,) for part, rows in heads.items()}
    if kind in ("qwen3", "qwen3_moe", "gemma3_text"):
        own |= {f"self_attn.{part}_norm.weight": (HEAD,) for part in "qk"}
    experts = [f"experts.{i}." for i in range(config.get("num_experts", 0))]
    own |= {f"mlp.{each}{name}.weight": mlp[name] for each in experts or [""] for name in mlp}
    if experts:
        own["mlp.gate.weight"] = len(experts), WIDTH
    shapes = {"model.embed_tokens.weight": (VOCABULARY, WIDTH), "model.norm.weight": (WIDTH,)}
    if not config["tie_word_embeddings"]:
        shapes["lm_head.weight"] = VOCABULARY, WIDTH
    layers = range(config["num_hidden_layers"])
    return shapes | {f"model.layers.{i}.{name}": own[name] for i in layers for name in own}


def write(folder, name="llama", **changes):
    folder.mkdir(exist_ok=True)
    config, random = COMMON | CONFIGS[name] | changes, np.random.default_rng(0)
    weights = {
        key: random.normal(len(shape) == 1, 0.2, shape).astype(np.float32)
        for key, shape in shapes_of(config).items()
    }
    tn.save_weights(folder / "model.safetensors", weights)
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tokenizer.json").write_text(json.dumps(byte_pairs()))
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": TEMPLATE}))
    return folder


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def logits_of(folder, tokens, slowdowns=1, gain=1):
    """In f64, with no cache. Each frequency of rotation is divided by its one of `slowdowns`."""
    config = json.loads((folder / "config.json").read_text())
    stored = tn.load_weights(folder / "model.safetensors")
    w = {name.removeprefix("model."): each.numpy().astype(float) for name, each in stored.items()}
    is_gemma, count = config["model_type"] == "gemma3_text", len(tokens)
    behind = np.arange(count)[:, None] - np.arange(count)

    def norm(x, name):
        if f"{name}.weight" not in w:
            return x
        return (
            x / np.sqrt(np.mean(x * x, -1, keepdims=True) + 1e-5) * (w[f"{name}.weight"] + is_gemma)
        )

    def linear(x, name):
        return x @ w[f"{name}.weight"].T + w.get(f"{name}.bias", 0)

    def mlp(x, name):
        gate = linear(x, f"{name}.gate_proj")
        steep = 2 * np.sqrt(2 / np.pi) * (gate + 0.044715 * gate**3) if is_gemma else gate
        active = gate * (1 + np.tanh(steep / 2)) / 2
        return linear(active * linear(x, f"{name}.up_proj"), f"{name}.down_proj")

    def attend(x, name, is_local):
        speeds = (1e4 if is_gemma and is_local else 100.0) ** (-np.arange(0, HEAD, 2) / HEAD)
        turns = gain * np.exp(1j * np.arange(count)[:, None] * speeds / slowdowns)
        q, k, v = (
            norm(
                linear(x, f"{name}.{p}_proj").reshape(count, -1, HEAD), f"{name}.{p}_norm"
            ).swapaxes(0, 1)
            for p in "qkv"
        )
        q, k = ((y[..., : HEAD // 2] + 1j * y[..., HEAD // 2 :]) * turns for y in (q, k))
        scores = (q @ k.conj().repeat(2, 0).swapaxes(1, 2)).real / np.sqrt(HEAD)
        is_seen = (behind >= 0) & (behind < (config["sliding_window"] if is_local else count))
        mixed = softmax(np.where(is_seen, scores, -np.inf)) @ v.repeat(2, 0)
        return linear(mixed.swapaxes(0, 1).reshape(count, -1), f"{name}.o_proj")

    x = w["embed_tokens.weight"][tokens] * (np.sqrt(WIDTH) if is_gemma else 1)
    for i in range(config["num_hidden_layers"]):
        at, is_local = f"layers.{i}.", config["model_type"] == "mistral" or (is_gemma and i < 5)
        y = attend(norm(x, at + "input_layernorm"), at + "self_attn", is_local)
        x = x + (norm(y, at + "post_attention_layernorm") if is_gemma else y)
        y = norm(x, at + ("pre_feedforward" if is_gemma else "post_attention") + "_layernorm")
        if "num_experts" in config:
            votes = linear(y, at + "mlp.gate")
            shares = softmax(np.where(votes >= np.sort(votes)[:, -2:-1], votes, -np.inf))
            y = sum(shares[:, [e]] * mlp(y, f"{at}mlp.experts.{e}") for e in range(votes.shape[1]))
        else:
            y = mlp(y, at + "mlp")
        x = x + norm(y, at + "post_feedforward_layernorm")
    return norm(x, "norm") @ w.get("lm_head.weight", w["embed_tokens.weight"]).T


def greedy(folder, prompt, count):
    tokens = list(prompt)
    for _ in range(count):
        tokens.append(int(np.argmax(logits_of(folder, tokens)[-1])))
    return tokens[len(prompt) :]
