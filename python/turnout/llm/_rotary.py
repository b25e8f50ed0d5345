"""The angles of rotary embeddings, with the scalings that extend a model's context."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from turnout.llm._architectures import choose

COMMON = {"type", "rope_type", "rope_theta", "factor", "original_max_position_embeddings"}
SETTINGS = {
    "default": COMMON,
    "linear": COMMON,
    "llama3": COMMON | {"low_freq_factor", "high_freq_factor"},
    "yarn": COMMON | {"beta_fast", "beta_slow", "attention_factor", "truncate", "finetuned"},
}


@dataclass(frozen=True, eq=False)
class Rotary:
    frequencies: np.ndarray  # by pair of features, in radians a position
    gain: float = 1  # of queries and keys

    def tables(self, positions: int) -> tuple[np.ndarray, np.ndarray]:
        angles = np.arange(positions)[:, None] * self.frequencies
        cos, sin = (np.float32(self.gain) * f(angles).astype(np.float32) for f in (np.cos, np.sin))
        return cos, sin


def rotary(rope: Mapping[str, Any], width: int) -> Rotary:
    """`rope` has the names of transformers."""
    kind, factor = rope.get("rope_type", rope.get("type", "default")), rope.get("factor", 1.0)
    known = choose("the scaling of rotary embeddings", kind, SETTINGS)
    if rope.get("partial_rotary_factor", 1) == 1:
        known = known | {"partial_rotary_factor"}
    if unknown := set(rope) - known:
        raise ValueError(f"rotary embeddings with {', '.join(sorted(unknown))} are not supported")
    base = rope["rope_theta"]
    frequencies = np.power(float(base), -np.arange(0, width, 2) / width)
    if kind in ("default", "linear"):
        return Rotary(frequencies / (factor if kind == "linear" else 1))
    # Pairs that turn often within the original context keep their frequency. Slow ones are divided
    # by the factor, and those between get a blend.
    turns = frequencies * rope["original_max_position_embeddings"] / (2 * np.pi)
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
    return Rotary(frequencies * (1 - slowed + slowed / factor), float(gain))
