"""PyTorch on the CPU or on CUDA: eager, compiled, or compiled and replayed as a CUDA graph."""

from typing import Any

import torch

from ..harness import Call
from ..models.catalog import Arrays
from ..settings import CORES

TYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}

# cuDNN rounds f32 operands to TF32 unless told not to.
torch.backends.cudnn.allow_tf32 = False
torch.backends.cuda.matmul.allow_tf32 = False


def finished(call: Call, hardware: str) -> Call:
    def call_and_wait() -> Any:
        result = call()
        torch.cuda.synchronize()
        return result

    return call_and_wait if hardware == "cuda" else call


def as_cuda_graph(launch: Call) -> Call:
    # Compilation and lazy allocation cannot be captured, so they happen first, on the same stream.
    stream = torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for _ in range(3):
            launch()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        output = launch()

    # The graph holds only the addresses of the inputs, which `launch` owns.
    def replay(_owner: object = launch) -> Any:
        graph.replay()
        return output

    return replay


class Engine:
    """Inputs and outputs stay on the device. `mode` is eager, compile or compile-graph."""

    def __init__(self, module: Any, mode: str, hardware: str, precision: str) -> None:
        torch.set_num_threads(CORES)
        torch.set_grad_enabled(False)
        self._mode, self._hardware, self._dtype = mode, hardware, TYPES[precision]
        # Convolutions on matrix units, and those of oneDNN, want the channels last.
        is_plain = precision == "f32" and hardware == "cuda"
        self._layout = torch.contiguous_format if is_plain else torch.channels_last
        self._model = module.to(hardware, self._dtype)
        for parameter in module.parameters():
            parameter.data = self._laid_out(parameter.data)
        if mode != "eager":
            from torch._inductor import config

            # Freezing treats the weights as constants, as the ONNX file does.
            config.freezing = True
            self._model = torch.compile(self._model, dynamic=False)

    def prepare(self, inputs: Arrays) -> tuple[Call, list[Any]]:
        def placed(array: Any) -> Any:
            tensor = torch.from_numpy(array).to(self._hardware)
            return self._laid_out(tensor.to(self._dtype) if tensor.is_floating_point() else tensor)

        tensors = list(map(placed, inputs.values()))

        def direct() -> Any:
            return self._model(*tensors)

        launch = as_cuda_graph(direct) if self._mode == "compile-graph" else direct
        call = finished(launch, self._hardware)
        result = call()
        outputs = result if isinstance(result, tuple) else (result,)
        return call, [output.float().cpu().numpy() for output in outputs]

    def _laid_out(self, tensor: Any) -> Any:
        return tensor.contiguous(memory_format=self._layout) if tensor.dim() == 4 else tensor
