"""The named models: where each comes from, and its inputs."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

Arrays = dict[str, np.ndarray[Any, Any]]
Generator = np.random.Generator

VOCABULARY = 8000  # every model with random weights has at least so many tokens


@dataclass(frozen=True)
class Exported:
    """A PyTorch module. `builder` names a file of this folder and a function in it."""

    builder: str
    arguments: dict[str, Any] = field(default_factory=dict)
    axes: dict[str, dict[int, str]] = field(default_factory=dict)  # the sizes that may vary
    dynamo: bool = False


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
    """Several shapes share one file with symbolic sizes."""

    name: str
    source: Exported | Published | Packaged
    make_inputs: Callable[..., Arrays]
    shapes: tuple[tuple[int, ...], ...]
    # The largest difference from ONNX Runtime in f32, as a share of an output's largest magnitude.
    tolerance: float = 1e-4

    def inputs(self, seed: int = 0) -> list[Arrays]:
        return [self.make_inputs(np.random.default_rng(seed), *shape) for shape in self.shapes]


def _normal(generator: Generator, *shape: int) -> np.ndarray[Any, Any]:
    return generator.standard_normal(shape, np.float32)


def tokens(generator: Generator, batch: int, length: int) -> Arrays:
    return {"input_ids": generator.integers(0, VOCABULARY, (batch, length))}


def _text(generator: Generator, batch: int, length: int) -> Arrays:
    # Every row ends in padding, so that a run which ignores the mask is wrong.
    kept = generator.integers((length + 1) // 2, max(length, 2), (batch, 1))
    mask = (np.arange(length) < kept).astype(np.int64)
    return {"input_ids": generator.integers(1000, 20000, (batch, length)), "attention_mask": mask}


def _typed_text(generator: Generator, batch: int, length: int) -> Arrays:
    return _text(generator, batch, length) | {
        "token_type_ids": generator.integers(0, 2, (batch, length))
    }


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


def signal(generator: Generator, *shape: int) -> Arrays:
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
_SENTENCES = ((1, 7), (1, 128), (8, 64))
_IMAGE = (3, 224, 224)
_MINILM = {"kind": "bert", "hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536}
_BERT = Exported("networks.transformer", {"kind": "bert"})
_RESNET = Exported("networks.torchvision_model", {"name": "resnet50"})
_MOBILENET = Exported("networks.torchvision_model", {"name": "mobilenet_v2"})
_MINILM_FILES = "Xenova/all-MiniLM-L6-v2"


def _pretrained(name: str, axes: dict[str, dict[int, str]], dynamo: bool = False) -> Exported:
    return Exported(f"pretrained.{name}", {}, axes, dynamo)


_TUNED = [
    Model("minilm-b1", Exported("networks.transformer", _MINILM), tokens, ((1, 128),)),
    Model("bert-b1", _BERT, tokens, ((1, 128),)),
    Model("bert-b32", _BERT, tokens, ((32, 128),)),
    Model("resnet50-b1", _RESNET, signal, ((1, *_IMAGE),)),
    Model("resnet50-b64", _RESNET, signal, ((64, *_IMAGE),)),
    Model("vit-b32", Exported("networks.transformer", {"kind": "vit"}), signal, ((32, *_IMAGE),)),
    Model("mobilenetv2-b1", _MOBILENET, signal, ((1, *_IMAGE),)),
    Model(
        "minilm-dynamic",
        Exported("networks.transformer", _MINILM, {"input_ids": _TOKENS}),
        tokens,
        _SENTENCES,
    ),
    Model("minilm-published", Published(_MINILM_FILES, "onnx/model.onnx"), _typed_text, _SENTENCES),
    Model("resnet50-pretrained", _pretrained("resnet50", {}), signal, ((1, *_IMAGE),)),
]
_PUBLISHED = [
    Model("bert", _pretrained("bert", _TEXT, True), _text, _LENGTHS),
    Model("distilbert", _pretrained("distilbert", _TEXT), _text, _LENGTHS),
    Model(
        "gpt2",
        _pretrained("gpt2", _TEXT | {"attention_mask": {0: "batch", 1: "total"}} | _CACHE),
        _text_with_cache,
        ((1, 1, 127), (2, 24, 9)),
    ),
    Model(
        "t5-small",
        _pretrained("t5", _TEXT | {"target_ids": {0: "batch", 1: "target"}}),
        _translation,
        ((1, 64, 32), (3, 21, 7)),
    ),
    Model(
        "whisper-encoder",
        _pretrained("whisper_encoder", {"x": _BATCH}, True),
        signal,
        ((1, 80, 3000), (2, 80, 3000)),
    ),
    Model(
        "whisper-decoder",
        _pretrained("whisper_decoder", {"input_ids": _TOKENS, "encoded": _BATCH}, True),
        _transcript,
        ((1, 4), (2, 19)),
    ),
    Model(
        "wav2vec2",
        _pretrained("wav2vec2", {"x": {0: "batch", 1: "samples"}}),
        signal,
        ((1, 32000), (2, 9001)),
    ),
    Model("vit", _pretrained("vit", {"x": _BATCH}, True), signal, ((1, *_IMAGE), (2, *_IMAGE))),
    Model(
        "detr",
        _pretrained("detr", {"x": {0: "batch", 2: "height", 3: "width"}}),
        signal,
        ((1, 3, 480, 640), (2, 3, 250, 333)),
    ),
    # It rounds activations to 8 bits, so a last bit elsewhere moves one by a whole step.
    Model(
        "minilm-int8",
        Published(_MINILM_FILES, "onnx/model_quantized.onnx"),
        _typed_text,
        _LENGTHS,
        5e-2,
    ),
    Model(
        "silero-vad",
        Packaged("silero-vad", "silero_vad/data/silero_vad.onnx"),
        _voice_activity,
        ((1, 576, 16000), (3, 288, 8000)),
    ),
    Model(
        "piper",
        Published("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
        _phonemes,
        ((61,), (23,)),
    ),
]
PUBLISHED = [model.name for model in _PUBLISHED]
MODELS = {model.name: model for model in (*_TUNED, *_PUBLISHED)}
