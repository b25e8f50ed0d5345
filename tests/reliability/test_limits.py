"""Past each limit the refusal is one line, within 2 GiB and 20 seconds of processor time."""

import io
import struct
import zipfile

import numpy as np
import onnx
import pytest
from capped import finish, parse, refusal, start
from onnx import helper

IDENTITY = 'turnout 1 graph { %x = input() : f32[1] output %x "y" }'


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


def doubling_functions(depth):
    text = "(float[1] x) => (float[1] y) { y = own.f0(x) }"
    for i in range(depth):
        inner = f"own.f{i + 1}" if i + 1 < depth else "Neg"
        text += f'<domain: "own", opset_import: ["": 18, "own": 1]> f{i} (a) => (c)'
        text += f"{{ b = {inner}(a)  c = {inner}(b) }}"
    return parse(text)


def nested_loops(depth):
    body = f"w{depth} = Neg(v{depth})"
    for i in range(depth, 0, -1):
        header = f"(int64 i{i}, bool c{i}, float[?] v{i}) => (bool d{i}, float[?] w{i})"
        inner = f"b{i} {header} {{ d{i} = Identity(c{i}) {body} }}"
        body = f'w{i - 1} = Loop(n, "", v{i - 1}) <body = {inner}>'
    return parse(f"(int64 n, float[1] v0) => (float[?] w0) {{ {body} }}")


def sparse(extents):
    model = parse("() => (float[?] y) { y = Neg(s) }")
    values = helper.make_tensor("s", onnx.TensorProto.FLOAT, [1], [1])
    indices = helper.make_tensor("i", onnx.TensorProto.INT64, [1], [0])
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, extents))
    return model


def filled(*extents):
    shape = f"<int64[{len(extents)}] s = {{{', '.join(map(str, extents))}}}>"
    return parse(f"() => (float[?] y) {shape} {{ y = ConstantOfShape(s) }}")


MODELS = {
    "rank": (lambda: filled(*[1] * 33), "rank 33 is above the limit of 32"),
    "operators": (lambda: doubling_functions(40), "more than 1000000 operators"),
    "function nesting": (lambda: doubling_functions(60), "nest deeper than 48"),
    "loop nesting": (lambda: nested_loops(24), "nest too deeply"),
    "sparse": (lambda: sparse([2**20, 2**20]), "more than 1073741824 elements"),
    "overflow": (lambda: filled(2**40, 2**40), "overflows 64 bits"),
    "bytes overflow": (lambda: filled(2**62), "overflows 64 bits"),
    "allocation": (lambda: filled(2**20, 2**20), "cannot allocate"),
}


@pytest.mark.parametrize("name", MODELS)
def test_onnx(tmp_path, cache, name):
    make, cause = MODELS[name]
    onnx.save(make(), tmp_path / "m.onnx")
    assert cause in refusal("bench", tmp_path / "m.onnx", "--device", "cpu", cache=cache)


SYMBOLS = " ".join(f"symbol s{i}" for i in range(40))
GRAPHS = {
    "nesting": ("graph {" + "%a = while() {body = graph {" * 5000, "nest more than 128 deep"),
    "parentheses": ("graph { %x = input() : f32[" + "(" * 100_000, "nests less deeply"),
    "terms": (
        f"{SYMBOLS} graph {{ %x = input() : f32[{'*'.join(f'(s{i} + 1)' for i in range(40))}",
        "grows too large",
    ),
    "factors": ("symbol n graph { %x = input() : f32[n" + "*n" * 100_000, "grows too large"),
    "data": ("graph { %c = constant() {value = f32[1000000000] @0}", "is missing"),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_text_graph(tmp_path, cache, name):
    text, cause = GRAPHS[name]
    (tmp_path / "m.tir").write_text(f"turnout 1 {text}")
    assert cause in refusal("run", tmp_path / "m.tir", cache=cache)


def npy(shape, padding=0):
    header = f"{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}}}{' ' * padding}\n"
    return b"\x93NUMPY\2\0" + struct.pack("<I", len(header)) + header.encode() + bytes(4)


def npz(content, compression):
    with zipfile.ZipFile(file := io.BytesIO(), "w", compression) as archive:
        archive.writestr("x.npy", content)
    return file.getvalue()


ARRAYS = {
    "axes.npz": (lambda: npz(npy((1,) * 33), zipfile.ZIP_STORED), "more than 32 axes"),
    "header.npz": (lambda: npz(npy((1,), 2**20), zipfile.ZIP_STORED), "above the limit"),
    "overflow.npz": (lambda: npz(npy((2**62, 4)), zipfile.ZIP_STORED), "overflows 64 bits"),
    "expansion.npz": (lambda: npz(bytes(2**24), zipfile.ZIP_BZIP2), "more than 1100 times"),
    "header.safetensors": (lambda: struct.pack("<Q", 2**62) + b"{}", "header"),
    "count.gguf": (lambda: b"GGUF" + struct.pack("<IQQ", 3, 2**60, 0), "count.gguf"),
}


@pytest.mark.parametrize("name", ARRAYS)
def test_array_file(tmp_path, cache, name):
    make, cause = ARRAYS[name]
    (tmp_path / name).write_bytes(make())
    (tmp_path / "m.tir").write_text(IDENTITY)
    assert cause in refusal("run", tmp_path / "m.tir", "--inputs", tmp_path / name, cache=cache)


def test_the_best_that_deflate_can_do_is_read(tmp_path, cache):
    np.savez_compressed(tmp_path / "x.npz", x=np.zeros(2**24, np.float32))
    (tmp_path / "m.tir").write_text(IDENTITY.replace("[1]", f"[{2**24}]"))
    finish(start("run", tmp_path / "m.tir", "--inputs", tmp_path / "x.npz", cache=cache))


def test_folding_leaves_a_doubling_constant_to_the_plan(tmp_path, cache):
    steps = " ".join(f"n{i} = Neg(c{i})  c{i + 1} = Concat<axis=0>(c{i}, n{i})" for i in range(36))
    model = parse(f"() => (float[?] c36) <float[1] c0 = {{1}}> {{ {steps} }}")
    onnx.save(model, tmp_path / "m.onnx")
    plan = tmp_path / "m.plan"
    finish(start("compile", tmp_path / "m.onnx", "-o", plan, "--target", "cpu", cache=cache))
    assert plan.stat().st_size < 2**28
    assert "cannot allocate" in refusal("run", plan, cache=cache)
