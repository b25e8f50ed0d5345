"""Functions that are traced once for all sizes, and integer arguments that become symbols."""

import re
import resource
import warnings
from pathlib import Path

import numpy as np
import pytest
from open_size_cases import ELEMENTWISE, NAMES, OTHERS, REFUSED, WITHOUT_SIZES, operands

import turnout as tn

SIZES = (0, 1, 2, 37, 5000)
SEED = 2027
VECTOR = {"x": (tn.float32, ("n",))}


def results(expression, module, values):
    """What the expression gives, as a flat list."""
    pending = [eval(f"({expression})", NAMES | values | {"xp": module})]
    while any(isinstance(each, list | tuple) for each in pending):
        pending = [y for x in pending for y in (x if isinstance(x, list | tuple) else [x])]
    return pending


def compiled(calls, path, **options):
    """A plan of the calls, and the names of the operands that it takes."""
    examples = operands(3, SEED)
    used = {"v", *re.findall(r"\b\w\b", " ".join(calls))} & examples.keys()
    inputs = {
        name: (tn.asarray(examples[name]).dtype, ("n", *examples[name].shape[1:]))
        for name in sorted(used)
    }

    def function(*tensors):
        values = dict(zip(inputs, tensors, strict=True))
        values["n"] = values["v"].shape[0]
        return [y for call in calls for y in results(call, tn, values)]

    tn.compile(function, path, inputs=inputs, device="cpu", **options)
    return tn.load(path), list(inputs)


def check(cases, path, sizes=SIZES):
    model, used = compiled([case.split("=>")[0] for case in cases], path)
    for n in sizes:
        values = operands(n, SEED)
        given = {name: values[name] for name in used}
        try:
            with warnings.catch_warnings(action="ignore"):
                expected = [
                    (case, y)
                    for case in cases
                    for y in results(case.split("=>")[-1], np, values | {"n": n})
                ]
        except (ValueError, IndexError, ZeroDivisionError):
            assert n < 3
            with pytest.raises(tn.Error):
                model.run(given)
            continue
        found = model.run(given)
        assert len(found) == len(expected)
        for position, (case, y) in enumerate(expected):
            x = found[f"output{position}"].numpy()
            assert x.shape == np.shape(y), f"{case} at {n}"
            tolerance = 1e-6 if x.dtype == np.float32 else 1e-9
            scale = np.max(np.abs(np.nan_to_num(y * 1.0, posinf=0, neginf=0)), initial=0)
            np.testing.assert_allclose(
                x, y, tolerance, tolerance * min(scale, 1), err_msg=f"{case} at {n}"
            )


def test_elementwise_functions_match_numpy_at_any_size(tmp_path):
    check([case for case in ELEMENTWISE if "**" not in case], tmp_path / "a.plan")
    check([case for case in ELEMENTWISE if "**" in case], tmp_path / "b.plan")


@pytest.mark.parametrize("case", OTHERS)
def test_a_function_matches_numpy_at_any_size(tmp_path, case):
    check([case], tmp_path / "f.plan")


def test_square_matrices_of_an_open_order(tmp_path):
    square = "(xp.eye(n, dtype=xp.float64) + v[:, None] * v)"
    cases = [f"xp.linalg.{name}({square})" for name in ("inv", "det", "cholesky", "eigvalsh")]
    check([*cases, f"xp.linalg.solve({square}, m)"], tmp_path / "f.plan", SIZES[:-1])


@pytest.mark.parametrize("name", REFUSED)
def test_a_refusal_names_the_size_and_is_in_the_manual(tmp_path, name):
    with pytest.raises(tn.ArgumentError, match="the open size 'n'"):
        compiled([REFUSED[name]], tmp_path / "f.plan")
    assert f"`{name}`" in (Path(__file__).parents[2] / "docs/reference/models.md").read_text()


def test_every_public_function_has_a_case():
    text = " ".join(case.split("=>")[0] for case in [*ELEMENTWISE, *OTHERS, *REFUSED.values()])
    covered = {*re.findall(r"xp\.([\w.]+)", text), *WITHOUT_SIZES}
    public = {
        prefix + name
        for prefix in ("", "nn.", "linalg.", "fft.", "signal.", "random.")
        for name, value in vars(getattr(tn, prefix[:-1], tn)).items()
        if name[0] != "_" and callable(value) and not isinstance(value, type)
    }
    assert public - covered == set()


def run(function, tmp_path, x, **options):
    tn.compile(function, tmp_path / "f.plan", inputs=VECTOR, device="cpu", **options)
    return tn.load(tmp_path / "f.plan").run({"x": np.asarray(x, np.float32)})["output"].numpy()


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * 2 if x.shape[0] > 2048 else x,
        lambda x: x * 2 if x.shape[0] % 2 else x,
        lambda x: x[: min(x.shape[0], 7)],
        lambda x: x * float(x.shape[0]),
        lambda x: x * np.sqrt(x.shape[0]),
        lambda x: x + np.zeros(x.shape, np.float32),
        lambda x: sum(x[i] for i in range(x.shape[0])),
        lambda x: sum(row for row in x),
    ],
)
def test_a_question_that_the_bounds_leave_open_is_refused(tmp_path, function):
    with pytest.raises(tn.ArgumentError, match=r"the open size 'n' \(1 to 4096\)"):
        run(function, tmp_path, [1], dims={"n": (1, 4096)})


def test_the_bounds_settle_a_question(tmp_path):
    def function(x):
        return x * 2 if x.shape[0] > 2048 else x

    assert run(function, tmp_path, np.ones(3000), dims={"n": (2049, 4096)})[0] == 2
    assert run(function, tmp_path, np.ones(3), dims={"n": (1, 2048)})[0] == 1


def test_a_run_names_the_size_that_breaks_a_condition(tmp_path):
    with pytest.raises(tn.Error, match="size 7 does not divide into 3 equal parts"):
        run(lambda x: tn.split(x, 3)[0], tmp_path, np.ones(7))


def test_a_constant_can_be_read_while_compiling(tmp_path):
    assert run(lambda x: x * int(tn.sum(tn.arange(4))), tmp_path, [1, 2]).tolist() == [6, 12]


def test_a_size_is_of_no_use_after_its_trace(tmp_path):
    kept = []
    run(lambda x: kept.append(x.shape[0]) or x, tmp_path, [1])
    with pytest.raises(tn.Error, match="open size"):
        tn.zeros(kept[0])


def test_a_plan_draws_anew_on_each_run(tmp_path, device):
    def draws(generator):
        def function(x):
            return [generator().random(x.shape), generator().random(x.shape)]

        tn.compile(function, tmp_path / "f.plan", inputs=VECTOR, device=device)

        def runs():
            model = tn.load(tmp_path / "f.plan", device)
            given = {"x": np.zeros(500, np.float32)}
            return np.array([[y.numpy() for y in model.run(given).values()] for _ in range(2)])

        return runs(), runs()

    seeded, unseeded = tn.random.default_rng(1), tn.random.default_rng()
    first, second = draws(lambda: seeded)
    np.testing.assert_array_equal(first, second)
    assert np.abs(np.corrcoef(first.reshape(4, -1)) - np.eye(4)).max() < 0.2
    assert np.unique(draws(lambda: unseeded)).size > 3990
    # A function that seeds its generator has the same numbers on each call.
    first, _ = draws(lambda: tn.random.default_rng(1))
    np.testing.assert_array_equal(first[1, 0], tn.random.default_rng(1).random(500))


def counted(function, **options):
    """`function` under a symbolic jit, and a list that grows with each trace."""
    traces = []

    def tracing(*arguments):
        traces.append(None)
        return function(*arguments)

    return tn.jit(tracing, symbolic=options.pop("symbolic", {0: [0]}), **options), traces


def test_symbolic_jit_traces_and_compiles_once(device):
    def function(xp, x):
        n = x.shape[0]
        return xp.reshape(x[n // 2 :] / n, (1, n - n // 2)) + xp.arange(n - n // 2, dtype=x.dtype)

    jitted, traces = counted(lambda x: function(tn, x))
    before = tn.statistics().compilations
    for n in (9, 2, 100, 37):
        x = np.arange(n, dtype=np.float32)
        np.testing.assert_allclose(jitted(tn.asarray(x, device=device)), function(np, x), 1e-6)
    assert (len(traces), tn.statistics().compilations - before) == (1, 1)
    for n in (0, 1):
        assert jitted(tn.ones(n)).shape == (1, n)


def test_symbolic_jit_guards_a_branch():
    jitted, traces = counted(lambda x: {"long": x * 2} if x.shape[0] > 10 else [x])
    for n in (3, 20, 10, 11, 5, 300):
        y = jitted(tn.ones(n))
        assert (y["long"] if n > 10 else y[0]).numpy().tolist() == [2 if n > 10 else 1] * n
    assert len(traces) == 2


@pytest.mark.parametrize(
    "function",
    [
        lambda n: n,
        lambda n: (n / 4, n**-0.5, float(n), round(n), n << 1, divmod(n, 2), 2**n, -n, n * 0.5),
        lambda n: (
            f"{n} {n:03}",
            str(n),
            {n: 1}[int(n)],
            [0] * n,
            n.bit_length(),
            max(n, 4),
            n == 5.0,
        ),
        lambda n: (float(np.sqrt(n)), int(np.int64(3) * n), np.zeros(n).shape, list(range(n))),
    ],
)
def test_under_symbolic_jit_a_size_serves_as_an_int(function):
    jitted, _ = counted(lambda x: function(x.shape[0]))

    def plain(value):
        return pytest.approx(value.item()) if isinstance(value, tn.Tensor) else value

    for n in (3, 5, 3):
        found = jitted(tn.ones(n))
        assert ([*map(plain, found)] if isinstance(found, tuple) else found) == (
            list(expected) if isinstance(expected := function(n), tuple) else expected
        )


def test_symbolic_jit_refuses_sizes_that_do_not_suit():
    jitted, _ = counted(lambda x, y: tn.split(x + y, 2)[0], symbolic={0: [0], 1: [0]})
    assert jitted(tn.ones(4), tn.ones(4)).shape == (2,)
    for sizes in ((4, 6), (5, 5)):
        with pytest.raises(tn.Error):
            jitted(*map(tn.ones, sizes))


def test_guards_reach_through_an_inner_jit():
    inner = tn.jit(lambda x: x * 2 if x.shape[0] > 4 else x)
    jitted, _ = counted(lambda x: inner(x) + (10 if x.shape[0] % 2 else 0))
    for n in (3, 5, 4, 6, 7, 2):
        assert jitted(tn.ones(n))[0].item() == (2 if n > 4 else 1) + n % 2 * 10


@pytest.mark.parametrize(
    ("function", "first"),
    [
        (lambda xp, a, i: a[:, i], 0),
        (lambda xp, a, i: a[:, i], -150),
        (lambda xp, a, i: a[:, i : i + 10], 0),
        (lambda xp, a, i: a[:, :i] * 2, -150),
        (lambda xp, a, k: xp.roll(a, k), -150),
        (lambda xp, a, k: xp.pad(a, (0, k)), 0),
        (lambda xp, a, k: xp.tril(a, k=k), -150),
        (lambda xp, a, k: xp.tile(a[:, :2], k + 2), 0),
        (lambda xp, a, k: xp.diagonal(a, offset=k), 0),
    ],
)
def test_an_integer_that_varies_becomes_a_symbol(device, function, first):
    a = np.random.default_rng(0).normal(size=(5, 300)).astype(np.float32)
    x = tn.asarray(a, device=device)
    tn.release_memory()
    before = tn.statistics().compilations
    for i in range(first, first + 300):
        np.testing.assert_array_equal(function(tn, x, i), function(np, a, i))
    assert tn.statistics().compilations - before <= 3


def test_it_does_so_within_a_transform_too():
    x = tn.asarray(np.arange(60, dtype=np.float32))
    gradient = tn.jit(tn.grad(lambda x, i: tn.sum(x[i : i + 3] ** 2)))
    before = tn.statistics().compilations
    for i in range(50):
        np.testing.assert_array_equal(gradient(x, i), np.where(abs(x - i - 1) < 2, x * 2, 0))
    assert tn.statistics().compilations - before <= 6


def test_a_symbol_may_exceed_32_bits(device):
    x = tn.asarray(np.ones((2, 2), np.float32), device=device)
    for k in (-3, -4, 2**32 - 3, -(2**32), 2**63 - 1, -(2**63)):
        assert tn.sum(tn.tril(x, k)).item() == (4 if k > 0 else 0)
        assert tn.sum(x[k:] + 1).item() == (0 if k > 0 else 8)


def test_a_few_elements_of_a_huge_eye_take_no_memory():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    eye = tn.eye(70000)
    assert eye[-1, -2:].numpy().tolist() == [0, 1]
    assert tn.argmax(eye[tn.asarray([5, 69999])], axis=1).numpy().tolist() == [5, 69999]
    # In KiB. The whole would take 18 GiB, and a plan frees its working memory again.
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 1 << 20


@pytest.mark.parametrize("count", [3, 8, 50, 51])
def test_linspace_of_integers_rounds_down(count):
    for start, stop in ((-7, -50), (-7, 49), (0, 1), (0, 49), (3, -50)):
        found = tn.linspace(start, stop, count, dtype=tn.int64).numpy()
        np.testing.assert_array_equal(found, np.linspace(start, stop, count, dtype=np.int64))
