"""OpenVINO on the CPU."""

from pathlib import Path
from typing import Any

import openvino

from ..harness import Call
from ..models.catalog import Arrays
from ..settings import CORES


class Engine:
    def __init__(self, model: Path, precision: str) -> None:
        self._model = model
        self._options = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_NUM_THREADS": CORES,
            "ENABLE_HYPER_THREADING": True,
            # Left to itself it picks bf16 where the processor has that.
            "INFERENCE_PRECISION_HINT": precision if precision in ("f16", "bf16") else "f32",
        }

    def prepare(self, inputs: Arrays) -> tuple[Call, list[Any]]:
        """Compiles for these sizes, since it is faster with fixed ones."""
        core = openvino.Core()
        model = core.read_model(self._model)
        model.reshape({name: list(array.shape) for name, array in inputs.items()})
        request = core.compile_model(model, "CPU", self._options).create_infer_request()
        for name, array in inputs.items():
            request.get_tensor(name).data[...] = array
        outputs = list(request.infer().to_tuple())
        return lambda: request.infer(share_outputs=True), outputs
