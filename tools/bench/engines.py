"""The peers' ways to run a model. Each imports only its own library, to keep its memory honest."""

import gc
from collections.abc import Callable
from typing import Any, Protocol

from .workloads import Arrays, Files, Module

Call = Callable[[], object]


class Engine(Protocol):
    def prepare(self, inputs: Arrays) -> tuple[Call, Arrays]:
        """Runs once. Returns a synchronous call that repeats the run, and the outputs."""


class OnnxRuntime:
    def __init__(self, files: Files, threads: int) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        self._open: Callable[[], Any] = lambda: onnxruntime.InferenceSession(
            str(files.model), options, providers=["CPUExecutionProvider"]
        )
        self._session: Any = None

    def prepare(self, inputs: Arrays) -> tuple[Call, Arrays]:
        session = self._session = self._session or self._open()
        names = [output.name for output in session.get_outputs()]
        outputs = dict(zip(names, session.run(names, inputs), strict=True))
        return lambda: session.run(names, inputs), outputs


class PyTorch:
    """Inputs and outputs stay on the device. `mode` is eager, compile or compile-graph."""

    def __init__(self, files: Files, threads: int, mode: str, hardware: str, compute: str) -> None:
        import torch

        from .models import build

        assert isinstance(files.workload.source, Module)
        # A GPU's peer only builds its weights on the CPU, while other processes do the same.
        torch.set_num_threads(threads if hardware == "cpu" else min(threads, 2))
        torch.set_grad_enabled(False)
        # cuDNN rounds f32 operands to TF32 unless told not to.
        torch.backends.cudnn.allow_tf32 = False
        torch.backends.cuda.matmul.allow_tf32 = False
        self._mode, self._hardware = mode, hardware
        self._dtype = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}[compute]
        # The matrix units' convolutions want the channels last.
        self._layout = torch.contiguous_format if compute == "f32" else torch.channels_last
        self._model = build(files.workload.source.builder).to(hardware, self._dtype)
        self._model.to(memory_format=self._layout)
        if mode != "eager":
            # Freezing treats the weights as constants, as the ONNX file does.
            import torch._inductor.config

            torch._inductor.config.freezing = True
            self._model = torch.compile(self._model, dynamic=False)

    def prepare(self, inputs: Arrays) -> tuple[Call, Arrays]:
        import torch

        from .models import OUTPUT_NAME

        def placed(array: Any) -> Any:
            tensor = torch.from_numpy(array).to(self._hardware)
            if tensor.is_floating_point():
                tensor = tensor.to(self._dtype)
            return tensor.contiguous(memory_format=self._layout) if tensor.dim() == 4 else tensor

        tensors = list(map(placed, inputs.values()))

        def direct() -> Any:
            return self._model(*tensors)

        launch = as_cuda_graph(direct) if self._mode == "compile-graph" else direct

        def call() -> Any:
            output = launch()
            if self._hardware == "cuda":
                torch.cuda.synchronize()
            return output

        return call, {OUTPUT_NAME: call().float().cpu().numpy()}


def release_gpu_memory() -> None:
    """Hands back what PyTorch keeps for reuse. Without a GPU there is nothing."""
    import torch

    gc.collect()
    torch.cuda.empty_cache()


def as_cuda_graph(launch: Callable[[], Any]) -> Callable[[], Any]:
    import torch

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
