"""ONNX Runtime's Python interface, for programs that were written for it.

import turnout.ort as onnxruntime
"""

from turnout.ort._binding import IOBinding, OrtValue
from turnout.ort._interface import ModelMetadata, NodeArg
from turnout.ort._options import (
    ExecutionMode,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    get_available_providers,
    get_device,
)
from turnout.ort._session import InferenceSession

__all__ = [
    "ExecutionMode",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "get_available_providers",
    "get_device",
]
