"""One program runs under both runtimes."""

import numpy as np
import onnx
import onnxruntime
import pytest

import turnout as tn
import turnout.ort

HEADER = '<ir_version: 10, opset_import: ["": 18, "ai.onnx.ml": 3, "com.microsoft": 1]'
PLAIN = f"""{HEADER}, producer_name: "hand", model_version: 3, metadata_props: ["k": "v"]>
    plain (float[n, 2] x) => (float[n, 2] twice, int64[?] best) <float two = {{2}}> {{
        twice = Mul(x, two)
        best = ArgMax<axis=1, keepdims=0>(x) }}"""
LABELLED = f"""{HEADER}>
    labelled (string[n] colour) => (string[n] label, seq(map(string, float[])) chances,
        string[n] word, string[1, n] picked) <string[2] names = {{"nay", "aye"}}> {{
        hot = ai.onnx.ml.OneHotEncoder<cats_strings=["red", "grün"]>(colour)
        chosen, scores = ai.onnx.ml.LinearClassifier<classlabels_strings=["stop", "go"],
            coefficients=[2.0, 0.0, 0.0, 2.0], intercepts=[0.5, 0.0], post_transform="SOFTMAX">(hot)
        label = Cast<to=8>(chosen)
        chances = ai.onnx.ml.ZipMap<classlabels_strings=["stop", "go"]>(scores)
        word = ai.onnx.ml.LabelEncoder<keys_strings=["grün"], values_strings=["green"],
            default_string="other">(colour)
        best = ArgMax<axis=1, keepdims=0>(scores)
        picked = ai.onnx.ml.ArrayFeatureExtractor(names, best) }}"""
X = np.array([[1, 2], [4, 3]], np.float32)


def content(text):
    return onnx.parser.parse_model(text).SerializeToString()


def both(program):
    return program(turnout.ort), program(onnxruntime)


def interface(session):
    ports = [(each.name, each.type, each.shape) for each in session.get_inputs()]
    return ports + [(each.name, each.type) for each in session.get_outputs()]


@pytest.mark.parametrize("is_file", [False, True])
def test_a_session_describes_and_runs_a_model(is_file, tmp_path):
    (tmp_path / "model.onnx").write_bytes(content(PLAIN))

    def program(runtime):
        options = runtime.SessionOptions()
        options.intra_op_num_threads = 1
        options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_ALL
        source = tmp_path / "model.onnx" if is_file else content(PLAIN)
        session = runtime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
        results = session.run(None, {"x": X}) + session.run(["best"], {"x": X})
        results[0] += 1
        meta = session.get_modelmeta()
        described = meta.producer_name, meta.graph_name, meta.version, meta.custom_metadata_map
        return interface(session), described, session.get_providers(), [*map(repr, results)]

    found, expected = both(program)
    assert found == expected


def test_each_output_is_the_callers_own():
    model = f"""{HEADER}> g (float[2, 2] x) => (float[2, 2] a, float[2, 2] b, float[2] c)
        <float[2] w = {{5, 6}}> {{ a = Identity(x) b = Identity(a) c = Identity(w) }}"""
    session, x = turnout.ort.InferenceSession(content(model)), X.copy()
    expected = [X.tolist(), X.tolist(), [5, 6], X.tolist()]
    for _ in range(2):
        for array, values in zip(session.run([*"abca"], {"x": x}), expected, strict=True):
            assert array.tolist() == values
            array += 1
    assert x.tolist() == X.tolist()


def test_strings_and_maps_are_handled_at_the_edges():
    def program(runtime):
        session = runtime.InferenceSession(content(LABELLED))
        return interface(session), session.run(None, {"colour": np.array(["grün", "blue", "red"])})

    (ports, found), (their_ports, expected) = both(program)
    assert ports == their_ports
    assert found.pop(1) == [pytest.approx(row) for row in expected.pop(1)]
    assert [*map(repr, found)] == [*map(repr, expected)]


def test_a_string_input_takes_bytes_and_nothing_else():
    session = turnout.ort.InferenceSession(content(LABELLED))
    for dtype in (bytes, object):
        colours = np.array(["grün".encode(), b"red"], dtype)
        assert session.run(["word"], {"colour": colours})[0].tolist() == ["green", "other"]
    for colours in (np.array([1]), np.array([None]), ["red", 1]):
        with pytest.raises(ValueError, match="'colour' takes strings"):
            session.run(None, {"colour": colours})


def test_strings_that_cannot_stay_at_the_edges_are_refused():
    for body, message in (
        ("Identity(x)", "strings of an input"),
        ("StringConcat(x, x)", "no String"),
    ):
        with pytest.raises(ValueError, match=message):
            turnout.ort.InferenceSession(
                content(f"{HEADER}> g (string[1] x) => (string[1] y) {{ y = {body} }}")
            )


def branching(then):
    return f"""If(c) <then_branch = t () => (bool[1] yes) {{ yes = {then} }},
        else_branch = e () => (bool[1] no) {{ no = Not(c) }}>"""


@pytest.mark.parametrize(
    "body", [branching("Equal(a, b)"), branching(branching("Equal(a, b)").replace("yes", "inner"))]
)
def test_a_subgraph_that_reads_strings_is_refused(body):
    model = f"{HEADER}> g (bool[1] c, string[1] a, string[1] b) => (bool[1] y) {{ y = {body} }}"
    with pytest.raises(ValueError, match="no If of strings"):
        turnout.ort.InferenceSession(content(model))


@pytest.mark.parametrize(
    "device, provider", [("cpu", "CPU"), ("vulkan", "Vulkan"), ("cuda", "CUDA")]
)
def test_bound_tensors_stay_on_their_device(device, provider):
    provider += "ExecutionProvider"
    if provider not in turnout.ort.get_available_providers():
        pytest.skip(f"no {device} device")
    session = turnout.ort.InferenceSession(content(PLAIN), providers=[(provider, {"device_id": 0})])
    value, binding = turnout.ort.OrtValue.ortvalue_from_numpy(X, device), session.io_binding()
    binding.bind_output("twice", device)
    binding.bind_output("best")
    for _ in range(2):
        binding.bind_ortvalue_input("x", value)
        session.run_with_iobinding(binding)
        value = binding.get_outputs()[0]
    assert [each.device_name() for each in binding.get_outputs()] == [device, "cpu"]
    assert [each.tolist() for each in binding.copy_outputs_to_cpu()] == [(X * 4).tolist(), [1, 0]]


@pytest.mark.parametrize("order", ["C", "F"])
def test_an_update_writes_to_the_array_that_is_shared(order):
    x = X.copy(order)
    value = turnout.ort.OrtValue.ortvalue_from_numpy(x)
    value.update_inplace(X + 1)
    assert value.numpy().tolist() == (X + 1).tolist()
    assert x.tolist() == (X + 1 if order == "C" else X).tolist()


def test_what_cannot_be_honoured_is_refused_by_name():
    ort, model = turnout.ort, content(PLAIN)
    session = ort.InferenceSession(model, providers=["OtherProvider", "CPUExecutionProvider"])
    shared = ort.OrtValue.ortvalue_from_numpy(X.copy())
    refused = {
        "enable_profiling": lambda: setattr(ort.SessionOptions(), "enable_profiling", True),
        "terminate": lambda: setattr(ort.RunOptions(), "terminate", True),
        "session.x": lambda: ort.SessionOptions().add_session_config_entry("session.x", "1"),
        "speed": lambda: ort.InferenceSession(
            model, None, [("CPUExecutionProvider", {"speed": 1})]
        ),
        "OtherProvider": lambda: ort.InferenceSession(model, providers=["OtherProvider"]),
        "thrice": lambda: session.run(["thrice"], {"x": X}),
        "buffer_ptr": lambda: session.io_binding().bind_output("twice", buffer_ptr=X.ctypes.data),
        "another library": lambda: session.io_binding().bind_ortvalue_output("twice", shared),
        "cannot update": lambda: ort.OrtValue.from_dlpack(X.copy()).update_inplace(X),
        "the shape": lambda: shared.update_inplace(X[0]),
    }
    for name, call in refused.items():
        with pytest.raises(ValueError, match=name):
            call()


def test_a_damaged_model_is_an_error():
    whole = content(LABELLED)
    for length in range(0, len(whole) - 60, 23):
        with pytest.raises((ValueError, tn.Error)):
            turnout.ort.InferenceSession(whole[:length])
