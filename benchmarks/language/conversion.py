"""Writes a model of transformers as GGUF, so that llama.cpp can quantize and run it."""

import json
from pathlib import Path
from typing import Any

import gguf
import numpy as np

import turnout as tn
from turnout.llm._architectures import BY_GGUF_NAME, BY_MODEL_TYPE
from turnout.llm._folder import read_folder


def add_vocabulary(writer: Any, folder: Path, size: int, splitter: str) -> None:
    """For byte pairs."""
    described = json.loads((folder / "tokenizer.json").read_text("utf-8"))
    tokens, kinds = [f"[PAD{i}]" for i in range(size)], [gguf.TokenType.UNUSED] * size
    for token, number in described["model"]["vocab"].items():
        tokens[number], kinds[number] = token, gguf.TokenType.NORMAL
    for added in described["added_tokens"]:
        tokens[added["id"]] = added["content"]
        kinds[added["id"]] = gguf.TokenType["CONTROL" if added["special"] else "USER_DEFINED"]
    merges = described["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(splitter)
    writer.add_token_list(tokens)
    writer.add_token_types(kinds)
    writer.add_token_merges([each if isinstance(each, str) else " ".join(each) for each in merges])


def write_gguf(folder: Path, path: Path, splitter: str = "smollm") -> None:
    """It is for models whose rotary embeddings are not scaled."""
    source, config = (
        read_folder(folder, mmap=True),
        json.loads((folder / "config.json").read_text()),
    )
    network, width = source.network, source.network.head_width
    name = BY_MODEL_TYPE[config["model_type"]].gguf_name or "llama"
    writer = gguf.GGUFWriter(path, name)
    writer.add_block_count(len(network.layers))
    writer.add_context_length(network.context)
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(network.weight("blk.0.attn_k.weight").shape[0] // width)
    writer.add_key_length(width)
    writer.add_value_length(width)
    writer.add_rope_freq_base(float((config.get("rope_parameters") or config)["rope_theta"]))
    writer.add_layer_norm_rms_eps(network.eps)
    if window := network.layers[0].window:
        writer.add_sliding_window(window)
    if network.experts_used:
        experts, hidden, _ = network.weight("blk.0.ffn_up_exps.weight").shape
        writer.add_expert_count(experts)
        writer.add_expert_used_count(network.experts_used)
        writer.add_expert_feed_forward_length(hidden)
    add_vocabulary(writer, folder, network.vocabulary_size, splitter)
    writer.add_eos_token_id(min(source.end_tokens))
    if source.text.template:
        writer.add_chat_template(source.text.template)
    for key, weight in network.weights.items():
        values = tn.astype(weight, tn.float32).numpy()
        if BY_GGUF_NAME[name].gguf_interleaves and key.split(".")[-2] in ("attn_q", "attn_k"):
            halves = values.reshape(-1, 2, width // 2, *values.shape[1:])
            values = np.swapaxes(halves, 1, 2).reshape(values.shape)
        writer.add_tensor(key, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
