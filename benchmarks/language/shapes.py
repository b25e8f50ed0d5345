"""GGUF files of published shapes with random weights, through turnout.llm and through llama.cpp."""

import functools
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import gguf
import numpy as np

from turnout import llm

from ..harness import Contest, Elsewhere, Entry
from ..peers import llama_cpp
from ..settings import Settings
from .published import LOADS, feeding, load


@dataclass(frozen=True)
class Shape:
    layers: int
    width: int
    hidden: int
    heads: int = 32
    shared_heads: int = 8
    vocabulary: int = 128256


SHAPES = {"1b": Shape(16, 2048, 8192), "8b": Shape(32, 4096, 14336)}
# By kind of file: the type of most matrices, and of those that get more bits.
KINDS = {"Q4_K_M": ("Q4_K", "Q6_K"), "Q8_0": ("Q8_0", "Q8_0"), "BF16": ("BF16", "BF16")}
# Where a block has its f16 scales, and values for them that leave the weights small and centred.
SCALES = {"Q4_K": (0, [1e-4, 7.5e-4]), "Q6_K": (208, [2e-5]), "Q8_0": (0, [3e-4])}


def random_rows(kind: str, rows: int, columns: int) -> np.ndarray:
    random = np.random.default_rng(rows)
    if kind == "BF16":
        values = random.standard_normal((rows, columns), np.float32) * np.float32(0.02)
        return (values.view(np.uint32) >> 16).astype(np.uint16).view(np.uint8)
    elements, size = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[kind]]
    blocks = random.integers(256, size=(rows, columns // elements, size), dtype=np.uint8)
    start, scales = SCALES[kind]
    blocks[:, :, start : start + 2 * len(scales)] = np.array(scales, np.float16).view(np.uint8)
    return blocks.reshape(rows, -1)


def write(path: Path, shape: Shape, kind: str) -> Path:
    writer, width = gguf.GGUFWriter(path, "llama"), shape.width
    writer.add_block_count(shape.layers)
    writer.add_context_length(8192)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(shape.hidden)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.shared_heads)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("llama")
    writer.add_token_list([f"<0x{i:02X}>" if i < 256 else f"▁{i}" for i in range(shape.vocabulary)])
    writer.add_token_scores([0.0] * shape.vocabulary)
    writer.add_token_types([6] * 256 + [1] * (shape.vocabulary - 256))
    spare = 7 * shape.layers + 2
    pool, count = functools.cache(random_rows), iter(range(spare))

    def add(name: str, rows: int, columns: int, is_finer: bool = False) -> None:
        # Each starts at another row of its pool, so that no two are equal and stored once.
        own, first = KINDS[kind][is_finer], next(count)
        data = pool(own, rows + spare, columns)[first : first + rows]
        writer.add_tensor(f"{name}.weight", data, raw_dtype=gguf.GGMLQuantizationType[own])

    add("token_embd", shape.vocabulary, width)
    add("output", shape.vocabulary, width, True)
    writer.add_tensor("output_norm.weight", np.ones(width, np.float32))
    narrow = width // shape.heads * shape.shared_heads
    for i in range(shape.layers):
        for name in ("attn_norm", "ffn_norm"):
            writer.add_tensor(f"blk.{i}.{name}.weight", np.ones(width, np.float32))
        for name, rows in [("q", width), ("k", narrow), ("v", narrow), ("output", width)]:
            add(f"blk.{i}.attn_{name}", rows, width, name == "v" and i % 2 == 0)
        add(f"blk.{i}.ffn_gate", shape.hidden, width)
        add(f"blk.{i}.ffn_up", shape.hidden, width)
        add(f"blk.{i}.ffn_down", width, shape.hidden, i % 2 == 0)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def error_of_one_layer(shape: Shape, kind: str, device: str) -> float:
    """Against exact arithmetic on the CPU, at each count of rows that is timed."""
    with tempfile.TemporaryDirectory() as folder:
        path = write(Path(folder, "layer.gguf"), replace(shape, layers=1, vocabulary=1024), kind)
        model, exact = (
            load(path, device),
            load(path, "cpu", precision="accurate").logits(range(512)),
        )
    errors = [model.logits(range(rows)) - exact[:rows] for rows in (1, 32, 512)]
    return max(float(np.linalg.norm(each) / np.linalg.norm(exact[: len(each)])) for each in errors)


@functools.lru_cache(1)
def prepared(
    name: str, kind: str, device: str, settings: Settings
) -> tuple[llm.LanguageModel, Path, float]:
    settings.work_directory.mkdir(parents=True, exist_ok=True)
    path = write(settings.work_directory / "shape.gguf", SHAPES[name], kind)
    return load(path, device), path, error_of_one_layer(SHAPES[name], kind, device)


def contest(name: str, kind: str, work: str, device: str, settings: Settings) -> Contest:
    model, path, error = prepared(name, kind, device, settings)
    sequences, prompt, new = LOADS[work]
    peer = Elsewhere(lambda: None, lambda _: llama_cpp.milliseconds(path, *LOADS[work]))
    return Contest(
        feeding(model, *LOADS[work]),
        {"llama.cpp": peer},
        0.03,
        error=lambda: error,
        figures=lambda ms: {"tokens/s": 1e3 * sequences * (prompt + new) / ms},
    )


def against_llama_cpp(device: str, settings: Settings, name: str) -> Iterator[Entry]:
    """llama.cpp computes where its build does, so the one on the PATH must be for this device."""
    for kind in KINDS:
        for work in LOADS:
            make = functools.partial(contest, name, kind, work, device, settings)
            yield Entry(f"{name} {kind} {work}", make)
