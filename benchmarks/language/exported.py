"""Decoding with an ONNX model of 4-bit weights, as ONNX Runtime's model builder writes one."""

import functools
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

import turnout as tn

from ..harness import Call, Contest, Entry, Figures
from ..models.contests import memory_bytes
from ..processes import BenchError, Worker
from ..settings import CORES, Settings

# Layers, width, query heads, shared heads, and the width within the MLP.
SHAPES = {"135m": (30, 576, 9, 3, 1536), "1b": (22, 2048, 32, 4, 5632)}
VOCABULARY, HEAD, BLOCK, CONTEXT, TOKENS = 32000, 64, 32, 512, 32


class Writer:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self._random = np.random.default_rng(0)

    def constant(self, array: np.ndarray) -> str:
        self.weights.append(numpy_helper.from_array(array, f"weight{len(self.weights)}"))
        return self.weights[-1].name

    def node(self, kind: str, inputs: list[str], *more: str, **attributes: Any) -> str:
        name = f"value{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [name, *more], **attributes))
        return name

    def linear(self, x: str, depth: int, columns: int) -> str:
        codes = self._random.integers(0, 256, (columns, depth // BLOCK, BLOCK // 2), np.uint8)
        signs = self._random.choice(np.array([-1, 1], np.float32), codes.size * 2 // BLOCK)
        inputs = [x, self.constant(codes), self.constant(signs * np.float32(0.1 / depth**0.5))]
        sizes = {"K": depth, "N": columns, "bits": 4, "block_size": BLOCK}
        return self.node("MatMulNBits", inputs, domain="com.microsoft", accuracy_level=4, **sizes)

    def norm(self, x: str, width: int) -> str:
        scale = self.constant(np.ones(width, np.float32))
        return self.node("SimplifiedLayerNormalization", [x, scale], axis=-1, epsilon=1e-5)


def caches_of(name: str) -> dict[str, str]:
    parts = [f"{layer}.{part}" for layer in range(SHAPES[name][0]) for part in ("key", "value")]
    return {f"past_key_values.{part}": f"present.{part}" for part in parts}


def write(name: str, path: Path) -> None:
    """It takes a token's embedding, since that is a lookup of no account."""
    (layers, width, heads, shared, hidden), w, x = SHAPES[name], Writer(), "embedding"
    angles = np.outer(np.arange(CONTEXT), 1e4 ** -np.linspace(0, 1, HEAD // 2)).astype(np.float32)
    tables = [w.constant(np.cos(angles)), w.constant(np.sin(angles))]
    past, present = map(list, zip(*caches_of(name).items(), strict=True))
    for i in range(layers):
        packed = w.linear(w.norm(x, width), width, (heads + 2 * shared) * HEAD)
        y = w.node(
            "GroupQueryAttention",
            [packed, "", "", *past[2 * i : 2 * i + 2], "seqlens_k", "length", *tables],
            *present[2 * i : 2 * i + 2],
            domain="com.microsoft",
            num_heads=heads,
            kv_num_heads=shared,
            do_rotary=1,
        )
        x = w.node("Add", [x, w.linear(y, heads * HEAD, width)])
        y = w.norm(x, width)
        gate = w.linear(y, width, hidden)
        gate = w.node("Mul", [gate, w.node("Sigmoid", [gate])])
        y = w.node("Mul", [gate, w.linear(y, width, hidden)])
        x = w.node("Add", [x, w.linear(y, hidden, width)])
    w.linear(w.norm(x, width), width, VOCABULARY)
    w.nodes[-1].output[0] = "logits"
    port, real, cache = helper.make_tensor_value_info, TensorProto.FLOAT, [1, shared, CONTEXT, HEAD]
    inputs = [port("embedding", real, [1, 1, width]), port("seqlens_k", TensorProto.INT32, [1])]
    inputs += [port("length", TensorProto.INT32, []), *(port(each, real, cache) for each in past)]
    outputs = [port("logits", real, [1, 1, VOCABULARY])]
    outputs += [port(each, real, cache) for each in present]
    graph = helper.make_graph(w.nodes, name, inputs, outputs, w.weights)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), path)


def steps(name: str) -> list[dict[str, np.ndarray]]:
    embeddings = np.random.default_rng(0).standard_normal((TOKENS, 1, 1, SHAPES[name][1]), "f")
    return [
        {"embedding": x, "seqlens_k": np.array([i], np.int32), "length": np.array(i + 1, np.int32)}
        for i, x in enumerate(embeddings)
    ]


def decoding(name: str, plan: Path) -> Call:
    session, inputs = tn.load(plan, "cpu").session(), steps(name)
    return lambda: [session.run(step)["logits"] for step in inputs][-1].numpy()


def peer_decoding(name: str, path: Path) -> Call:
    """Each cache is bound as its own next value, so that nothing is copied."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = CORES, 3
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    binding, inputs = session.io_binding(), steps(name)
    binding.bind_output("logits")
    caches = np.zeros((len(caches_of(name)), 1, SHAPES[name][3], CONTEXT, HEAD), np.float32)
    for (past, present), cache in zip(caches_of(name).items(), caches, strict=True):
        value = onnxruntime.OrtValue.ortvalue_from_numpy(cache)
        binding.bind_ortvalue_input(past, value)
        binding.bind_ortvalue_output(present, value)

    def call(held: np.ndarray = caches) -> Any:
        for step in inputs:
            for port, array in step.items():
                binding.bind_cpu_input(port, array)
            session.run_with_iobinding(binding)
        return binding.get_outputs()[0].numpy()

    return call


class Alone:
    """Decodes in a process of its own, which shows its memory."""

    def __init__(self, name: str, plan: Path) -> None:
        self._before = memory_bytes("VmRSS")
        decoding(name, plan)()

    def peak_bytes(self) -> int:
        return memory_bytes("VmHWM") - self._before


def contest(name: str, settings: Settings) -> Contest:
    settings.work_directory.mkdir(parents=True, exist_ok=True)
    path, plan = (settings.work_directory / f"int4-{name}.{kind}" for kind in ("onnx", "plan"))
    write(name, path)
    tn.compile(path, plan, device="cpu", state=caches_of(name))

    def figures(milliseconds: float) -> Figures:
        with closing(Worker(functools.partial(Alone, name, plan), settings.timeout)) as worker:
            peak = worker.ask("peak_bytes")
        size = path.stat().st_size
        cache_bytes = 4 * len(caches_of(name)) * SHAPES[name][3] * CONTEXT * HEAD
        return {
            "tokens/s": 1e3 * TOKENS / milliseconds,
            "times the file in the plan": plan.stat().st_size / size,
            "times the file and cache in memory": peak / (size + cache_bytes),
        }

    # Both sides round the activations to 8 bits, each in its own way.
    peers = {"onnxruntime": peer_decoding(name, path)}
    return Contest(decoding(name, plan), peers, 0.05, figures=figures)


def against_onnx_runtime(device: str, settings: Settings) -> Iterator[Entry]:
    if device != "cpu":
        raise BenchError("int4 compares with ONNX Runtime on the CPU alone")
    for name in SHAPES:
        yield Entry(f"{name} int4 decoding", functools.partial(contest, name, settings))
