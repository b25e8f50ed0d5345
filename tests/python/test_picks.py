"""Gathers that their reader follows in place: the matrices of experts, and the pages of a cache."""

import numpy as np
import pytest
from test_gguf import DEPTH, ROWS, decoded, write

import turnout as tn

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def compiled(function, inputs, folder, device, **options):
    tn.compile(function, folder / "f.plan", inputs=inputs, device=device, **options)
    return tn.load(folder / "f.plan", device)


def peak(model):
    return sum(model.telemetry()["peak_bytes"].values())


@pytest.mark.parametrize("kind", ["float32", "bfloat16", "Q4_K", "Q4_K fast", "MXFP4"])
def test_products_with_experts(tmp_path, device, kind):
    name, _, precision = kind.partition(" ")
    if name.isupper():
        weights, values = tn.load_weights(write(tmp_path / "w.gguf", [name]))[name], decoded(name)
    else:
        weights = tn.astype(tn.asarray(normal(ROWS, DEPTH)), getattr(tn, name))
        values = tn.astype(weights, tn.float32).numpy()
    shape = (2, ROWS // 2, DEPTH)

    def product(x, chosen):
        return tn.tanh(x @ tn.astype(tn.reshape(weights, shape)[chosen], tn.float32).mT / 1000)

    inputs = {"x": (tn.float32, ("n", 3, "rows", DEPTH)), "chosen": (tn.int32, ("n", 3))}
    model = compiled(product, inputs, tmp_path, device, precision=precision or "accurate")
    for rows in (1, 9):
        x, chosen = normal(20, 3, rows, DEPTH), RANDOM.integers(-2, 2, (20, 3), np.int32)
        expected = np.tanh(x.astype(float) @ values.reshape(shape)[chosen].mT / 1000)
        error = model.run({"x": x, "chosen": chosen})["output"].numpy() - expected
        assert np.linalg.norm(error) < (1e-2 if precision else 2e-6) * np.linalg.norm(expected)
        if rows == 1:
            assert peak(model) < values.reshape(shape)[chosen].nbytes / 4
    # All that is picked may have more elements than 32-bit indices reach.
    many = {"x": normal(50_000, 3, 0, DEPTH), "chosen": np.zeros((50_000, 3), np.int32)}
    assert model.run(many)["output"].shape == (50_000, 3, 0, ROWS // 2)
    with pytest.raises(tn.Error, match=r"index 7 is out of range for size 2"):
        model.run({"x": x, "chosen": np.full_like(chosen, 7)})


def test_experts_that_lie_along_their_columns_and_their_gradient(device):
    x, weights, chosen = normal(4, 2, 300), normal(3, 300, 270), np.array([2, 0, 2, 1])
    on_device = tn.asarray(weights, device=device)
    np.testing.assert_allclose(x @ on_device[chosen], x @ weights[chosen], atol=1e-3)
    gradient = tn.grad(lambda x: tn.sum(x @ on_device[chosen]))(tn.asarray(x, device=device))
    np.testing.assert_allclose(gradient[:, 0], weights[chosen].sum(-1), atol=1e-3)


@pytest.mark.parametrize("kind", ["float32", "float16", "bfloat16", "mixed", "int8"])
def test_attention_over_pages(tmp_path, device, kind):
    heads, pages, page, width = 2, 40, 16, 64
    stored = {"mixed": tn.float16}.get(kind) or getattr(tn, kind)
    dtype = tn.float32 if kind in ("mixed", "int8") else stored
    pools = [
        tn.astype(
            tn.asarray(normal(heads, pages, page, width) * (20 if kind == "int8" else 1)), stored
        )
        for _ in range(2)
    ]
    scales = RANDOM.uniform(0.02, 0.08, (heads, pages, page, 1)).astype(np.float32)

    def attend(query, table, lengths, keys, values, take=lambda x: x):
        def own(pool):
            picked = take(pool[:, table])
            return tn.swapaxes(tn.reshape(picked, (heads, 30, 32 * page, -1)), 0, 1)

        both = [own(keys), own(values)]
        if kind == "int8":
            both = [
                tn.astype(own(pool), tn.float32) * own(tn.asarray(scales * (1 + i)))
                for i, pool in enumerate((keys, values))
            ]
        y = tn.nn.scaled_dot_product_attention(query, *both, is_causal=True, key_length=lengths)
        return tn.astype(y, tn.float32)

    given = {
        "table": RANDOM.integers(-pages, pages, (30, 32)),
        "lengths": RANDOM.integers(20, 90, 30),
    }
    given |= {"keys": pools[0], "values": pools[1]}
    model = compiled(attend, {"query": (dtype, (30, 4, "n", width))} | given, tmp_path, device)
    for count in (1, 20):
        query = tn.astype(tn.asarray(normal(30, 4, count, width)), dtype)
        found = model.run({"query": query} | given)["output"]
        expected = attend(
            query, *given.values(), take=lambda x: tn.asarray(np.array(tn.astype(x, tn.float32)))
        )
        np.testing.assert_allclose(found, expected, atol=1e-5 if dtype == tn.float32 else 2e-2)
        if count == 1:
            assert peak(model) < 30 * 32 * page * heads * width
    with pytest.raises(tn.Error, match="index 40 is out of range for size 40"):
        model.run({"query": query} | given | {"table": np.full((30, 32), pages)})


@pytest.mark.parametrize("unique", [False, True])
def test_whole_rows_are_assigned(device, unique):
    x, rows = normal(3, 50, 8), np.array([[4, -1, 9], [0, 7, 20 if unique else 4]])
    new, expected = normal(2, 3, 8), x.copy()
    expected[:, rows] = new
    on_device = tn.asarray(x, device=device)
    np.testing.assert_array_equal(
        tn.assign(on_device, np.s_[:, rows], new, unique=unique), expected
    )
    with pytest.raises(tn.Error, match="index 50 is out of range for size 50"):
        tn.eval(tn.assign(on_device, np.s_[:, np.array([1, 50])], 0.0, unique=unique))
