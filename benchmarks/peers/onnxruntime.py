"""ONNX Runtime on the CPU. It has no half types there, so it runs such a model in f32."""

from pathlib import Path
from typing import Any

import onnxruntime

from ..harness import Call
from ..models.catalog import Arrays
from ..settings import CORES


class Engine:
    def __init__(self, model: Path | bytes) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = CORES
        options.log_severity_level = 3
        self._session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        self.inputs = [port.name for port in self._session.get_inputs()]
        self.outputs = [port.name for port in self._session.get_outputs()]

    def prepare(self, inputs: Arrays) -> tuple[Call, list[Any]]:
        def call() -> Any:
            return self._session.run(self.outputs, inputs)

        return call, call()
