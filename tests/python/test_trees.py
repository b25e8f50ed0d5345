"""Containers, files of trees, and pickling."""

import collections
import copy
import dataclasses
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import turnout as tn


@dataclasses.dataclass(frozen=True)
class Layer:
    weight: tn.Tensor
    bias: tn.Tensor | None = None
    name: str = dataclasses.field(default="layer", metadata={"static": True})


class Scaled:
    def __init__(self, value, scale):
        self.value, self.scale = value, scale


class Attributes(dict):
    def __init__(self):
        self.__dict__ = self


tn.tree.register(Scaled, lambda s: ([s.value], s.scale), lambda scale, parts: Scaled(*parts, scale))
Pair = collections.namedtuple("Pair", "first second")


def mixed(device=None):
    x = [tn.full(2, float(i), device=device) for i in range(7)]
    attributes = Attributes()
    attributes.inner = x[6]
    return collections.OrderedDict(
        z=Layer(x[0], name="first"),
        pair=Pair(x[1], [x[2], None]),
        lists=collections.defaultdict(list, {2: x[3], 1: x[4]}),
        scaled=Scaled(x[5], 3),
        attributes=attributes,
    )


def squares(tree):
    return sum(tn.sum(x * x) for x in tn.tree.leaves(tree))


def doubled(tree):
    return tn.tree.map(lambda x, y: x + y, tree, tree)


@pytest.mark.parametrize(
    "function",
    [
        doubled,
        tn.jit(doubled),
        tn.vmap(doubled),
        tn.grad(squares),
        tn.jit(tn.grad(squares)),
        tn.checkpoint(doubled),
        lambda tree: tn.cond(True, doubled, lambda same: same, tree),
        lambda tree: tn.scan(lambda carry, _: (doubled(carry), None), tree, length=1)[0],
        lambda tree: tn.optim.SGD(lr=1).step(tree, tn.tree.map(tn.negative, tree)),
        lambda tree: pickle.loads(pickle.dumps(doubled(tree))),
    ],
)
def test_containers_keep_their_types(function):
    tree = mixed()
    found = function(tree)
    assert tn.tree.structure(found) == tn.tree.structure(tree)
    assert list(found) == list(tree)
    assert (found["z"].name, found["scaled"].scale, found["lists"]["new"]) == ("first", 3, [])
    assert_array_equal(found["attributes"].inner, 12)
    assert_array_equal(found["lists"][1], 8)
    assert_array_equal(found["scaled"].value, 10)


def test_the_functions_of_trees():
    tree = {"b": (1, [2, None]), "a": Layer(3, 4)}
    leaves, structure = tn.tree.flatten(tree)
    assert leaves == [3, 4, 1, 2]
    assert tn.tree.unflatten(structure, leaves) == tree
    assert tn.tree.leaves(tree, lambda part: isinstance(part, list)) == [3, 4, 1, [2, None]]
    paths = tn.tree.map_with_path(lambda path, _: "/".join(map(str, path)), tree)
    assert tn.tree.leaves(paths) == ["a/weight", "a/bias", "b/0", "b/1/0"]
    with pytest.raises(ValueError, match="expected 4 leaves, found 3"):
        tn.tree.unflatten(structure, leaves[1:])
    with pytest.raises(ValueError, match=r"tree 2\['b'\] should be a tuple"):
        tn.tree.map(max, tree, tree | {"b": 1})


def test_under_jit_the_floats_of_a_dataclass_stay_numbers():
    settings = dataclasses.make_dataclass("Settings", ["rate"], frozen=True)
    function = tn.jit(lambda x, given: x + 1 if given.rate > 0.5 else x)
    assert [function(tn.zeros(()), settings(rate)).item() for rate in (0.1, 0.9)] == [0, 1]


@pytest.mark.parametrize("name", ["tree.safetensors", "tree.npz"])
def test_a_tree_is_saved_and_loaded(device, tmp_path, name):
    numbers = {"state": 2**64 - 1, "best": 0.1, "done": True}
    tn.save_weights(tmp_path / name, {"tree": doubled(mixed(device)), **numbers})
    assert_array_equal(tn.load_weights(tmp_path / name)["tree.pair.1.0"], 4)
    like = {"tree": mixed(device), "state": 0, "best": 0.0, "done": False}
    found = tn.load_weights(tmp_path / name, like=like)
    assert tn.tree.structure(found) == tn.tree.structure(like)
    assert found["tree"]["scaled"].value.device == device
    assert_array_equal(found.pop("tree")["scaled"].value, 10)
    assert found == numbers


def test_a_tree_that_does_not_fit_its_file_is_refused(tmp_path):
    path, x = tmp_path / "tree.npz", tn.zeros(2)
    tn.save_weights(path, {"a": [x, x]})
    for like, complaint in [
        ({"a": [x, x, x]}, "the file lacks 'a.2'"),
        ({"a": [x]}, "no place for 'a.1'"),
        ({"a": [x, x[:1]]}, r"'a.1' is float32\[2\], but should be float32\[1\]"),
    ]:
        with pytest.raises(ValueError, match=complaint):
            tn.load_weights(path, like=like)
    with pytest.raises(ValueError, match=r"two tensors would be called 'a\.0'"):
        tn.save_weights(path, {"a": [x], "a.0": x})


@pytest.mark.parametrize("dtype", ["bool", "uint64", "bfloat16", "float8_e5m2", "complex128"])
@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3)])
def test_a_tensor_is_pickled(dtype, shape):
    x = tn.arange(int(np.prod(shape))).reshape(shape).astype(dtype)
    found = pickle.loads(pickle.dumps(x))
    assert (found.dtype, found.shape, found.tobytes()) == (x.dtype, shape, x.tobytes())
    assert not found.is_pinned


def test_a_pickled_tensor_returns_to_its_device(device):
    found = pickle.loads(pickle.dumps(tn.ones(2, device=device) * 2))
    assert (found.device, found.is_pinned, found.tolist()) == (device, True, [2, 2])


COPIES = [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]


@pytest.mark.parametrize("copied", COPIES)
@pytest.mark.parametrize("seed", [None, 1])
def test_a_copy_of_a_generator_goes_its_own_way(copied, seed):
    rng = tn.random.default_rng(seed)
    rng.random(2)
    twin = copied(rng)
    first, second = rng.random(3), rng.random(3)
    assert_array_equal(twin.random(3), first)
    assert_array_equal(twin.random(3), second)


def test_a_state_that_is_set_reaches_a_jitted_function():
    draw = tn.jit(lambda: tn.random.normal(size=3))
    draw()
    state = tn.random.get_state()
    first = draw()
    assert tn.random.get_state() != state
    tn.random.set_state(state)
    assert_array_equal(draw(), first)


@pytest.mark.parametrize("copied", COPIES)
def test_a_copy_of_an_optimizer_goes_its_own_way(copied):
    optimizer = tn.optim.Adam(tn.optim.cosine_decay_schedule(0.1, 5), frozen={"b": True})
    params = {"a": tn.ones(3), "b": tn.ones(2)}
    params = optimizer.step(params, params)
    twin = copied(optimizer)
    expected = optimizer.step(params, doubled(params))
    optimizer.step(params, params)
    assert type(twin) is tn.optim.Adam
    assert_array_equal(twin.step(params, doubled(params))["a"], expected["a"])
