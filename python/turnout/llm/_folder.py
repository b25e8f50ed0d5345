"""Reads a model from a folder in the layout of Hugging Face, which it downloads if need be."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

import turnout as tn
from turnout.llm._architectures import BY_MODEL_TYPE, NAMES, Architecture, choose
from turnout.llm._network import ACTIVATIONS, Layer, Network
from turnout.llm._rotary import rotary
from turnout.llm._source import Settings, Source
from turnout.llm._text import Text, optional, read_json, tokenizer_of

DEFAULTS = {"rms_norm_eps": 1e-6, "rope_theta": 1e4, "max_position_embeddings": 2048}
REFUSED = ("quantization_config", "attn_logit_softcapping", "use_bidirectional_attention")
# Tables that older files stored, and the parts of a model that see images.
IGNORED = re.compile(r"(.*\.)?(rotary_emb\.inv_freq|vision_tower\..*|multi_modal_projector\..*)")
WEIGHT = re.compile(r"(?:(?:model|language_model)\.)*(?:layers\.(\d+)\.)?(.*)\.(weight|bias)")
EXPERT = re.compile(r"(?<=experts\.)(\d+)\.")


def download(name: str) -> Path:
    """`owner/model`, or `owner/model/file.gguf`."""
    hub = optional("huggingface_hub")
    owner, model, *inside = name.split("/")
    patterns = ["*.json", "*.jinja", "model*.safetensors"]
    if inside:
        patterns = [re.sub(r"-\d{5}-of-", "-*-of-", "/".join(inside))]
    try:
        folder = hub.snapshot_download(f"{owner}/{model}", allow_patterns=patterns)
    except Exception as error:  # its errors, and those of its HTTP client, share no other base
        raise FileNotFoundError(
            f"{name} is no file or folder, nor could it be downloaded: {error}"
        ) from error
    return Path(folder, *inside)


def _given(settings: Mapping[str, Any] | None) -> dict[str, Any]:
    return {key: value for key, value in (settings or {}).items() if value is not None}


def _layers(config: Settings, width: int) -> list[Layer]:
    count, window = config["num_hidden_layers"], config.get("sliding_window")
    if not config.get("use_sliding_window", True):
        window = None
    period, first = config.get("sliding_window_pattern"), config.get("max_window_layers", 0)
    slides = [(i + 1) % period != 0 if period else i >= first for i in range(count)]

    def layer(kind: str, is_local: bool) -> Layer:
        rope = _given(config.get("rope_scaling") or config.get("rope_parameters"))
        base = config["rope_theta"]
        if is_local and "rope_local_base_freq" in config:
            base, rope = config["rope_local_base_freq"], rope.get(kind, {})
        common = {
            "rope_theta": base,
            "partial_rotary_factor": config.get("partial_rotary_factor") or 1,
            "original_max_position_embeddings": config["max_position_embeddings"],
        }
        angles = rotary(Settings(common | _given(rope.get(kind, rope))), width)
        return Layer(angles, window if is_local else None)

    kinds = {"full_attention": False, "sliding_attention": True}
    layers = {kind: layer(kind, is_local) for kind, is_local in kinds.items()}
    names = config.get("layer_types") or [list(kinds)[bool(window and each)] for each in slides]
    return [choose("the layer type", name, layers) for name in names]


def _weights(files: list[Path], kind: Architecture, mmap: bool) -> dict[str, tn.Tensor]:
    names, weights = {**NAMES, **kind.names}, {}
    experts: dict[str, dict[int, tn.Tensor]] = {}
    for file in files:
        for name, weight in tn.load_weights(file, mmap=mmap).items():
            if IGNORED.fullmatch(name):
                continue
            parts = WEIGHT.fullmatch(EXPERT.sub("", name))
            if not parts or parts[2] not in names:
                raise ValueError(f"the weight {name} belongs to nothing that is supported")
            ours = (f"blk.{parts[1]}." if parts[1] else "") + f"{names[parts[2]]}.{parts[3]}"
            if ours.endswith("norm.weight") and kind.norm_offset:
                weight = tn.astype(weight, tn.float32) + kind.norm_offset
            if expert := EXPERT.search(name):
                experts.setdefault(ours, {})[int(expert[1])] = weight
            else:
                weights[ours] = weight
    for name, each in experts.items():
        if missing := set(range(max(each) + 1)) - set(each):
            raise ValueError(f"expert {min(missing)} of the weight {name} is missing")
        weights[name] = tn.stack([each[number] for number in sorted(each)])
    return weights


def _text(folder: Path) -> Text:
    config = read_json(folder / "special_tokens_map.json", needed=False)
    config |= _given(read_json(folder / "tokenizer_config.json", needed=False))
    template = (read_json(folder / "chat_template.json", needed=False) | config).get(
        "chat_template"
    )
    if isinstance(template, list):
        template = {each["name"]: each["template"] for each in template}.get("default")
    if (own := folder / "chat_template.jinja").exists():
        template = own.read_text("utf-8")
    special = {
        key: value["content"] if isinstance(value, dict) else value
        for key, value in config.items()
        if key.endswith("_token") and isinstance(value, dict | str)
    }
    path = folder / "tokenizer.json"
    return Text(lambda: tokenizer_of(read_json(path), path), template, special)


def read_folder(folder: Path, mmap: bool) -> Source:
    outer = read_json(folder / "config.json")
    kind = choose("the model type", outer.get("model_type"), BY_MODEL_TYPE)
    config = Settings({**DEFAULTS, **kind.defaults, **outer, **outer.get("text_config", {})})
    if refused := [key for key in REFUSED if config.get(key)]:
        raise ValueError(f"{refused[0]} is not supported")
    if "sliding_window" not in kind.defaults:
        config.pop("sliding_window", None)
    shards, index = sorted(folder.glob("*.safetensors")), folder / "model.safetensors.index.json"
    files = [path for path in (index, folder / "model.safetensors") if path.exists()][:1] or shards
    if not files:
        raise FileNotFoundError(f"{folder} has no .safetensors file")
    weights = _weights(files, kind, mmap)
    if "output.weight" not in weights and config.get("tie_word_embeddings") is False:
        raise ValueError("the weight lm_head.weight is missing")
    features = config["hidden_size"]
    width = config.get("head_dim") or features // config["num_attention_heads"]
    activation = config.get("hidden_activation") or config.get("hidden_act", kind.activation)
    network = Network(
        weights,
        _layers(config, width),
        head_width=width,
        eps=config["rms_norm_eps"],
        context=config["max_position_embeddings"],
        activation=choose("the activation", activation, ACTIVATIONS),
        query_scale=config.get("query_pre_attn_scalar", width) ** -0.5,
        embedding_scale=features**0.5 if kind.scales_embeddings else 1,
        experts_used=config.get("num_experts_per_tok", 0),
        normalizes_experts=config.get("norm_topk_prob", False),
        logit_cap=config.get("final_logit_softcapping"),
    )
    if (rope := _given(config.get("rope_scaling") or config.get("rope_parameters"))).get(
        "rope_type", rope.get("type")
    ) == "yarn":  # it is often turned on by hand, and the length left as it was
        original = rope.get("original_max_position_embeddings", network.context)
        network.context = max(network.context, int(original * rope.get("factor", 1)))
    advice = _given(read_json(folder / "generation_config.json", needed=False))
    ends = [_given(each).get("eos_token_id", []) for each in (outer, config, advice)]
    sampling = {"temperature": 1.0, "top_k": 50, "top_p": 1.0}  # as in transformers
    return Source(
        network,
        _text(folder),
        {int(token) for each in ends for token in np.ravel(each)},
        {key: advice.get(key, sampling[key]) for key in sampling if advice.get("do_sample")},
        [folder / "config.json", *shards],
    )
