"""Writes a Llama of transformers as GGUF, so that llama.cpp can quantize and run it."""

import json
from pathlib import Path

import gguf
import numpy as np

import turnout as tn
from examples import llama


def write_gguf(folder: Path, path: Path) -> None:
    model = llama.read_folder(folder)
    config = json.loads((folder / "config.json").read_text())
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(model.layers)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(model.heads)
    writer.add_head_count_kv(model.shared_heads)
    writer.add_rope_freq_base(float(model.rope_base))
    writer.add_layer_norm_rms_eps(model.eps)
    writer.add_eos_token_id(model.end_tokens[0])
    # The benchmarks pass token numbers, so llama.cpp needs no more than their count.
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config["vocab_size"])
    if model.scaling is not None:
        writer.add_rope_scaling_attn_factors(model.scaling.gain)
        writer.add_tensor("rope_freqs.weight", model.scaling.slowdowns.astype(np.float32))
    for name, weight in model.weights.items():
        values = tn.astype(weight, tn.float32).numpy()
        if name.endswith(("attn_q.weight", "attn_k.weight")):
            halves = values.reshape(-1, 2, model.head_width // 2, values.shape[1])
            values = np.swapaxes(halves, 1, 2).reshape(values.shape)
        writer.add_tensor(name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
