"""CUDA memory through DLPack, with PyTorch, CuPy and JAX."""

import os

import numpy as np
import pytest

import turnout as tn

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
ROUNDS = 1000
LENGTH = 1 << 22  # enough that a kernel outlasts the host's next call


@pytest.fixture(autouse=True)
def cuda():
    try:
        tn.asarray(0.0, device="cuda")
    except tn.Error as error:
        pytest.skip(f"no cuda device: {error}")


@pytest.fixture
def torch():
    module = pytest.importorskip("torch")
    if not module.cuda.is_available():
        pytest.skip("PyTorch has no CUDA")
    return module


def plus_one(array):
    return tn.from_dlpack(array) + 1


def test_round_trips_with_pytorch_on_a_stream(torch):
    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.zeros(LENGTH, device="cuda")
        wrong = torch.zeros((), dtype=torch.int64, device="cuda")
        for i in range(ROUNDS):
            x = x + 1
            assert torch.from_dlpack(tn.from_dlpack(x)).data_ptr() == x.data_ptr()
            y = plus_one(x)
            x = torch.from_dlpack(y)
            assert torch.from_dlpack(y).data_ptr() == x.data_ptr()
            wrong += (x != 2 * i + 2).sum()
        assert wrong.item() == 0


def test_round_trips_with_cupy_on_a_stream():
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True):
        x, wrong = cupy.zeros(LENGTH, np.float32), cupy.zeros((), np.int64)
        for i in range(ROUNDS):
            x = x + 1
            assert cupy.from_dlpack(tn.from_dlpack(x)).data.ptr == x.data.ptr
            x = cupy.from_dlpack(plus_one(x))
            wrong += (x != 2 * i + 2).sum()
        assert wrong.item() == 0


def test_round_trips_with_jax():
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("JAX has no CUDA")
    x, wrong = jax.numpy.zeros(LENGTH), 0
    for i in range(ROUNDS):
        x = x + 1
        back = jax.numpy.from_dlpack(tn.from_dlpack(x))
        assert back.unsafe_buffer_pointer() == x.unsafe_buffer_pointer()
        x = jax.numpy.from_dlpack(plus_one(x))
        wrong += (x != 2 * i + 2).sum()
    assert wrong.item() == 0


def test_the_host_does_not_wait_for_the_producer(torch):
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        x = torch.ones(1000, device="cuda")
        for cycles in [0] * 20 + [1 << 32]:  # the first rounds compile and allocate
            torch.cuda._sleep(cycles)
            y = torch.from_dlpack(plus_one(x * 2))
        assert not stream.query()
        assert y.sum().item() == 3000


def test_memory_is_not_reused_while_the_consumer_reads_it(torch):
    x = tn.asarray(np.ones(LENGTH, np.float32), device="cuda")
    totals = []
    with torch.cuda.stream(torch.cuda.Stream()):
        for i in range(20):
            shared = torch.from_dlpack(x * i)
            torch.cuda._sleep(1 << 22)
            totals.append(shared.mean())
            del shared
        assert torch.stack(totals).tolist() == list(range(20))


def test_memory_is_not_returned_while_queued_work_reads_it(torch):
    slow = tn.jit(lambda w, x: tn.sum(w @ w @ w) * 0 + tn.mean(x))
    w = tn.asarray(np.zeros((4096, 4096), np.float32), device="cuda")
    fresh = (torch.full((LENGTH,), float(i), device="cuda") for i in range(20))
    means = [slow(w, tn.from_dlpack(x)) for x in fresh]
    assert [mean.item() for mean in means] == list(range(20))


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.permute(2, 0, 1),
        lambda x: x[1:, ::2, 3:],
        lambda x: x.flatten()[3:],
        lambda x: x[2, 3, 5],
        lambda x: x[:, :1].expand(6, 4, 64),
        lambda x: x.flatten().unfold(0, 5, 2),
        lambda x: x[:0],
    ],
)
@pytest.mark.parametrize("dtype", ["float32", "float16", "int8", "complex64"])
def test_strided_input_is_shared(torch, view, dtype):
    x = view(
        (torch.arange(6 * 8 * 64, device="cuda") % 50).to(getattr(torch, dtype)).view(6, 8, 64)
    )
    before = tn.memory_use("cuda").in_use
    shared = tn.from_dlpack(x, copy=False)
    back = torch.from_dlpack(shared)
    if x.numel():
        assert tn.memory_use("cuda").in_use <= before
        assert (back.data_ptr(), back.stride()) == (x.data_ptr(), x.stride())
    np.testing.assert_array_equal((shared + shared).numpy(), (x + x).cpu().numpy())
    np.testing.assert_array_equal(shared.numpy(), x.cpu().numpy())


def test_negative_strides_and_products_of_views():
    cupy = pytest.importorskip("cupy")
    x = cupy.random.default_rng(0).standard_normal((300, 200), np.float32)
    a, b = x[::-1, 1:], x.T[1:, ::2]
    found = (tn.from_dlpack(a) @ tn.from_dlpack(b)).numpy()
    np.testing.assert_allclose(found, a.get() @ b.get(), atol=1e-3)


def test_foreign_memory_is_never_overwritten(torch):
    x = torch.ones(1000, device="cuda")
    tn.eval(plus_one(x), tn.jit(lambda x: x * 3, donate_argnums=0)(tn.from_dlpack(x)))
    tn.optim.SGD(lr=1).step(tn.from_dlpack(x), tn.from_dlpack(x), donate=True).numpy()
    assert x.sum().item() == 1000


def test_copies_are_made_where_they_are_due(torch):
    source = torch.ones(4, 4, device="cuda")
    copies = [tn.asarray(source), tn.from_dlpack(source.T, copy=True)]
    source.zero_()
    assert [(tn.sum(x).item(), x.device) for x in copies] == [(16, "cuda:0")] * 2
    pending = copies[0] * 2
    torch.from_dlpack(copies[0]).zero_()
    assert tn.sum(pending).item() == 32
    assert np.from_dlpack(copies[1], device="cpu").sum() == 16


def test_a_failed_result_is_not_exported(torch):
    x = tn.asarray([1.0], device="cuda")
    with pytest.raises(IndexError, match="index 3"):
        torch.from_dlpack(x[tn.asarray([3], device="cuda")])
    with pytest.raises(ValueError, match="stream=0"):
        x.__dlpack__(stream=0)
