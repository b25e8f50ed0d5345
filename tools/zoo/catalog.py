"""The models: where each comes from, and two sets of inputs for it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

Arrays = dict[str, np.ndarray[Any, Any]]
Generator = np.random.Generator


@dataclass(frozen=True)
class Exported:
    builder: str  # a function of modules.py
    dynamo: bool
    axes: dict[str, dict[int, str]]  # by input, the sizes that may vary


@dataclass(frozen=True)
class Published:
    repository: str
    file: str


@dataclass(frozen=True)
class Packaged:
    distribution: str
    file: str


@dataclass(frozen=True)
class Model:
    source: Exported | Published | Packaged
    make_inputs: Callable[..., Arrays]
    shapes: tuple[tuple[int, ...], ...]
    # The largest difference from ONNX Runtime, as a share of an output's largest magnitude.
    tolerance: float = field(default=1e-4)

    def inputs(self) -> list[Arrays]:
        return [self.make_inputs(np.random.default_rng(0), *shape) for shape in self.shapes]


def _normal(generator: Generator, *shape: int) -> np.ndarray[Any, Any]:
    return generator.standard_normal(shape, np.float32)


def _text(generator: Generator, batch: int, length: int) -> Arrays:
    mask = np.ones((batch, length), np.int64)
    mask[1:, length * 3 // 4 :] = 0
    return {"input_ids": generator.integers(1000, 20000, (batch, length)), "attention_mask": mask}


def _typed_text(generator: Generator, batch: int, length: int) -> Arrays:
    return _text(generator, batch, length) | {"token_type_ids": np.zeros((batch, length), np.int64)}


def _text_with_cache(generator: Generator, batch: int, length: int, past: int) -> Arrays:
    cache = {f"past_{i}": _normal(generator, batch, 12, past, 64) for i in range(24)}
    mask = np.ones((batch, past + length), np.int64)
    return _text(generator, batch, length) | {"attention_mask": mask} | cache


def _translation(generator: Generator, batch: int, length: int, target: int) -> Arrays:
    return _text(generator, batch, length) | {
        "target_ids": generator.integers(1000, 20000, (batch, target))
    }


def _transcript(generator: Generator, batch: int, length: int) -> Arrays:
    return {
        "input_ids": generator.integers(1000, 20000, (batch, length)),
        "encoded": _normal(generator, batch, 1500, 384),
    }


def _signal(generator: Generator, *shape: int) -> Arrays:
    return {"x": _normal(generator, *shape)}


def _voice_activity(generator: Generator, batch: int, samples: int, rate: int) -> Arrays:
    return {
        "input": _normal(generator, batch, samples) / 10,
        "state": _normal(generator, 2, batch, 128) / 10,
        "sr": np.array(rate),
    }


def _phonemes(generator: Generator, length: int) -> Arrays:
    return {
        "input": generator.integers(3, 120, (1, length)),
        "input_lengths": np.array([length]),
        "scales": np.array([0, 1, 0], np.float32),  # noise, length, noise of the durations
    }


_BATCH = {0: "batch"}
_TOKENS = {0: "batch", 1: "sequence"}
_TEXT = {"input_ids": _TOKENS, "attention_mask": _TOKENS}
_CACHE = {f"past_{i}": {0: "batch", 2: "past"} for i in range(24)}
_LENGTHS = ((1, 128), (4, 37))

MODELS = {
    "bert": Model(Exported("bert", True, _TEXT), _text, _LENGTHS),
    "distilbert": Model(Exported("distilbert", False, _TEXT), _text, _LENGTHS),
    "gpt2": Model(
        Exported("gpt2", False, _TEXT | {"attention_mask": {0: "batch", 1: "total"}} | _CACHE),
        _text_with_cache,
        ((1, 1, 127), (2, 24, 9)),
    ),
    "t5-small": Model(
        Exported("t5", False, _TEXT | {"target_ids": {0: "batch", 1: "target"}}),
        _translation,
        ((1, 64, 32), (3, 21, 7)),
    ),
    "whisper-encoder": Model(
        Exported("whisper_encoder", True, {"x": _BATCH}), _signal, ((1, 80, 3000), (2, 80, 3000))
    ),
    "whisper-decoder": Model(
        Exported("whisper_decoder", True, {"input_ids": _TOKENS, "encoded": _BATCH}),
        _transcript,
        ((1, 4), (2, 19)),
    ),
    "wav2vec2": Model(
        Exported("wav2vec2", False, {"x": {0: "batch", 1: "samples"}}),
        _signal,
        ((1, 32000), (2, 9001)),
    ),
    "vit": Model(
        Exported("vit", True, {"x": _BATCH}), _signal, ((1, 3, 224, 224), (2, 3, 224, 224))
    ),
    "detr": Model(
        Exported("detr", False, {"x": {0: "batch", 2: "height", 3: "width"}}),
        _signal,
        ((1, 3, 480, 640), (2, 3, 250, 333)),
    ),
    # It rounds activations to 8 bits, so a last bit elsewhere moves one by a whole step.
    "minilm-int8": Model(
        Published("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
        _typed_text,
        _LENGTHS,
        5e-2,
    ),
    "silero-vad": Model(
        Packaged("silero-vad", "silero_vad/data/silero_vad.onnx"),
        _voice_activity,
        ((1, 576, 16000), (3, 288, 8000)),
    ),
    "piper": Model(
        Published("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
        _phonemes,
        ((61,), (23,)),
    ),
}
