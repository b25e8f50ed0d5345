"""What the contests with PyTorch on a GPU share."""

from typing import Any

import torch

from .contest import Call


def hardware_for(device: str, small: bool) -> str:
    """Where the peer of Turnout's `device` runs. The sizes follow it."""
    if small or device == "cpu":
        return "cpu"
    if not torch.cuda.is_available():
        raise RuntimeError("PyTorch finds no CUDA device; --small runs it on the CPU")
    return "cuda"


def finished(call: Call, hardware: str) -> Call:
    def call_and_wait() -> Any:
        result = call()
        torch.cuda.synchronize()
        return result

    return call_and_wait if hardware == "cuda" else call
