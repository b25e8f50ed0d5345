"""Values going in and out: NumPy, DLPack, Python's types, devices and files."""

import ast
import ctypes
import subprocess
import sys
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import turnout as tn

TYPES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 complex64"
GRID = np.arange(24, dtype=np.float32).reshape(4, 6)


@pytest.mark.parametrize("name", TYPES.split())
def test_round_trip(name):
    array = GRID.astype(name)
    x = tn.asarray(array)
    assert (x.dtype, x.shape, x.ndim, x.size, len(x)) == (getattr(tn, name), (4, 6), 2, 24, 4)
    for back in (x.numpy(), np.asarray(x), np.from_dlpack(x)):
        assert_array_equal(back, array, strict=True)


@pytest.mark.parametrize(
    "view", [GRID.T, GRID[::-1, ::-2], GRID[:0], GRID[1, 2, ...], np.broadcast_to(GRID[0], (3, 6))]
)
def test_any_layout(view):
    for x in (tn.asarray(view), tn.from_dlpack(view)):
        assert_array_equal(x.numpy(), view, strict=True)


def test_layouts_that_dlpack_cannot_describe():
    records = np.array([(1, 2.5), (3, 4.5)], dtype="u1,f4")
    assert tn.asarray(records["f1"]).numpy().tolist() == [2.5, 4.5]
    assert_array_equal(tn.asarray(GRID.astype(">f4")), GRID)


def test_python_values():
    values = [True, 1, 1.5, [[1, 2.5]], [], np.float64(1), [np.zeros(2)]]
    names = ["bool", "int64", "float32", "float32", "float32", "float64", "float64"]
    assert [tn.asarray(value).dtype.name for value in values] == names
    assert tn.asarray(0.1, dtype=tn.float64).item() == 0.1
    assert float(tn.asarray(1.5, dtype=tn.bfloat16)) == 1.5
    assert int(tn.asarray(2**64 - 1, dtype=tn.uint64)) == 2**64 - 1
    assert tn.asarray([True]).item() is True
    assert not tn.asarray(0)
    assert "abc"[tn.asarray(1)] == "b"
    assert f"{tn.asarray(0.25):.1e}" == "2.5e-01"
    assert [row.shape for row in tn.asarray(GRID)] == [(6,)] * 4
    assert repr(tn.asarray([1, 2])) == "Tensor([1, 2], dtype=int64, device='cpu')"
    with pytest.raises(OverflowError):
        tn.asarray([300], dtype=tn.uint8)


def test_printing_raises_what_evaluation_raises():
    lazy = tn.asarray(GRID)[tn.asarray([4])]
    with pytest.raises(tn.Error, match="out of range"):
        repr(lazy)


def test_later_writes_do_not_reach_a_lazy_result():
    array = GRID.copy()
    result = tn.asarray(array) + array
    array[:] = 0
    assert not result.is_evaluated
    assert_array_equal(result, 2 * GRID)


def test_sharing():
    for x in (tn.from_dlpack(GRID), tn.asarray(GRID, copy=False)):
        for back in (x.numpy(), np.from_dlpack(x, copy=False)):
            assert np.shares_memory(back, GRID)
            assert not back.flags.writeable
        for back in (np.array(x), np.from_dlpack(x), np.from_dlpack(x, copy=True)):
            assert not np.shares_memory(back, GRID)
            assert back.flags.writeable
    for value, dtype in [(GRID.T, None), ([1], None), (GRID, tn.int8)]:
        with pytest.raises(ValueError, match="copy=False"):
            tn.asarray(value, dtype=dtype, copy=False)


class Managed(ctypes.Structure):
    """DLManagedTensorVersioned, as far as the element type."""

    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("owner", ctypes.c_void_p * 2),
        ("flags", ctypes.c_uint64),
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code_and_bits", ctypes.c_uint16),
        ("lanes", ctypes.c_uint16),
    )

    @classmethod
    def inside(cls, capsule):
        signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        pointer = signature(("PyCapsule_GetPointer", ctypes.pythonapi))
        return cls.from_address(pointer(capsule, b"dltensor_versioned"))


class Producer:
    """Offers `array` in a versioned capsule, with these fields changed."""

    def __init__(self, array, **changes):
        self.capsule = array.__dlpack__(max_version=(1, 0))
        for name, value in changes.items():
            setattr(Managed.inside(self.capsule), name, value)

    def __dlpack__(self, *, max_version):
        assert max_version[0] == 1
        return self.capsule


class OldProducer:
    """Knows no keyword of DLPack 1.0."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, *, stream=None):
        return self.array.__dlpack__(stream=stream)


def test_a_capsule_says_whether_it_is_read_only_or_a_copy(device):
    read_only, copied = 1, 2
    x = tn.asarray(GRID, device=device) + 1
    cases = {"cpu": [(None, copied), (False, read_only)], "cuda:0": [(None, 0), (False, 0)]}
    assert x.__dlpack_device__() == ((2, 0) if device == "cuda:0" else (1, 0))
    for copy, flags in [(True, copied), *cases.get(device, [(None, copied)])]:
        capsule = x.__dlpack__(max_version=(1, 0), copy=copy)
        assert (Managed.inside(capsule).major, Managed.inside(capsule).flags) == (1, flags)


def test_a_capsule_without_flags_holds_a_copy():
    x = tn.from_dlpack(OldProducer(GRID))
    assert np.shares_memory(x.numpy(), GRID)
    back = np.from_dlpack(OldProducer(x))
    assert_array_equal(back, GRID)
    assert not np.shares_memory(back, GRID)
    with pytest.raises(BufferError, match="needs max_version"):
        x.__dlpack__(copy=False)


def test_what_cannot_be_exported():
    x = tn.asarray(GRID)
    with pytest.raises(ValueError, match="expected stream=None, found 1"):
        x.__dlpack__(stream=1)
    with pytest.raises(BufferError, match="dl_device"):
        x.__dlpack__(dl_device=(2, 0))
    pairs = tn.asarray(np.zeros(2, [("real", "i1"), ("imag", "i1")]))
    with pytest.raises(BufferError, match=f"DLPack has no type for {pairs.dtype.name}"):
        pairs.__dlpack__()


@pytest.mark.parametrize("changes", [{"minor": 99}, {"device_type": 3}, {"device_type": 11}])
def test_later_minor_versions_and_pinned_memory_are_taken_once(changes):
    producer = Producer(GRID, **changes)
    assert_array_equal(tn.from_dlpack(producer), GRID)
    with pytest.raises(BufferError, match="expected an unused DLPack capsule"):
        tn.from_dlpack(producer)


@pytest.mark.parametrize(
    ("changes", "kind", "message"),
    [
        ({"major": 2, "minor": 0}, BufferError, r"expected DLPack version 1, found 2\.0"),
        ({"device_type": 2}, BufferError, "found DLPack device type 2"),
        ({"data": None}, BufferError, "24 elements, but its data is null"),
        ({"lanes": 4}, tn.Error, "32 bits and 4 lanes"),
    ],
)
def test_a_refused_capsule_is_released(changes, kind, message):
    array = GRID.copy()
    alive = weakref.ref(array)
    with pytest.raises(kind, match=message):
        tn.from_dlpack(Producer(array, **changes))
    del array
    assert alive() is None


def test_the_error_of_a_producer_comes_through():
    with pytest.raises(BufferError, match="byte order"):
        tn.from_dlpack(GRID.astype(">f4"))


def test_borrowed_memory_lives_until_the_result_is_computed():
    array = GRID.copy()
    alive = weakref.ref(array)
    result = tn.from_dlpack(array) * 2
    del array
    assert alive() is not None
    assert_array_equal(result, 2 * GRID)
    deadline = time.monotonic() + 5
    while alive() is not None and time.monotonic() < deadline:
        time.sleep(0.001)
    assert alive() is None


def test_threads():
    def work(scale):
        return (tn.from_dlpack(GRID.copy()) * float(scale)).numpy()

    with ThreadPoolExecutor(4) as pool:
        for scale, result in enumerate(pool.map(work, range(200))):
            assert_array_equal(result, GRID * scale)


def test_results_stay_on_the_chosen_device(device):
    result = tn.asarray(GRID, device=device) + GRID
    assert_array_equal(np.from_dlpack(result, device="cpu"), 2 * GRID)
    assert (result.device, result.is_pinned) == (device, True)
    assert result.to_device("cpu").device == "cpu"
    if device != "cpu":
        with pytest.raises(tn.Error, match=device):
            result + tn.asarray(GRID, device="cpu")


def test_a_repeated_trace_compiles_nothing():
    x = tn.asarray(GRID)
    tn.eval(tn.tanh(x * 0.3))
    before = tn.statistics()
    tn.eval({"result": [tn.tanh(x * 0.7)]})
    after = tn.statistics()
    assert (after.compilations, after.runs) == (before.compilations, before.runs + 1)


def test_memory_is_counted_capped_and_released():
    x = tn.asarray(np.ones(2**18, np.float32), device="cpu")
    before = tn.memory_use("cpu").in_use
    result = x + 1
    tn.eval(result)
    assert tn.memory_use("cpu").in_use >= before + 2**20
    del result
    tn.release_memory()
    assert tn.memory_use("cpu").cached == 0
    tn.set_memory_limit("cpu", 2**10)
    try:
        with pytest.raises(tn.Error) as refusal:
            tn.eval(x + 1)
        assert refusal.value.code == "out_of_memory"
    finally:
        tn.set_memory_limit("cpu", 2**63 - 1)


@pytest.mark.parametrize("suffix", [".safetensors", ".npz"])
def test_saving_over_the_loaded_file(tmp_path, suffix):
    path = tmp_path / f"weights{suffix}"
    with pytest.raises(tn.Error, match="weights"):
        tn.load_weights(path)
    tn.save_weights(path, {"w": tn.asarray(GRID) + 1, "n": np.arange(3)})
    first = tn.load_weights(str(path))
    tn.save_weights(path, {"w": first["w"] + 1})
    assert_array_equal(first["w"], GRID + 1)
    assert_array_equal(first["n"].numpy(), np.arange(3), strict=True)
    assert_array_equal(tn.load_weights(path)["w"], GRID + 2)


@pytest.mark.parametrize("part", ["__init__", "_nn", "_signal", "_fft", "_linalg"])
def test_the_stub_names_what_is_bound(part):
    stub = Path(tn.__file__).parent / "_core" / f"{part}.pyi"
    nodes = ast.parse(stub.read_text()).body
    declared = {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    imports = [node for node in nodes if isinstance(node, ast.ImportFrom)]
    declared |= {alias.asname for node in imports for alias in node.names}
    bound = vars(tn._core if part == "__init__" else getattr(tn._core, part))
    assert {name for name, value in bound.items() if callable(value)} <= declared


def test_a_tensor_that_another_library_keeps_past_the_exit_prints_nothing():
    program = (
        "import ctypes, turnout; ctypes.pythonapi.Py_IncRef(ctypes.py_object(turnout.ones(2)))"
    )
    command = [sys.executable, "-c", program]
    done = subprocess.run(command, capture_output=True, timeout=90, check=True)
    assert done.stderr == b""
