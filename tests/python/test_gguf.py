"""GGUF files and quantized weights, against the gguf package."""

import struct

import gguf
import numpy as np
import pytest

import turnout as tn

# With the offsets of their f16 scales.
BLOCKS = {
    "Q4_0": [0],
    "Q4_1": [0, 2],
    "Q5_0": [0],
    "Q5_1": [0, 2],
    "Q8_0": [0],
    "Q4_K": [0, 2],
    "Q5_K": [0, 2],
    "Q6_K": [208],
    "Q2_K": [80, 82],
    "Q3_K": [108],
    "IQ4_NL": [0],
    "IQ4_XS": [0],
    "IQ3_S": [0],
    "MXFP4": [],
}
ROWS, DEPTH = 70, 512


def random_blocks(name):
    kind = gguf.GGMLQuantizationType[name]
    elements, size = gguf.GGML_QUANT_SIZES[kind]
    random = np.random.default_rng(0)
    blocks = random.integers(256, size=(ROWS * DEPTH // elements, size), dtype=np.uint8)
    for offset in BLOCKS.get(name, []):
        blocks[:, offset : offset + 2] = (
            random.normal(0, 0.01, (len(blocks), 1)).astype(np.float16).view(np.uint8)
        )
    if name == "MXFP4":
        blocks[:, 0] = random.integers(118, 124, len(blocks))
    return blocks.reshape(ROWS, -1), kind


def decoded(name):
    return gguf.dequantize(*random_blocks(name))


def write(path, names):
    writer = gguf.GGUFWriter(path, "test")
    writer.add_custom_alignment(64)
    writer.add_uint64("large", 2**64 - 1)
    writer.add_int8("small", -3)
    writer.add_bool("flag", True)
    writer.add_float32("real", 0.5)
    writer.add_array("nested", [["é", "b"], ["c"]])
    writer.add_tensor("plain", np.arange(6, dtype=np.float16).reshape(2, 3))
    for name in names:
        blocks, kind = random_blocks(name)
        writer.add_tensor(name, blocks, raw_dtype=kind)
    finish(writer)
    return path


def finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write(tmp_path_factory.mktemp("gguf") / "mixed.GGUF", BLOCKS)


def test_metadata_and_plain_tensors(path):
    about = tn.load_metadata(path)
    expected = {
        "large": 2**64 - 1,
        "small": -3,
        "flag": True,
        "real": 0.5,
        "nested": [["é", "b"], ["c"]],
    }
    assert about == expected | {"general.architecture": "test", "general.alignment": 64}
    np.testing.assert_array_equal(tn.load_weights(path)["plain"], np.arange(6).reshape(2, 3))


@pytest.mark.parametrize("name", BLOCKS)
def test_blocks_decode_exactly_and_multiply(path, device, name):
    weight, expected = tn.asarray(tn.load_weights(path)[name], device=device), decoded(name)
    assert (weight.dtype, weight.shape) == (getattr(tn, name.lower()), (ROWS, DEPTH))
    np.testing.assert_array_equal(tn.astype(weight, tn.float32), expected)
    np.testing.assert_array_equal(
        tn.nn.embedding(np.array([69, 0, 3]), weight), expected[[69, 0, 3]]
    )
    x = np.random.default_rng(1).normal(size=(3, DEPTH)).astype(np.float32)
    product = x.astype(float) @ expected.T
    np.testing.assert_allclose(tn.nn.linear(x, weight), product, atol=2e-6 * np.abs(product).max())


@pytest.mark.parametrize("target", ["cpu", "cpu:x86-64-v3"])
@pytest.mark.parametrize("name", BLOCKS)
def test_integer_products_are_chosen_only_when_fast(path, tmp_path, name, target):
    weight, plan = tn.load_weights(path)[name], tmp_path / "linear.plan"
    x = np.random.default_rng(1).normal(size=(11, DEPTH)).astype(np.float32)
    product = x.astype(float) @ decoded(name).T
    for precision, kernel, bound in [("accurate", "blocks", 1e-6), ("fast", "blocks_i8", 1e-2)]:
        if name == "MXFP4":  # its products in integers would exceed the bound of `fast`
            kernel, bound = "blocks", 1e-6
        inputs = {"x": (tn.float32, ("rows", DEPTH))}
        tn.compile(
            lambda x: tn.nn.linear(x, weight),
            plan,
            inputs=inputs,
            targets=target,
            precision=precision,
        )
        model = tn.load(plan)
        error = model.run({"x": x})["output"].numpy() - product
        assert np.linalg.norm(error) < bound * np.linalg.norm(product)
        assert list(model.telemetry()["kernels"]) == [f"cpu.matmul_{kernel}"]
        assert plan.stat().st_size < 2 * ROWS * DEPTH + 50_000


def test_every_exponent_of_mxfp4(tmp_path):
    blocks = np.random.default_rng(0).integers(256, size=(256, 17), dtype=np.uint8)
    blocks[:, 0] = np.arange(256)
    kind = gguf.GGMLQuantizationType.MXFP4
    writer = gguf.GGUFWriter(tmp_path / "all.gguf", "test")
    writer.add_tensor("w", blocks, raw_dtype=kind)
    finish(writer)
    with np.errstate(over="ignore"):
        expected = gguf.dequantize(blocks, kind)
    weight = tn.load_weights(tmp_path / "all.gguf")["w"]
    np.testing.assert_array_equal(tn.astype(weight, tn.float32), expected)


def test_views_gradients_and_the_other_side(path):
    weight, expected = tn.load_weights(path)["Q4_K"], decoded("Q4_K")
    x, turned = np.ones(DEPTH, np.float32), weight.T
    close = {"rtol": 1e-4, "atol": 1e-2}
    np.testing.assert_allclose(weight @ x, expected @ x, **close)
    np.testing.assert_allclose(tn.jit(lambda x: x @ turned)(x), expected @ x, **close)
    np.testing.assert_allclose(tn.nn.linear(x, weight[5:9]), expected[5:9] @ x, **close)
    np.testing.assert_allclose(tn.grad(lambda x: tn.sum(x @ turned))(x), expected.sum(0), **close)
    with pytest.raises(tn.Error, match="blocks can only be cast"):
        weight * weight
    with pytest.raises(tn.Error, match="cast them to f32 first"):
        tn.eval(turned)


def test_every_truncation_is_refused(path, tmp_path):
    whole, cut = path.read_bytes(), tmp_path / "cut.gguf"
    for length in [*range(800), len(whole) // 2, len(whole) - 65]:
        cut.write_bytes(whole[:length])
        with pytest.raises(tn.Error, match=r"cut\.gguf.*(truncated|not a GGUF file)"):
            tn.load_weights(cut)


def test_an_unsupported_type_is_named_and_leaves_the_metadata(tmp_path):
    path = write(tmp_path / "q2.gguf", ["IQ1_S"])
    with pytest.raises(tn.Error, match="tensor 'IQ1_S': type IQ1_S is not supported"):
        tn.load_weights(path)
    assert tn.load_metadata(path)["small"] == -3


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ((DEPTH, ROWS, 99, 64), "the unknown type 99"),
        ((DEPTH + 1, ROWS, 2, 64), "do not divide into q4_0 blocks"),
        ((DEPTH, 2**62, 2, 64), "overflow|too large"),
        ((DEPTH, 2**63, 2, 64), "above 2"),
        ((DEPTH, ROWS, 2, 65), "not a multiple of 64"),
        ((DEPTH, ROWS, 2, 0), "overlaps"),
        ((DEPTH, ROWS, 2, 2**64 - 64), "truncated"),
    ],
)
def test_a_damaged_entry_is_refused(tmp_path, fields, message):
    path = write(tmp_path / "bad.gguf", ["Q4_0"])
    good = struct.pack("<QQIQ", DEPTH, ROWS, 2, 64)
    path.write_bytes(path.read_bytes().replace(good, struct.pack("<QQIQ", *fields)))
    with pytest.raises(tn.Error, match=f"tensor 'Q4_0'.*({message})"):
        tn.load_weights(path)


def handmade(folder, key, kind, value, data=b""):
    """One key, and with `data` a tensor of four bytes at the start of it."""

    def text(content):
        return struct.pack("<Q", len(content)) + content

    header = b"GGUF" + struct.pack("<IQQ", 3, bool(data), 1)
    header += text(key) + struct.pack("<I", kind) + value
    if data:
        header += text(b"w") + struct.pack("<IQIQ", 1, 4, gguf.GGMLQuantizationType.I8, 0)
        header += bytes(-len(header) % int.from_bytes(value, "little"))
    (folder / "made.gguf").write_bytes(header + data)
    return folder / "made.gguf"


@pytest.mark.parametrize("alignment", [1, 4, 24, 4096])
def test_alignments_of_the_specification_and_of_ggml(tmp_path, alignment):
    path = handmade(tmp_path, b"general.alignment", 4, struct.pack("<I", alignment), b"\1\2\3\4")
    assert tn.load_weights(path)["w"].numpy().tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("key", "kind", "value", "message"),
    [
        (b"general.alignment", 4, struct.pack("<I", 12), "is 12; expected a multiple of 8"),
        (b"flag", 7, b"\2", "key 'flag': expected 0 or 1 as a bool, found 2"),
        (b"list", 9, struct.pack("<IQ", 13, 0), "key 'list': its list has the unknown type 13"),
    ],
)
def test_an_invalid_value_is_refused(tmp_path, key, kind, value, message):
    with pytest.raises(tn.Error, match=message):
        tn.load_weights(handmade(tmp_path, key, kind, value))


def test_it_is_not_written(tmp_path):
    with pytest.raises(tn.Error, match="GGUF is only read"):
        tn.save_weights(tmp_path / "out.gguf", {"x": np.zeros(2)})
