"""Random operators draw anew on each run and each pass, and a seed fixes the sequence."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_harness import PROGRAM, parse

import turnout as tn

INPUTS = {"x": np.full((1, 64), 0.5, np.float32), "on": np.array(True), "n": np.array(3)}
SIGNATURE = "(float[1,64] x, bool on, int64 n) => (y)"
NODES = {
    "RandomNormal": "RandomNormal<SEED shape=[64]>()",
    "RandomUniform": "RandomUniform<SEED shape=[64]>()",
    "RandomNormalLike": "RandomNormalLike<SEED dtype=1>(x)",
    "RandomUniformLike": "RandomUniformLike<SEED dtype=1>(x)",
    "Bernoulli": "Bernoulli<SEED dtype=1>(x)",
    "Multinomial": "Multinomial<SEED sample_size=64>(x)",
    "Dropout": "Dropout<SEED ratio=0.5>(x, , on)",
}
DRAW = "RandomUniform<SEED shape=[4]>()"


def loop(body, count="n", goes_on="Identity(c)"):
    return (
        f"Loop({count}, on) <body = b (int64 i, bool c) => (bool d, r) "
        f"{{ d = {goes_on} r = {body} }}>"
    )


def scan(body):
    return f"Scan(rows) <num_scan_inputs=1, body = b (row) => (s) {{ s = {body} }}>"


def branch(body):
    side = f"side () => (u) {{ u = {body} }}"
    return f"If(on) <then_branch = {side}, else_branch = {side}>"


GROWING = f"""last, y = Loop(three, on, x) <body = b (int64 i, bool c, s) => (bool d, t, r)
    {{ d = Identity(c) t = Concat<axis=0>(s, s) r = {DRAW} }}>"""
MAPPED = f"""all = SequenceConstruct(x, x, x)
    mapped = SequenceMap(all) <body = b (s) => (r) {{ r = {DRAW} }}>
    y = ConcatFromSequence<axis=0>(mapped)"""
# By name, the nodes, and how often they draw four numbers.
NESTS = {
    "loop": (f"y = {loop(DRAW)}", 3),
    "loop that may end early": (f"y = {loop(DRAW, goes_on='Less(i, n)')}", 3),
    "loops": (f"y = {loop(loop(DRAW, 'three'))}", 9),
    "branch": (f"y = {branch(DRAW)}", 1),
    "branch in a loop": (f"y = {loop(branch(DRAW))}", 3),
    "scan in a loop": (f"y = {loop(scan(DRAW))}", 6),
    "function in a scan": (f"y = {scan('own.Draw()')}", 2),
    "unrolled loop": (GROWING, 3),
    "sequence": (MAPPED, 3),
}


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch, kernel_cache):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TURNOUT_CACHE_DIR", str(kernel_cache))


def saved(nodes, seeded, signature=SIGNATURE, opset=18):
    constants = "<float[2,1] rows = {0, 0}, int64 three = {3}>"
    function = f'<domain: "own", opset_import: ["": {opset}]> Draw () => (v) {{ v = {DRAW} }}'
    seed = "seed=7," if "Dropout" in nodes else "seed=7.0,"
    text = f"{signature} {constants} {{ {nodes} }} {function}"
    model = parse(text.replace("SEED", seed if seeded else ""), opset)
    model.opset_import.add(domain="own", version=1)
    onnx.save(model, "m.onnx")
    return "m.onnx"


def runs(model, count=3, inputs=INPUTS):
    return [model.run(inputs)["y"].tobytes() for _ in range(count)]


@pytest.mark.parametrize("seeded", [False, True], ids=["unseeded", "seeded"])
@pytest.mark.parametrize("name", NODES)
def test_runs_differ_and_a_seed_repeats_them(name, seeded):
    path = saved(f"y = {NODES[name]}", seeded)
    first, second = (runs(tn.load(path, "cpu")) for _ in range(2))
    assert len(set(first)) == 3
    assert first == second if seeded else not set(first) & set(second)


@pytest.mark.parametrize("seeded", [False, True], ids=["unseeded", "seeded"])
@pytest.mark.parametrize("name", NESTS)
def test_passes_differ(name, seeded):
    nodes, count = NESTS[name]
    model = tn.load(saved(nodes, seeded), "cpu")
    rows = np.concatenate([model.run(INPUTS)["y"].numpy().reshape(-1, 4) for _ in range(3)])
    assert len(np.unique(rows, axis=0)) == len(rows) == 3 * count


def test_samples_of_a_batched_scan_differ():
    nodes = f"y = Scan(, z) <num_scan_inputs=1, body = b (row) => (s) {{ s = {DRAW} }}>"
    model = tn.load(saved(nodes, True, "(float[2,3,1] z) => (y)", opset=8), "cpu")
    rows = model.run({"z": np.zeros((2, 3, 1), np.float32)})["y"].numpy().reshape(-1, 4)
    assert len(np.unique(rows, axis=0)) == 6


def test_nodes_without_a_seed_differ_whatever_their_names():
    path = saved(
        f"a = {DRAW} b = {DRAW} c = own.Draw() d = own.Draw() y = Concat<axis=0>(a, b, c, d)", False
    )
    model = onnx.load(path)
    for node in model.graph.node:
        node.name = "same"
    onnx.save(model, path)
    assert len(np.unique(tn.load(path, "cpu").run(INPUTS)["y"].numpy().reshape(4, 4), axis=0)) == 4


def test_a_loop_that_ends_by_chance_stacks_the_draws_that_ended_it():
    nodes = """y = Loop(, on) <body = b (int64 i, bool c) => (bool d, r)
        { r = RandomUniform<shape=[1]>() limit = Constant<value_float=0.8>()
          d = Less(r, limit) }>"""
    model = tn.load(saved(nodes, False), "cpu")
    for _ in range(20):
        *earlier, last = model.run(INPUTS)["y"].numpy().ravel()
        assert max(earlier, default=0) < np.float32(0.8) <= last


def test_every_device_and_a_dump_start_the_same_sequence(turnout):
    path = saved(NESTS["scan in a loop"][0], True)
    expected = tn.load(path, "cpu").run(INPUTS)["y"].numpy()
    assert turnout.command("dump", path, "--after", "import", "-o", "m.tir").returncode == 0
    for source in (path, "m.tir"):
        np.testing.assert_array_equal(turnout.run(Path(source), INPUTS)["y"], expected)


@pytest.mark.parametrize("backend", ["cpu", "vulkan", "cuda"])
def test_a_plan_keeps_the_sequence_however_it_is_run(backend, device_names):
    if not any(name.startswith(backend) for name in device_names):
        pytest.skip(f"no {backend} device")
    path = saved(f"y = {loop(DRAW)}", True)
    expected = runs(tn.load(path, "cpu"), 12)
    tn.compile(path, "m.plan", device=backend)
    model = tn.load("m.plan", backend)
    assert [port.name for port in model.inputs] == list(INPUTS)
    model.warm_up(INPUTS)
    futures = [model.submit(INPUTS) for _ in range(4)]
    assert [future.result()["y"].tobytes() for future in futures] == expected[:4]
    with ThreadPoolExecutor(4) as pool:
        together = [found for (found,) in pool.map(lambda _: runs(model, 1), range(8))]
    assert sorted(together) == sorted(expected[4:])


def test_sessions_and_recompilations_go_on_in_the_sequence():
    expected = runs(tn.load(saved(f"y = {DRAW}", True), "cpu"), 4)
    signature = "(float[1,64] x, bool on, int64 n) => (y, next)"
    model = tn.load(saved(f"y = {DRAW} next = Neg(x)", True, signature), "cpu", state={"x": "next"})
    given = {"on": INPUTS["on"], "n": INPUTS["n"]}
    found = runs(model, 1) + runs(model.session(), 2, given) + runs(model.session(), 1, given)
    assert found == expected

    path = saved(f"y = {DRAW} z = ReduceSum(x, a)", True, "(float[1,64] x, int64[1] a) => (y, z)")
    model = tn.load(path, "cpu")
    found = [runs(model, 1, {"x": INPUTS["x"], "a": np.array([i % 2])})[0] for i in range(4)]
    assert found == expected


def test_the_tools_take_such_a_model():
    path = saved(f"y = {NODES['RandomNormalLike']}", False)
    for words in (
        "compare",
        "bench --seconds 0 --resident",
        "profile --seconds 0",
        "calibrate --check",
    ):
        command = [PROGRAM, *words.split(), path, "--device", "cpu", "--json"]
        assert json.loads(subprocess.check_output(command)), words
