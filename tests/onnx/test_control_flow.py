"""Branches, loops, sequences, optionals, functions and sizes that depend on data."""

import json

import numpy as np
import onnx
import pytest
from onnx_harness import assert_same, f32, i64, parse, run_onnx_runtime

X = np.arange(12, dtype=np.float32).reshape(4, 3) / 7 - 0.5
YES, NO = np.array(True), np.array(False)

MODELS = {
    "branches_of_different_sizes": (
        """(float[n, 3] x, bool c) => (y) { z = If(c) <
            then_branch = a () => (t) { t = Concat<axis=0>(x, x) },
            else_branch = b () => (e) { e = ReduceSum<keepdims=1>(x) }>
          y = Tanh(z) }""",
        [{"x": X, "c": YES}, {"x": X, "c": NO}],
    ),
    "branch_whose_size_depends_on_data": (
        """(float[n, 3] x, bool c) => (y) <int64 zero = {0}, int64 one = {1}> { y = If(c) <
            then_branch = a () => (t) {
              top = ReduceMax<keepdims=0>(x)  count = Cast<to=7>(top)
              t = Range(zero, count, one) },
            else_branch = b () => (e) { e = Shape(x) }> }""",
        [{"x": X * 9, "c": YES}, {"x": X, "c": NO}],
    ),
    "branches_of_different_ranks": (
        """(float[n, m] x) => (y) <int64[1] one = {1}> {
          last = Shape<start=1>(x)  c = Equal(last, one)
          y = If(c) <then_branch = a () => (t) { t = Squeeze(x, one) },
                     else_branch = b () => (e) { e = Identity(x) }> }""",
        [{"x": X}, {"x": X[:, :1]}],
    ),
    "counted_loop": (
        """(float[n, 3] x, int64 m) => (sum, rows) <float[3] start = {1, 2, 3}> {
          sum, rows = Loop(m, "", start) <body = b (int64 i, bool c, float[3] s) => (d, t, r) {
            d = Identity(c)  row = Gather(x, i)  t = Add(s, row)  r = Mul(t, t) }> }""",
        [{"x": X, "m": i64(4)}, {"x": X, "m": i64(1)}],
    ),
    "loop_that_ends_early": (
        """(float[n, 3] x, bool go) => (last, rows) <float limit = {100}> {
          last, rows = Loop("", go, x) <body = b (int64 i, bool c, float[n, 3] s) => (d, t, r) {
            t = Add(s, s)  r = ReduceMax<keepdims=0>(t)  d = Less(r, limit) }> }""",
        [{"x": X, "go": YES}, {"x": X * 1000, "go": YES}],
    ),
    "loop_that_slices_by_its_number": (
        """(float[n, 3] x, int64 m) => (rows) <int64[1] zero = {0}, int64[1] one = {1}> {
          rows = Loop(m, "") <body = b (int64 i, bool c) => (d, r) {
            d = Identity(c)  first = Unsqueeze(i, zero)  end = Add(first, one)
            r = Slice(x, first, end) }> }""",
        [{"x": X, "m": i64(3)}],
    ),
    "state_that_grows": (
        """(float[n, 3] x, int64 m, float limit) => (all) <bool go = {1}, int64[1] zero = {0}> {
          all = Loop(m, go, x) <body = b (int64 i, bool c, float[?, 3] s) => (d, t) {
            sum = ReduceSum(s, zero)  t = Concat<axis=0>(s, sum)
            top = ReduceMax<keepdims=0>(t)  d = Less(top, limit) }> }""",
        [{"x": X, "m": i64(6), "limit": f32(1e9)}, {"x": X, "m": i64(20), "limit": f32(9)}],
    ),
    "state_that_doubles": (
        """(float[n, 3] x, int64 m) => (all) {
          all = Loop(m, "", x) <body = b (int64 i, bool c, float[?, 3] s) => (d, t) {
            d = Identity(c)  t = Concat<axis=0>(s, s) }> }""",
        [{"x": X, "m": i64(3)}],
    ),
    "sequence_built_in_a_loop": (
        """(float[n, 3] x) => (y, count, second, shorter) <bool go = {1}, int64 one = {1}> {
          rows = SplitToSequence<keepdims=0>(x)  m = SequenceLength(rows)  none = SequenceEmpty()
          all = Loop(m, go, none) <body = b (int64 i, bool c, seq(float[3]) s) => (d, t) {
            d = Identity(c)  row = SequenceAt(rows, i)  e = Exp(row)
            u = SequenceInsert(s, e)  t = SequenceInsert(u, row) }>
          y = ConcatFromSequence<axis=0>(all)  count = SequenceLength(all)
          second = SequenceAt(all, one)  less = SequenceErase(all, one)
          shorter = ConcatFromSequence<axis=1, new_axis=1>(less) }""",
        [{"x": X}, {"x": X[:1]}],
    ),
    "sequence_read_in_its_loop": (
        """(float[3] x, int64 m) => (y) <int64 last = {-1}> { start = SequenceConstruct(x)
          all = Loop(m, "", start) <body = b (int64 i, bool c, seq(float[3]) s) => (d, t) {
            d = Identity(c)  before = SequenceAt(s, last)  e = Sin(before)
            t = SequenceInsert(s, e) }>
          y = ConcatFromSequence<axis=0, new_axis=1>(all) }""",
        [{"x": X[0], "m": i64(5)}, {"x": X[0], "m": i64(0)}],
    ),
    "sequence_of_different_shapes": (
        """(float[n, 3] x) => (y) <int64[2] parts = {1, 2}, int64 zero = {0}> {
          two = SplitToSequence<axis=1>(x, parts)  three = SequenceInsert(two, x, zero)
          mapped = SequenceMap(three) <body = b (float[?, ?] e) => (float[?, ?] r) { r = Neg(e) }>
          y = ConcatFromSequence<axis=1>(mapped) }""",
        [{"x": X}],
    ),
    "optional_state": (
        """(float[3] x, int64 m) => (y, has) { none = Optional<type = float[3]>()
          last = Loop(m, "", none) <body = b (int64 i, bool c, optional(float[3]) s) => (d, t) {
            d = Identity(c)  filled = OptionalHasElement(s)
            next = If(filled) <
              then_branch = a () => (u) { v = OptionalGetElement(s)  u = Add(v, x) },
              else_branch = e () => (w) { w = Neg(x) }>
            t = Optional(next) }>
          has = OptionalHasElement(last)  y = OptionalGetElement(last) }""",
        [{"x": X[0], "m": i64(4)}],
    ),
    "scan": (
        """(float[n, 3] x, float[n] start) => (sum, rows) <float half = {0.5}> {
          sum, rows = Scan(start, x) <num_scan_inputs = 1, scan_input_axes = [1],
            scan_input_directions = [1], scan_output_axes = [1], scan_output_directions = [1],
            body = b (float[n] s, float[n] column) => (float[n] t, float[n] r) {
              t = Add(s, column)  r = Mul(t, half) }> }""",
        [{"x": X, "start": X[:, 0]}],
    ),
    "sizes_from_computed_values": (
        """(float[n, 3] x) => (y, z) <int64 zero = {0}, int64 one = {1}, int64[1] first = {0}> {
          top = ReduceMax<keepdims=0>(x)  count = Cast<to=7>(top)  steps = Range(zero, count, one)
          sum = ReduceSum(steps)  own = Shape(x)  shape = Concat<axis=0>(sum, own)
          y = Expand(x, shape)  z = ReduceSum(y, first) }""",
        [{"x": X * 5}, {"x": X}, {"x": X * 0}],
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_matches_onnx_runtime(turnout, name):
    text, input_sets = MODELS[name]
    model = parse(text)
    for inputs in input_sets:
        assert_same(turnout.run(model, inputs), run_onnx_runtime(model, inputs))


UNROLLED = {"branches_of_different_ranks", "state_that_doubles"}


@pytest.mark.parametrize("name", MODELS)
def test_one_plan_serves_all_inputs_unless_the_structure_depends_on_them(reference, name):
    text, input_sets = MODELS[name]
    source, plan = reference.folder / "source.onnx", reference.folder / "model.plan"
    onnx.save(parse(text), source)
    result = reference.command("compile", source, "--target", "cpu", "-o", plan)
    if name in UNROLLED:
        assert "give example inputs" in result.stderr
        return
    assert result.returncode == 0, result.stderr
    reference.device_flags = ()
    for inputs in input_sets:
        assert_same(reference.run(plan, inputs), run_onnx_runtime(parse(text), inputs))


def test_a_plan_refuses_other_values_than_it_was_compiled_for(reference):
    model = parse("(float[n, 3] x, int64[1] axes) => (y) { y = ReduceSum<keepdims=0>(x, axes) }")
    folder, plan = reference.folder, reference.folder / "model.plan"
    assert_same(reference.run(model, {"x": X, "axes": i64([1])}), {"y": X.sum(1)})
    flags = ("--inputs", folder / "inputs.npz", "--target", "cpu", "-o", plan)
    assert reference.command("compile", folder / "model.onnx", *flags).returncode == 0
    reference.device_flags = ()
    assert_same(reference.run(plan, {"x": X[:2], "axes": i64([1])}), {"y": X[:2].sum(1)})
    error = reference.refusal(plan, {"x": X, "axes": i64([0])})
    assert "compiled for another value of 'axes' than 0" in error


def test_a_branch_that_cannot_run_is_an_error_only_if_it_is_taken(turnout):
    model = parse("""(float[4, 3] x, bool c) => (y) { y = If(c) <
        then_branch = a () => (t) { t = MatMul(x, x) },
        else_branch = b () => (e) { e = Neg(x) }> }""")
    assert_same(turnout.run(model, {"x": X, "c": NO}), {"y": -X})
    assert "the branch that is taken cannot run" in turnout.refusal(model, {"x": X, "c": YES})


def test_a_size_that_cannot_be_is_refused_when_it_is_computed(turnout):
    model = parse("""(float[2] x) => (y) { shape = Cast<to=7>(x)  y = ConstantOfShape(shape) }""")
    assert "is -2, outside its bounds" in turnout.refusal(model, {"x": f32([3, -2])})
    model = parse("(float[2] x, float[6] v) => (y) { s = Cast<to=7>(x)  y = Reshape(v, s) }")
    assert "element counts differ" in turnout.refusal(model, {"x": f32([4, 2]), "v": X.flat[:6]})


def test_the_tools_take_sizes_that_depend_on_data(reference):
    path = reference.folder / "model.onnx"
    onnx.save(parse(MODELS["sizes_from_computed_values"][0]), path)
    for command in ("explain", "profile", "bench", "compare"):
        result = reference.command(command, path, "--device", "cpu", "--json")
        assert result.returncode == 0, result.stderr
        assert json.loads(result.stdout)
    assert reference.command("dump", path, "-o", reference.folder / "page.html").returncode == 0


FUNCTIONS = """<ir_version: 10, opset_import: ["": 18, "own": 1]>
    g (float[n, 3] x) => (y, z) { y = own.Twice<slope = 0.5>(x)  z = own.Leak(x) }
    <domain: "own", opset_import: ["": 18, "own": 1]>
    Twice <slope> (x) => (y) {
      t = own.Leak<alpha: float = @slope>(x)  y = own.%s<alpha: float = @slope>(t) }
    <domain: "own", opset_import: ["": 18]>
    Leak <alpha: float = 0.25> (x, unused) => (y) { y = LeakyRelu<alpha: float = @alpha>(x) }"""


def test_functions_take_attributes_from_their_calls_and_their_defaults(turnout):
    outputs = turnout.run(onnx.parser.parse_model(FUNCTIONS % "Leak"), {"x": X})
    assert_same(outputs, {name: np.maximum(X, X / 4) for name in "yz"})


def test_a_function_that_calls_itself_is_refused(reference):
    model = onnx.parser.parse_model(FUNCTIONS % "Twice")
    assert "nest deeper than" in reference.refusal(model, {"x": X})


def test_an_unknown_operator_in_a_branch_is_listed(reference):
    model = parse("""(bool c) => (y) { y = If(c) <
        then_branch = a () => (t) { t = Unheard(c) },
        else_branch = b () => (e) { e = Not(c) }> }""")
    assert "unsupported operators: Unheard" in reference.refusal(model, {"c": YES})
