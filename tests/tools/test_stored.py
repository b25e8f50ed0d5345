"""What the first release wrote still opens. Never write the files in stored/ again."""

import re

import launches
import numpy as np
import pytest
from test_command_line import TURNOUT, call
from test_plans import STORED, require

import turnout as tn


@pytest.mark.parametrize("device", ["cpu", "vulkan", "cuda"])
def test_a_plan_keeps_its_state(device):
    require(device)
    session = tn.load(STORED / "state1.plan", device).session()
    totals = [session.run({"value": [2.0], "position": i})["total"].item() for i in range(4)]
    assert totals == [2, 6, 12, 20]


def test_the_tools_show_a_plan_with_library_calls():
    listing = call(TURNOUT, "dump", STORED / "libraries1.plan", "--format", "plan")
    for kernel in "cublaslt.matmul stored.conv cudnn.attention cufft.fft cusolver.cholesky".split():
        assert kernel in listing


def launch_data(plan):
    return re.findall(r"  ((?:\w+ )?{.*})$", call(TURNOUT, "dump", plan, "--format", "plan"), re.M)


@pytest.mark.parametrize(
    ("stored", "compile_again"),
    [("lapack1.plan", launches.compile_factors), ("launches1.plan", launches.compile_launches)],
)
def test_migrated_library_calls_are_those_of_a_new_plan(tmp_path, stored, compile_again):
    compile_again(tmp_path / "new.plan")
    plans = [STORED / stored, tmp_path / "new.plan"]
    assert [plan.read_bytes()[8] for plan in plans] == [1, 2]
    old, new = ({data for data in launch_data(plan) if data[0] != "{"} for plan in plans)
    assert len(old) >= 7
    assert old == new


def test_migrated_launch_data_has_the_values_of_its_function():
    found = set(launch_data(STORED / "launches1.plan"))
    assert found >= {
        "{shared_bytes = 98304, waits_by_itself = true, architecture = sm_90a}",
        "{shared_bytes = 0, waits_by_itself = true}",
        "cufft {dtype = complex128, rows = 24*n, length = 40, inverse = true, real = false, "
        "outer = []}",
        "cudnn {samples = 6, input_channels = 10, output_channels = 12, input = [33, 37], "
        "output = [18, 11], window = [7, 5], padding = [4, 1], strides = [2, 3], "
        "dilations = [1, 2], algorithm = 0}",
        "cublaslt {operands = f64, result = f64, batches = n, rows = 24, columns = 56, depth = 40, "
        "left_transposed = true, right_transposed = false, shares_right = true, tf32 = false, "
        "algorithm = 0}",
    }


def test_a_plan_with_calls_of_lapack_runs():
    x = np.random.default_rng(0).random((4, 7, 5), np.float32)
    found = tn.load(STORED / "lapack1.plan").run({"x": x})
    for name, expected in launches.factors(tn.asarray(x)).items():
        np.testing.assert_allclose(found[name], expected, atol=1e-5, err_msg=name)


@pytest.mark.parametrize("version", [1, 2])
def test_a_plan_with_every_kind_of_cuda_launch_runs(tmp_path, version):
    require("cuda")
    plan = STORED / "launches1.plan"
    if version == 2:
        launches.compile_launches(plan := tmp_path / "new.plan")
    try:
        model = tn.load(plan, "cuda")
    except tn.Error as error:
        if "warpgroup_matrices" not in str(error) and "is for cuda sm_90" not in str(error):
            raise
        pytest.skip("the GPU is not sm_90")
    random = np.random.default_rng(0)
    inputs = {
        port.name: tn.astype(
            tn.asarray(random.normal(0, 0.25, [2 if size == "n" else size for size in port.shape])),
            port.dtype,
        )
        for port in model.inputs
    }
    found = model.run(inputs)
    rough = {"bf16", "f16", "tf32", "attention", "causal", "warpgroups"}
    for name, expected in launches.launches(**inputs).items():
        got, wanted = (tn.astype(y, tn.complex128).numpy() for y in (found[name], expected))
        if name == "qr":  # the signs of its rows are free
            got, wanted = np.abs(got), np.abs(wanted)
        bound = (1e-2 if name in rough else 1e-4) * np.abs(wanted).max()
        np.testing.assert_allclose(got, wanted, atol=bound, err_msg=name)


def test_a_plan_with_cuda_library_calls_runs():
    require("cuda")
    model = tn.load(STORED / "libraries1.plan", "cuda")
    random = np.random.default_rng(0)
    a, signal, square = (
        random.random(s, np.float32) for s in [(2048,) * 2, (256, 4096), (1024,) * 2]
    )
    q = np.broadcast_to(random.random((4, 16, 1, 64)), (4, 16, 2048, 64)).astype(np.float16)
    images = {"image": np.ones((8, 64, 32, 32), "f"), "weights": np.ones((64, 64, 3, 3), "f")}
    h = np.eye(4096, dtype=np.float16) * 2
    found = model.run({"a": a, "h": h, "q": q, "signal": signal, "square": square, **images})
    np.testing.assert_allclose(found["product"], a @ a, rtol=1e-4)
    np.testing.assert_array_equal(found["half_product"], h * 2)
    np.testing.assert_allclose(found["conv"].numpy()[:, :, 1:-1, 1:-1], 576, rtol=1e-4)
    np.testing.assert_allclose(found["attention"], q, atol=2e-3)
    np.testing.assert_allclose(found["spectrum"], np.abs(np.fft.fft(signal)), atol=1e-2)
    factor = found["factor"].numpy()
    np.testing.assert_allclose(
        factor @ factor.T, square @ square.T + 1024 * np.eye(1024), rtol=1e-4
    )


def test_a_routed_text_graph_with_gradients_and_loops_runs():
    def loss(q, k, v):
        return tn.sum(tn.nn.scaled_dot_product_attention(q, k, v, is_causal=True) ** 2)

    inputs = dict(
        zip("qkv", np.random.default_rng(0).random((3, 2, 5, 4), np.float32), strict=True)
    )
    found = tn.load(STORED / "gradient1.tir", "cpu").run(inputs)
    for name, expected in zip("qkv", tn.grad(loss, (0, 1, 2))(*inputs.values()), strict=True):
        np.testing.assert_allclose(found[f"d{name}"], expected, atol=1e-5)


def test_contracts_are_read():
    listing = call(TURNOUT, "contracts", "--contracts", STORED / "contracts1")
    assert "stored.gelu" in listing
    assert "stored.conv" in listing


def pair(first):
    return tn.asarray([first, first + 1.0])


@pytest.mark.parametrize(
    ("file", "make", "params"),
    [
        (
            "adam1.safetensors",
            lambda: tn.optim.Adam(lr=0.1),
            {"w": pair(1), "layers": [{"b": pair(3)}, {"b": pair(5)}]},
        ),
        (
            "rmsprop1.npz",
            lambda: tn.optim.RMSprop(lr=0.1, momentum=0.5, centered=True),
            [pair(1), pair(3)],
        ),
    ],
)
def test_optimizer_state_continues(file, make, params):
    """It was saved after two steps whose gradients were the parameters."""
    ongoing, restored = make(), make()
    for _ in range(2):
        params = ongoing.step(params, params)
    restored.load_state_dict(tn.load_weights(STORED / file))
    for optimizer in (ongoing, restored):
        optimizer.step(params, params)
    assert restored.state_dict().keys() == ongoing.state_dict().keys()
    for name, expected in ongoing.state_dict().items():
        np.testing.assert_allclose(restored.state_dict()[name], expected, rtol=1e-5)
