"""Small valid files for each parser, and ONNX models with one value made awkward."""

import contextlib
import io
import random
import re
import struct
import subprocess
import sys
from pathlib import Path

import gguf
import numpy as np
import onnx

ROOT = Path(__file__).resolve().parents[2]
sys.path[:0] = [str(ROOT / "tests" / "onnx"), str(ROOT / "build" / "python")]

from array_cases import ARRAY_FAMILIES, NEWER_FAMILIES  # noqa: E402
from network_cases import NETWORK_FAMILIES  # noqa: E402
from onnx_harness import PROGRAM, build, parse  # noqa: E402
from operator_cases import FAMILIES  # noqa: E402
from test_control_flow import MODELS  # noqa: E402

import turnout as tn  # noqa: E402

AWKWARD = [0, -1, 1, 2, 3, -2, 33, 2**31, -(2**31), 2**32 + 1, 2**62, 2**63 - 1, -(2**63)]
AWKWARD_REALS = [0.0, -1.0, 1e-30, 1e30, float("inf"), float("nan")]
ARRAYS = {
    "a": np.arange(6, dtype=np.float32).reshape(2, 3),
    "b": np.array(True),
    "c": np.zeros((0, 2), np.int16),
}


def with_what_it_reads(model, last):
    """The model of node number `last` and those that lead to it."""
    graph, nodes, needed = model.graph, [], set(model.graph.node[last].output)
    for node in reversed(graph.node[: last + 1]):
        if needed & (set(node.output) - {""}):
            nodes.insert(0, node)
            needed |= set(node.input)
    part = onnx.helper.make_graph(
        nodes,
        "g",
        [port for port in graph.input if port.name in needed],
        [onnx.ValueInfoProto(name=name) for name in graph.node[last].output if name],
        [tensor for tensor in graph.initializer if tensor.name in needed],
    )
    return onnx.helper.make_model(part, ir_version=10, opset_imports=model.opset_import)


def onnx_models():
    models = [parse(text) for text, _ in MODELS.values()]
    for families in (FAMILIES, ARRAY_FAMILIES, NEWER_FAMILIES, NETWORK_FAMILIES):
        for family in families.values():
            whole = build(*family)
            models += [with_what_it_reads(whole, i) for i in range(len(whole.graph.node))]
    return [model for model in models if model.ByteSize() < 4096]


def changes(graph, pick):
    """Each is a function that changes one thing in `graph`."""

    def set_field(owner, name, values):
        return lambda: setattr(owner, name, pick(values))

    def set_item(items, values):
        return lambda: items.__setitem__(pick(range(len(items))), pick(values))

    def set_element(tensor):
        array = onnx.numpy_helper.to_array(tensor).copy()
        value = np.array(pick(AWKWARD_REALS if array.dtype.kind == "f" else AWKWARD))
        with np.errstate(all="ignore"):
            array.flat[pick(range(array.size))] = value.astype(array.dtype)
        array = pick([array] * 6 + [array.ravel()[:-1], np.append(array, array), array[None]])
        tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))

    for port in graph.input:
        tensor = port.type.tensor_type
        yield set_field(tensor, "elem_type", range(1, 17))
        yield tensor.shape.dim.add
        for dim in tensor.shape.dim:
            yield set_field(dim, "dim_value", AWKWARD)
        if tensor.shape.dim:
            yield tensor.shape.dim.pop
    for tensor in graph.initializer:
        if all(tensor.dims):
            yield from [lambda tensor=tensor: set_element(tensor)] * 4
    for node in graph.node:
        if node.input:
            yield node.input.pop
            yield set_item(node.input, ["", *node.input])
        for attribute in node.attribute:
            if attribute.type == attribute.INT:
                yield from [set_field(attribute, "i", AWKWARD)] * 3
            elif attribute.type == attribute.FLOAT:
                yield set_field(attribute, "f", AWKWARD_REALS)
            elif attribute.ints:
                yield from [set_item(attribute.ints, AWKWARD)] * 4
                yield attribute.ints.pop
            elif attribute.type == attribute.GRAPH:
                yield from changes(attribute.g, pick)


def awkward_models(count, seed):
    models, pick = onnx_models(), random.Random(seed).choice
    for _ in range(count):
        model = onnx.ModelProto.FromString(pick(models).SerializeToString())
        for _ in range(pick([1, 1, 2])):
            if options := list(changes(model.graph, pick)):
                pick(options)()
        yield model.SerializeToString()


def converted(folder, suffix, step, *command):
    """What a command of ours writes for every `step`th model."""
    source, result = folder / "model.onnx", folder / f"model.{suffix}"
    for model in onnx_models()[::step]:
        onnx.save(model, source)
        arguments = [PROGRAM, command[0], source, "-o", result, *command[1:]]
        if subprocess.run(arguments, capture_output=True, check=False).returncode == 0:
            yield result.read_bytes()


# No ONNX model has these operations.
AMONG_RANKS = b"""turnout 1 graph {
  %x = input() : f32[7, 8] "x"
  %rows = shard(%x) {becomes = "split", axis = [0], length = [7], chunk = [2], ranks = [4],
                     rank = [3], latency_seconds = 1e-6, bytes_per_second = 1e10}
  %turned = permute(%rows) {axes = [1, 0]}
  %product = matmul(%turned, %rows)
  %all = all_gather(%product) {ranks = [4], root = [0], label = "{}", shown = [8]}
  %mixed = all_to_all(%all) {ranks = [4], root = [0], label = "b", shown = []}
  %own = reduce_scatter(%mixed) {ranks = [4], root = [0], label = "c", shown = []}
  %y = broadcast_from(%own) {ranks = [4], root = [1], label = "d", shown = []}
  output %y "y"
}"""


def text_graphs(folder):
    yield AMONG_RANKS
    yield from converted(folder, "tir", 3, "dump", "--after", "import")
    yield from converted(folder, "tir", 11, "dump", "--after", "route", "--target", "cpu")


# Within each kind, a word is replaced by another from the samples.
WORDS = [
    r"\w+(?=\(%|\(\))",
    r"\b(?:[fiu]\d+|bf16|bool|complex\d+|q\d_\w)(?=\[)",
    r"%\w+",
    r"\[[^\]]*\]",
]
INFERRED = (
    r"(?m)^(\s*%\S+ = (?!input|sizes|iota|cast|bitcast|reshape|broadcast|slice)\w+\(.*) : [^\"\n]+"
)


def awkward_graphs(graphs, count, seed):
    """Without the types that are inferred, which would give away most changes."""
    graphs = [re.sub(INFERRED, r"\1 ", graph.decode()) for graph in graphs]
    pick = random.Random(seed).choice
    choices = {kind: sorted({*re.findall(kind, "".join(graphs))}) for kind in WORDS}
    choices[r"(?<![\w%.])-?\d+(?![\w.])"] = AWKWARD
    for _ in range(count):
        graph = pick(graphs)
        for _ in range(pick([1, 1, 2])):
            kind, words = pick(list(choices.items()))
            if kind == r"%\w+":
                words = re.findall(kind, graph)
            if places := list(re.finditer(kind, graph)):
                start, end = pick(places).span()
                graph = f"{graph[:start]}{pick(words)}{graph[end:]}"
        yield graph.encode()


def blocks_of(plan):
    """As readers.cpp puts them together again."""
    _, version, table_bytes, _, count = struct.unpack_from("<8sQQ32sQ", plan)
    blocks, offset = [], 56 + table_bytes
    for size in struct.unpack_from(f"<{count}Q", plan, 64):
        offset += -offset % 256
        blocks.append(plan[offset : offset + size])
        offset += size
    return (b"version 1:" if version == 1 else b"") + b"\n=block=\n".join(blocks)


def plans(folder):
    stored = ROOT / "tests" / "tools" / "stored"
    yield from map(blocks_of, converted(folder, "plan", 23, "compile", "--target", "cpu"))
    graph, plan = folder / "ranks.tir", folder / "ranks.plan"
    graph.write_bytes(AMONG_RANKS)
    subprocess.run([PROGRAM, "compile", graph, "-o", plan, "--target", "cpu"], check=True)
    yield blocks_of(plan.read_bytes())
    yield blocks_of((stored / "launches1.plan").read_bytes())
    yield (stored / "version1.plan").read_bytes()


def contracts(_):
    for path in [*ROOT.glob("contracts/*.toml"), *ROOT.glob("examples/kernels/*.toml")]:
        head, *kernels = re.split(r"(?m)^(?=\[\[kernel\]\])", path.read_text())
        yield from ((head + kernel).encode() for kernel in kernels)


def saved(save, *arguments, **named):
    file = io.BytesIO()
    save(file, *arguments, **named)
    return file.getvalue()


def npy_files(_):
    for array in [*ARRAYS.values(), ARRAYS["a"].T, ARRAYS["a"].astype(">c8")]:
        yield saved(np.save, array)


def safetensors_files(folder):
    tn.save_weights(folder / "a.safetensors", {k: tn.asarray(v) for k, v in ARRAYS.items()})
    yield (folder / "a.safetensors").read_bytes()
    header = b'{"__metadata__":{"k":"v"},"x":{"dtype":"BF16","shape":[1],"data_offsets":[0,2]}}'
    yield struct.pack("<Q", len(header)) + header + b"\0\0"


def gguf_files(folder):
    with contextlib.closing(gguf.GGUFWriter(folder / "a.gguf", "test")) as writer:
        writer.add_custom_alignment(8)
        writer.add_array("nested", [["a", "b"], ["c"]])
        writer.add_array("numbers", [1.5, 2.5])
        writer.add_tensor("plain", ARRAYS["a"])
        blocks = np.ones((1, 34), np.uint8)
        writer.add_tensor("blocks", blocks, raw_dtype=gguf.GGMLQuantizationType.Q8_0)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
    yield (folder / "a.gguf").read_bytes()


# Each takes a scratch folder.
SAMPLES = {
    "onnx": lambda _: [model.SerializeToString() for model in onnx_models()],
    "tir": text_graphs,
    "toml": contracts,
    "npy": npy_files,
    "npz": lambda _: [saved(save, **ARRAYS) for save in (np.savez, np.savez_compressed)],
    "safetensors": safetensors_files,
    "gguf": gguf_files,
    "plan": plans,
}
