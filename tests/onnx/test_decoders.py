"""ONNX Runtime's operators for decoders, and their caches as the state of a session."""

import numpy as np
import onnx
import pytest
from network_cases import GROUPS, MS, normal, rotations, small
from onnx_harness import assert_same, build, f32, i32, run_onnx_runtime

import turnout as tn

GQA = f"{MS}GroupQueryAttention"


def ours(folder, model, inputs):
    onnx.save(model, folder / "model.onnx")
    outputs = tn.load(folder / "model.onnx", "cpu").run(inputs)
    return {name: each.numpy() for name, each in outputs.items()}


def heads(batch, length):
    return {
        "q": normal(batch, length, 64),
        "k": normal(batch, length, 32),
        "v": normal(batch, length, 32),
    }


def step(ends, length, room):
    """A past with `room`, after which the samples have `ends` tokens."""
    past = {name: normal(len(ends), 2, room, 16) for name in ("keys", "values")}
    return heads(len(ends), length) | past | {"last": i32(ends) - 1, "total": i32(max(ends))}


USUAL = "q, k, v, keys, values, last, total"


def test_norms_of_queries_and_keys(tmp_path):
    inputs = step([6, 4], 1, 5) | rotations(8, 8) | {"of_q": normal(16), "of_k": normal(16)}
    line = f"y, a, b = {GQA}<{GROUPS}, do_rotary=1, qk_norm_epsilon=0.5, k_norm_epsilon=0.25>"
    line += f'({USUAL}, cos, sin, "", "", "", "", "", of_q, of_k)'
    found = ours(tmp_path, build(17, inputs, {}, line), inputs)
    for name, epsilon in (("q", 0.5), ("k", 0.25)):
        x = inputs[name].reshape(2, 1, -1, 16)
        x = x / np.sqrt(np.mean(x * x, -1, keepdims=True) + epsilon) * inputs.pop(f"of_{name}")
        inputs[name] = x.reshape(2, 1, -1)
    line = f"y, a, b = {GQA}<{GROUPS}, do_rotary=1>({USUAL}, cos, sin)"
    assert_same(found, run_onnx_runtime(build(17, inputs, {}, line), inputs))


@pytest.mark.parametrize("shown", [1, 2])
@pytest.mark.parametrize("options", ["", ", softcap=1.5, local_window_size=3"])
def test_the_scores_as_an_output(tmp_path, shown, options):
    inputs = step([6], 2, 4) | {"bias": normal(1, 1, 2, 6)}
    line = f'y, a, b, qk = {GQA}<{GROUPS}, qk_output={shown}{options}>({USUAL}, "", "", "", bias)'
    model = build(17, inputs, {}, line)
    assert_same(ours(tmp_path, model, inputs), run_onnx_runtime(model, inputs))


@pytest.mark.parametrize("bits", [8, 4])
@pytest.mark.parametrize("kind", ["PER_TENSOR", "PER_CHANNEL"])
def test_quantized_caches(tmp_path, bits, kind):
    inputs, random = step([7], 3, 4), np.random.default_rng(0)
    for name in ("keys", "values"):
        codes = random.integers(256, size=(1, 2, 4, 2 * bits), dtype=np.uint8)
        inputs[name] = codes.view(np.int8) if bits == 8 else codes
        shape = (1,) if kind == "PER_TENSOR" else (1, 2, 1, 16)
        inputs[f"of_{name}"] = f32(random.uniform(2, 4, shape) / 2**bits)
    line = f'y, a, b = {GQA}<{GROUPS}, k_quant_type="{kind}", v_quant_type="{kind}", '
    line += f'kv_cache_bit_width={bits}>({USUAL}, "", "", "", "", "", of_keys, of_values)'
    model = build(17, inputs, {}, line)
    assert_same(ours(tmp_path, model, inputs), run_onnx_runtime(model, inputs))


@pytest.mark.parametrize("sink", ["", ", smooth_softmax=1"])
def test_a_sliding_cache(tmp_path, sink):
    axes = dict.fromkeys("qkv", "_ t _") | {"bias": "_ _ t all"}
    line = (
        f"y, a, b = {GQA}<{GROUPS}, do_rotary=1, local_window_size=4, sliding_window_cache=1{sink}>"
    )
    inputs, end = step([1], 1, 6) | rotations(32, 8), 0
    for length in (3, 1, 2, 1, 1, 9, 1, 1, 4):
        end += length
        inputs |= heads(1, length) | {"last": i32([end - 1]), "total": i32(end)}
        inputs["bias"] = normal(1, 4, length, end)
        model = build(17, inputs, axes, f'{line}({USUAL}, cos, sin, "", bias)')
        found, expected = ours(tmp_path, model, inputs), run_onnx_runtime(model, inputs)
        inputs |= {"keys": found["a"], "values": found["b"]}
        kept = end if end <= 6 else end + 3 * ((6 - end) // 3)  # the other rows are unspecified
        for each in (found, expected):
            each |= {name: each[name][:, :, :kept] for name in "ab"}
        assert_same(found, expected)


def test_chunks_that_are_padded(tmp_path):
    ends, counts = [7, 3, 5], [4, 2, 0]
    inputs = step(ends, 4, 10) | rotations(10, 8) | {"counts": i32(counts), "total": i32(10)}
    line = f"y, a, b = {GQA}<{GROUPS}, do_rotary=1>({USUAL}, cos, sin, " + '"", ' * 7 + "counts)"
    model = build(17, inputs, {}, line)
    both = ours(tmp_path, model, inputs), run_onnx_runtime(model, inputs)
    for i, (end, count) in enumerate(zip(ends, counts, strict=True)):
        assert_same(
            *(
                {"y": o["y"][i, :count], "a": o["a"][i, :, :end], "b": o["b"][i, :, :end]}
                for o in both
            )
        )


def test_packed_heads(tmp_path):
    """ONNX Runtime has them only on a GPU."""
    apart = {name: normal(2, 3, 8) for name in "qkv"} | {"b": small(24)}
    line = f"y = {MS}MultiHeadAttention<num_heads=2>"
    expected = run_onnx_runtime(build(17, apart, {}, f"{line}(q, k, v, b)"), apart)
    for names, operands in [("qkv", 'all, "", "", b'), ("kv", 'q, all, "", b')]:
        inputs = apart | {"all": np.stack([apart[name].reshape(2, 3, 2, 4) for name in names], 3)}
        model = build(17, inputs, {"all": "n t _ _ _", "q": "n t _"}, f"{line}({operands})")
        assert_same(ours(tmp_path, model, inputs), expected)


@pytest.mark.parametrize(
    "options",
    [
        'activation_type="relu", k=1',
        'activation_type="gelu", k=2, normalize_routing_weights=1',
        'activation_type="silu", k=3',
        'activation_type="identity", k=2',
        'activation_type="swiglu", k=2, swiglu_fusion=1',
        'activation_type="swiglu", k=2, swiglu_fusion=1, swiglu_limit=0.5, activation_alpha=1.7, '
        "activation_beta=1.0, normalize_routing_weights=1",
    ],
)
def test_mixtures_of_experts(tmp_path, options):
    wide = 24 if "swiglu" in options else 12
    inputs = {"x": normal(2, 3, 8), "votes": normal(6, 4), "w1": small(4, wide, 8)}
    inputs |= {"b1": small(4, wide), "w2": small(4, 8, 12), "b2": small(4, 8)}
    line = f"y = {MS}MoE<{options}>(x, votes, w1, b1, w2, b2)"
    model = build(17, inputs, {"x": "n t _", "votes": "all _"}, line)
    expected = run_onnx_runtime(model, inputs)
    assert_same(ours(tmp_path, model, inputs), expected)
    if "swiglu" not in options:
        return
    # The two other layouts of the same weights, which ONNX Runtime has only on a GPU.
    halves = {f"{name}{i}": inputs[name][:, i::2].copy() for name in ("w1", "b1") for i in (0, 1)}
    joined = {
        name: np.concatenate([halves[f"{name}{i}"] for i in (0, 1)], 1) for name in ("w1", "b1")
    }
    for fusion, given, operands in [
        (2, joined, "w1, b1, w2, b2"),
        (0, halves, "w10, b10, w2, b2, w11, b11"),
    ]:
        line = (
            f"y = {MS}MoE<{options.replace('fusion=1', f'fusion={fusion}')}>(x, votes, {operands})"
        )
        assert_same(ours(tmp_path, build(17, inputs | given, {}, line), inputs | given), expected)


def decoder(grouped):
    """With its inputs for some tokens that follow others, which have left a past."""

    def inputs_for(before, count):
        if grouped:
            return heads(1, count) | {
                "last": i32([before + count - 1]),
                "total": i32(before + count),
            }
        return {name: normal(1, 2, count, 16) for name in "qkv"} | {"mask": normal(before + count)}

    past = {name: normal(1, 2, 0, 16) for name in ("keys", "values")}
    axes = dict.fromkeys(past, "_ _ past _") | {"mask": "all"}
    axes |= dict.fromkeys("qkv", "_ t _" if grouped else "_ _ t _")
    text = """
        a = Concat<axis=2>(keys, k)
        b = Concat<axis=2>(values, v)
        turned = Transpose<perm=[0, 1, 3, 2]>(a)
        scores = MatMul(q, turned)
        masked = Add(scores, mask)
        weights = Softmax(masked)
        y = MatMul(weights, b)"""
    model = build(
        17,
        inputs_for(0, 1) | past,
        axes,
        f"y, a, b = {GQA}<{GROUPS}>({USUAL})" if grouped else text,
    )
    for output in [each for each in model.graph.output if each.name not in ("y", "a", "b")]:
        model.graph.output.remove(output)
    return model, past, inputs_for


@pytest.mark.parametrize("backend", ["cpu", "vulkan", "cuda"])
@pytest.mark.parametrize("grouped", [False, True])
def test_a_growing_past_as_a_state(tmp_path, device_names, backend, grouped):
    if not any(name.startswith(backend) for name in device_names):
        pytest.skip(f"no {backend} device")
    (model, past, inputs_for), room, state = decoder(grouped), 2048, {"keys": "a", "values": "b"}
    onnx.save(model, path := tmp_path / "model.onnx")
    loaded = tn.load(path, backend, state=state, dims={"past": room if grouped else (0, room)})
    session, before = loaded.session(), 0
    for count in (5, 1, 1, 3, 1):
        inputs = inputs_for(before, count)
        expected = run_onnx_runtime(model, inputs | past)
        found = session.run(inputs)
        assert_same({name: each.numpy() for name, each in found.items()}, {"y": expected["y"]})
        past, before = {name: expected[state[name]] for name in state}, before + count
        session = loaded.session(session.state()) if before == 7 else session
    np.testing.assert_allclose(session.state()["keys"][:, :, :before], past["keys"], atol=1e-6)
    # Nothing as large as a cache is made, and only the writes read it apart from attention.
    assert sum(loaded.telemetry()["peak_bytes"].values()) < room * 2 * 16 * 4 / 4
    with pytest.raises(tn.Error, match=r"the state is full: .*2048.* 2049 are needed"):
        session.run(inputs_for(before, room + 1 - before))
    inputs = inputs_for(before, 1)
    assert_same(
        {"y": session.run(inputs)["y"].numpy()}, {"y": run_onnx_runtime(model, inputs | past)["y"]}
    )
    if not grouped:
        with pytest.raises(tn.Error, match="'keys' grows along 'past', so dims must bound that"):
            tn.load(path, backend, state=state)
