"""The options of lazy work, and its telemetry."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import turnout as tn

EXAMPLES = Path(__file__).resolve().parents[2] / "build" / "example-kernels"
ROWS = np.random.default_rng(0).normal(size=(64, 50)).astype(np.float32)


def kernels_of(result):
    tn.reset_telemetry()
    tn.eval(result)
    return tn.telemetry()["kernels"]


def own_softmax(tmp_path, precision):
    """A folder whose kernel wins wherever the options admit it."""
    folder = shutil.copytree(EXAMPLES, tmp_path / "kernels")
    text = (folder / "cpu.toml").read_text()
    text = text.replace("efficiency = 0.03", "efficiency = 100\ncost.launches = 0")
    (folder / "cpu.toml").write_text(text.replace("ulps = 1, repeatable = true", precision))
    return [folder]


@pytest.fixture
def rough(tmp_path):
    return own_softmax(tmp_path, "ulps = 1000, repeatable = true")


@pytest.fixture
def gpu(device):
    if device == "cpu":
        pytest.skip("it needs a second device")
    return device


def test_a_users_kernel_runs_on_a_lazy_tensor():
    x = tn.asarray(ROWS)
    with tn.options(contracts=[EXAMPLES], max_ulps=1):
        y = tn.nn.softmax(x)
    assert list(kernels_of(y)) == ["example.softmax"]
    powers = np.exp(ROWS.astype(np.float64))
    exact = powers / powers.sum(axis=1, keepdims=True)
    np.testing.assert_array_max_ulp(y.numpy(), exact.astype(np.float32), 1)


def test_options_belong_to_what_is_recorded_in_the_block(rough):
    x = tn.asarray(ROWS)
    before = tn.nn.softmax(x)
    with tn.options(contracts=rough, precision="fast"):
        assert "example.softmax" not in kernels_of(before)
        inside = tn.nn.softmax(tn.nn.softmax(x))
    assert kernels_of(tn.nn.softmax(inside))["example.softmax"]["launches"] == 2
    assert tn.telemetry()["runs"] == 2


def test_blocks_nest_and_end_with_an_error(rough):
    def is_used():
        return "example.softmax" in kernels_of(tn.nn.softmax(tn.asarray(ROWS)))

    with tn.options(contracts=rough):
        assert not is_used()
        with tn.options(max_ulps=2000):
            with tn.options(tune=None, driver_only=True):
                assert is_used()
            with pytest.raises(KeyError), tn.options(precision="accurate"):
                assert not is_used()
                raise KeyError
            assert is_used()


def test_deterministic_bars_a_kernel_that_does_not_repeat(tmp_path):
    x = tn.asarray(ROWS)

    def careful(x):
        with tn.options(deterministic=True):
            x = x * 2
        return tn.nn.softmax(x)

    with tn.options(contracts=own_softmax(tmp_path, "ulps = 1, repeatable = false")):
        assert "example.softmax" in kernels_of(careful(x))
        assert "example.softmax" not in kernels_of(tn.jit(careful)(x))


@pytest.mark.parametrize("symbolic", [False, True])
def test_deterministic_results_do_not_depend_on_earlier_shapes(symbolic, device):
    values = np.random.default_rng(0).normal(size=(2, 40_000)).astype(np.float32)

    def bits_after(*lengths):
        tn.release_memory()
        sums = tn.jit(lambda x: tn.sum(tn.sin(x), axis=1), symbolic={0: [1]} if symbolic else None)
        with tn.options(deterministic=True):
            found = [sums(tn.asarray(values[:, :n], device=device)).numpy() for n in lengths]
        return found[-1].tobytes()

    assert bits_after(40_000) == bits_after(9, 11, 40_000) == bits_after(33_000, 40_000)


def test_a_deterministic_window_moves_without_compiling():
    x = tn.asarray(ROWS)
    before = tn.statistics().compilations
    with tn.options(deterministic=True):
        for start in range(6):
            found = tn.cos(x[start : start + 7]) + x[start]
            expected = np.cos(ROWS[start : start + 7]) + ROWS[start]
            np.testing.assert_allclose(found.numpy(), expected, atol=1e-6)
    assert tn.statistics().compilations == before + 1


def test_jit_takes_options_and_the_strictest_win_in_one_function(rough):
    x = tn.asarray(ROWS)
    fast = tn.jit(tn.nn.softmax, contracts=rough, precision="fast")
    assert "example.softmax" in kernels_of(fast(x))
    assert "example.softmax" in kernels_of(tn.jit(fast)(x))
    assert "example.softmax" not in kernels_of(tn.jit(lambda x: tn.exp(fast(x)))(x))
    assert "example.softmax" not in kernels_of(tn.cond(x[0, 0] < 9, fast, tn.exp, x))

    plain = tn.jit(tn.nn.softmax)
    for _ in range(2):
        assert "example.softmax" not in kernels_of(plain(x))
        with tn.options(contracts=rough, precision="fast"):
            assert "example.softmax" in kernels_of(plain(x))


def test_compute_rounds_the_products_of_a_block():
    a = tn.asarray(ROWS)
    rounded = tn.astype(tn.astype(a, tn.bfloat16), tn.float32).numpy()
    tn.reset_telemetry()
    with tn.options(compute="bf16"):
        half = a @ a.T
        jitted = tn.jit(tn.matmul)(a, a.T)
    tn.eval(half, jitted, whole := a @ a.T)
    assert tn.telemetry()["runs"] == 1
    np.testing.assert_allclose(whole.numpy(), ROWS @ ROWS.T, atol=1e-4)
    np.testing.assert_array_equal(half.numpy(), jitted.numpy())
    np.testing.assert_allclose(half.numpy(), rounded @ rounded.T, rtol=2**-8, atol=1e-4)
    assert np.abs(half.numpy() - whole.numpy()).max() > 1e-2


def test_tune_keeps_times(tmp_path, monkeypatch):
    monkeypatch.setenv("TURNOUT_CACHE_DIR", str(tmp_path))
    a = tn.asarray(ROWS)
    with tn.options(tune=True):
        np.testing.assert_allclose((a @ a.T).numpy(), ROWS @ ROWS.T, atol=1e-4)
    assert list(tmp_path.rglob("tun*"))


@pytest.mark.parametrize(
    "enter", [lambda **o: tn.options(**o).__enter__(), lambda **o: tn.jit(abs, **o)(1.0)]
)
def test_what_makes_no_sense_is_refused(enter, tmp_path):
    for name, value in [("threads", 2), ("mmap", False), ("dims", {"n": 1}), ("state", {})]:
        with pytest.raises(ValueError, match=f"the option {name} applies to a model"):
            enter(**{name: value})
    with pytest.raises(TypeError, match=r"no option 'precison'.*precision"):
        enter(precison="fast")
    with pytest.raises(ValueError, match="accurate or fast"):
        enter(precision="rough")
    with pytest.raises(ValueError, match="not both"):
        enter(precision="fast", max_ulps=3)
    with pytest.raises(ValueError, match="f16 or bf16"):
        enter(compute="f32")
    with pytest.raises(tn.Error, match="abacus"):
        enter(device="abacus")
    with pytest.raises(tn.Error, match="absent"):
        enter(contracts=[tmp_path / "absent"])


def test_compile_takes_only_its_own_options(tmp_path):
    inputs = {"x": np.ones(3, np.float32)}
    with pytest.raises(ValueError, match="give them to compile"):
        tn.compile(tn.jit(tn.exp, deterministic=True), tmp_path / "f.plan", inputs=inputs)
    with tn.options(precision="fast"):
        tn.compile(tn.exp, tmp_path / "f.plan", inputs=inputs, device="cpu")


def test_a_named_device_takes_unpinned_work_and_keeps_its_operands(gpu):
    table = tn.asarray(np.ones(1 << 18, np.float32))
    x = tn.zeros(())
    tn.reset_telemetry()
    with tn.options(device=gpu):
        for _ in range(5):
            x = table + x
            tn.eval(x)
        assert (table.to_device("cpu") * 2).device == "cpu"
    assert (x.device, x.is_pinned, table.device) == (gpu, False, "cpu")
    assert 1 << 20 <= tn.telemetry()["bytes_to_device"] < 1.1 * (1 << 20)
    assert tn.telemetry()["bytes_to_host"] == 0
    assert (x + 1).device == "cpu"
    assert ((x + 1).numpy() == 6).all()

    del x
    before = tn.memory_use(gpu).in_use
    tn.release_memory()
    assert tn.memory_use(gpu).in_use <= before - (1 << 20)
    assert table[0].item() == 1


def test_one_function_cannot_name_two_devices(gpu):
    inner = tn.jit(tn.exp, device=gpu)
    x = tn.asarray(ROWS)
    assert tn.jit(lambda x: inner(x) + 1)(x).device == gpu
    with pytest.raises(ValueError, match=f"name the devices .*{gpu}"):
        tn.jit(lambda x: inner(x) + 1, device="cpu")(x)


def test_an_optimizer_step_follows_the_options(gpu):
    params = {"w": tn.asarray(np.ones(100, np.float32))}
    optimizer = tn.optim.SGD(lr=0.25, momentum=0.5)
    with tn.options(device=gpu):
        for _ in range(2):
            params = optimizer.step(params, tn.grad(lambda p: tn.sum(p["w"]))(params))
    assert (params["w"].device, params["w"].is_pinned) == (gpu, False)
    assert (params["w"].numpy() == 0.375).all()


def test_an_optimizer_step_with_a_choice_follows_the_gradients(gpu):
    params, optimizer = [tn.asarray(np.ones(100, np.float32))], tn.optim.Adam()
    for device in (gpu, "cpu"):
        with tn.options(device=device):
            gradients = [params[0] * 2]
        with tn.options(device=f"cpu,{gpu}"):
            params = optimizer.step(params, gradients)
        assert params[0].device == device


@pytest.mark.parametrize("size", [100, 300_000])
def test_auto_is_right_wherever_it_runs(device, size):
    data = np.linspace(0, 1, size, dtype=np.float32)
    x, table, expected = tn.asarray(data), tn.asarray(data), data
    for allowed in ("auto", f"cpu,{device}"):
        with tn.options(device=allowed):
            for turn in range(20):
                x, expected = tn.tanh(x + table), np.tanh(expected + data)
                assert turn % 3 or tn.mean(x).item() == pytest.approx(expected.mean(), rel=1e-4)
                tn.eval(x)
            assert (table.to_device(device) + 1).device == device
    np.testing.assert_allclose(x.numpy(), expected, atol=1e-5)


def test_work_leaves_a_device_that_is_full(gpu):
    x = tn.asarray(np.ones(1 << 18, np.float32))
    tn.release_memory()
    tn.set_memory_limit("cpu", tn.memory_use("cpu").in_use)
    try:
        with tn.options(device=f"cpu,{gpu}"):
            y = x + 1
        assert y.device == gpu
    finally:
        tn.set_memory_limit("cpu", 2**63 - 1)
    assert (y.numpy() == 2).all()


def test_telemetry_outlives_plans(device):
    x = tn.asarray(ROWS, device=device)
    tn.reset_telemetry()
    tn.time_kernels()
    try:
        for _ in range(3):
            tn.eval(tn.exp(x))
            tn.eval(tn.sin(x))
    finally:
        tn.time_kernels(False)
    counts = tn.telemetry()
    assert (counts["runs"], counts["launches"], counts["runs_by_route"]) == (6, 6, {device: 6})
    assert [launch["node"] for launch in counts["recent"]] == ["exp", "sin"] * 3
    assert all(kernel["microseconds"] > 0 for kernel in counts["kernels"].values())
    tn.release_memory()
    assert tn.telemetry() == counts
    tn.reset_telemetry()
    assert tn.telemetry()["runs"] == 0 and not tn.telemetry()["kernels"]
