import gc
import logging
import os
import subprocess
import sys

import pytest
from torch_support import DEVICE, agrees, close, compiled, randn, torch, watch_plans

import turnout as tn
import turnout.torch

nn, functional = torch.nn, torch.nn.functional
both_ways = pytest.mark.parametrize("trains", [False, True])


@pytest.fixture(autouse=True)
def exact_convolutions():
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


def convolutional():
    return nn.Sequential(
        *(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(3, 2, 1)),
        *(nn.Conv2d(8, 8, 3, groups=8), nn.GroupNorm(2, 8), nn.SiLU()),
    )


def test_pytorch_is_optional_and_finds_the_backend_without_an_import():
    program = """
import sys, turnout
assert "torch" not in sys.modules
import torch
assert torch.compile(lambda x: x + 1, backend="turnout")(torch.ones(2)).tolist() == [2, 2]
assert "turnout.torch" in sys.modules
"""
    path = f"import sys; sys.path[:] = {sys.path!r}"
    subprocess.run([sys.executable, "-c", path + program], check=True)


@both_ways
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_convolutions_and_their_buffers(trains, layout):
    images = randn(2, 3, 12, 12).contiguous(memory_format=layout)
    agrees(convolutional().to(memory_format=layout), images, images + 1, trains=trains)


@pytest.mark.parametrize("dim", [0, 2])
def test_weight_norm(dim):
    layer = nn.utils.parametrizations.weight_norm(nn.Conv1d(3, 4, 5), dim=dim)
    agrees(layer, randn(2, 3, 9), trains=True)


@both_ways
def test_new_sizes_compile_nothing(trains, monkeypatch):
    plans = watch_plans(monkeypatch)
    # This activation avoids the fused path, which older Dynamos trace only at fixed sizes.
    layer = nn.TransformerEncoderLayer(32, 4, 48, 0.0, functional.silu, batch_first=True)
    batches = [randn(batch, length, 32) for batch, length in ((2, 5), (3, 17), (7, 2))]
    for batch in batches:
        torch._dynamo.mark_dynamic(batch, [0, 1])
    agrees(layer, *batches, trains=trains)
    assert len(plans) == 1 + trains


def test_an_integer_argument_of_either_sign_compiles_once(monkeypatch):
    plans = watch_plans(monkeypatch)
    shifted = compiled(lambda x, n: x * n + x.shape[0] ** -0.5, dynamic=True)
    shifted(randn(4), 3)
    plans.clear()
    for size, n in ((4, 3), (5, -7), (9, 1000)):
        x = randn(size)
        close(shifted(x, n), x * n + size**-0.5)
    assert not plans


def test_a_size_that_cannot_stay_open_gets_a_plan_for_each_value(caplog):
    attend = compiled(lambda x: functional.scaled_dot_product_attention(x, x, x), dynamic=True)
    for shape in ((2, 3, 5, 8), (2, 3, 7, 16), (4, 3, 5, 8)):
        x = randn(*shape)
        close(attend(x), functional.scaled_dot_product_attention(x, x, x), 1e-4)
    assert "a plan of its own" in caplog.text


class Attention(nn.Module):
    def __init__(self, heads, mask, **settings):
        super().__init__()
        self.heads, self.mask, self.settings = heads, mask, settings
        self.projection = nn.Linear(16, 16 + 8 * heads)
        self.bias = nn.Parameter(torch.randn(4, 6, 6)) if mask == "learned" else None

    def forward(self, x):
        parts = self.projection(x).unflatten(-1, (-1, 4)).transpose(1, 2)
        mask = x[:, None, None, :, 0] > -1 if self.mask == "padding" else self.bias
        return functional.scaled_dot_product_attention(
            *parts.split([4, self.heads, self.heads], 1), mask, **self.settings
        ).contiguous()


@pytest.mark.parametrize(
    "module",
    [
        lambda: Attention(4, "learned", scale=0.3),
        lambda: Attention(4, "padding"),
        lambda: Attention(2, None, is_causal=True, enable_gqa=True),
    ],
)
def test_attention_and_its_gradient_stay_whole(module, monkeypatch):
    models, load = [], tn.load
    monkeypatch.setattr(tn, "load", lambda *a, **k: models.append(load(*a, **k)) or models[-1])
    layer = module()
    agrees(layer, randn(2, 6, 16), trains=True)
    forward, backward = (
        [step for step in model.telemetry()["recent"] if "attention" in step["kernel"]]
        for model in models
    )
    assert len(forward) == 1
    # Only the gradient of a mask computes the output again.
    assert 1 <= len(backward) <= 2 + (layer.mask == "learned")


def test_the_output_of_attention_may_be_written_to():
    class Doubled(Attention):
        def forward(self, x):
            parts = self.projection(x).unflatten(-1, (-1, 4)).transpose(1, 2).split(4, 1)
            with nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH):
                return functional.scaled_dot_product_attention(*parts).mul_(2).sin()

    agrees(Doubled(4, None), randn(2, 1, 16), trains=True)


@pytest.mark.parametrize("need_weights", [False, True])
def test_the_fast_path_of_multi_head_attention(need_weights):
    layer = nn.MultiheadAttention(16, 2, batch_first=True).to(DEVICE).eval()
    x, padding = randn(2, 5, 16), torch.arange(10, device=DEVICE).view(2, 5) % 3 == 1

    def attend(x):
        return layer(x, x, x, key_padding_mask=padding, need_weights=need_weights)

    with torch.no_grad():
        close(compiled(attend)(x), attend(x), 1e-4)


def test_writes_views_and_copies_are_as_in_eager_pytorch():
    def function(x, y):
        x[1:].mul_(2)
        total = x + y.T
        return x.T, total, total[0], total.clone(), total.clone(), y.clone()

    x, y = randn(3, 4), randn(4, 6)[:, ::2]
    own = x.clone()
    found, expected = compiled(function)(own, y), function(x, y)
    close((own, *found), (x, *expected))
    for results in (found, expected):
        for i, each in enumerate(results):
            each.add_(i + 1)
    close((own, *found), (x, *expected))


def test_a_result_in_another_layout_may_be_written_to_under_autograd():
    x = randn(3, 4, requires_grad=True)
    compiled(lambda x: x.T + 1)(x).mul_(2).sum().backward()
    close(x.grad, torch.full_like(x, 2))


def test_tensors_pass_without_a_copy():
    function = compiled(lambda x, y: (x * y).sin())
    x, y = randn(6, 5, 4).permute(2, 0, 1), randn(4, 6, 5)
    close(function(x, y), (x * y).sin())
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        function(x, y)
    names = {event.name for event in profile.events()}
    assert any(name.startswith("Torch-Compiled") for name in names)
    assert not names & {"aten::copy_", "aten::clone", "aten::mul"}


def test_a_result_outlives_its_plan():
    x, function = randn(1 << 16, 3), compiled(lambda x: (x * 2).T)
    function(x)
    first = function(x)
    x.add_(1)
    second = function(x)  # the same address, with other values
    del function
    torch._dynamo.reset()
    gc.collect()
    close(first + 2, second)
    close(second, x.T * 2)


def test_conjugates_that_are_only_flagged():
    z = randn(5, dtype=torch.complex64).conj()
    close(compiled(lambda z, w: (z * z, w + 1))(z, z.imag), (z * z, z.imag + 1))


@both_ways
def test_autocast(trains):
    with torch.autocast(DEVICE, torch.bfloat16):
        layers = nn.Sequential(nn.Linear(16, 32), nn.GELU(), nn.LayerNorm(32), nn.Linear(32, 8))
        agrees(layers, randn(4, 16), trains=trains, tolerance=0.03)


def test_evenly_spaced_integers():
    ranges = [(0, 49, 50), (-2, 50, 27), (4.9, -3.5, 8), (0, 2**40, 7), (3, 9, 1), (3, 9, 0)]

    def spaced(x):
        made = {"dtype": torch.int64, "device": x.device}
        lines = [torch.linspace(*each, **made) for each in ranges]
        return [
            *lines,
            torch.linspace(x[0], x[1], 11, **made),
            torch.logspace(0, 30, 31, 2, **made),
        ]

    ends = torch.tensor([1.5, 93.0])
    close(compiled(spaced)(ends), spaced(ends), 0)


def test_an_optimizer_that_works_on_lists():
    def trained(wrap):
        torch.manual_seed(0)
        weights = [randn(3, 4, requires_grad=True), randn(5, requires_grad=True)]
        step = wrap(torch.optim.AdamW(weights, lr=0.1, amsgrad=True, foreach=True).step)
        for _ in range(3):
            for weight in weights:
                weight.grad = torch.randn_like(weight)
            step()
        return weights

    close(trained(compiled), trained(lambda step: step))


def test_scalars_of_the_host_between_other_work():
    def function(scale, x, other):
        shifted = scale + 1
        y = x * shifted
        on_the_host = other.sin()
        return y * (shifted * 2), on_the_host

    arguments = torch.tensor(3.0), randn(5), torch.linspace(0, 1, 4)
    close(compiled(function)(*arguments), function(*arguments))


def test_inference_mode_and_attention_with_dropout():
    layer, x = nn.TransformerEncoderLayer(16, 2, 24, batch_first=True).to(DEVICE), randn(2, 5, 16)
    trained = compiled(layer)(x)
    trained.sum().backward()
    with torch.inference_mode():
        close(compiled(layer.eval())(x), layer(x), 1e-4)
        assert 0.01 < (trained - layer(x)).abs().mean() < 0.5


def test_promotion():
    def function(integers, halves, scalar):
        return (
            *(integers / 2, integers // -2, integers % -3, integers.fmod(-3), integers > 0.5),
            *(halves * scalar, halves == 0.1, halves + integers, (integers > 0) + (integers < 0)),
            *(integers.div(-2, rounding_mode="trunc"), (integers > 0).sum(), (halves * 999).char()),
        )

    integers = torch.arange(-3, 3, device=DEVICE, dtype=torch.int32)
    arguments = integers, torch.tensor([0.1, 0, 0, 0, 0, -0.1], device=DEVICE).half(), randn()
    close(compiled(function)(*arguments), function(*arguments), 1e-3)


@pytest.mark.skipif(DEVICE != "cpu", reason="PyTorch multiplies integers only on the CPU")
def test_factors_of_a_product_of_integers_are_truncated():
    def function(x):
        return torch.addmv(x[0], x, x[1], beta=1.5, alpha=2.7)

    x = torch.arange(9).view(3, 3)
    close(compiled(function)(x), function(x))


def test_values_that_are_not_finite():
    def function(x):
        pooled = functional.max_pool1d(x[None], 2, 1, 1, return_indices=True)
        return (
            x.relu(),
            x.sign(),
            x**0.5,
            x.clamp(-1, 1),
            x.fmod(2),
            x.fmax(-x.flip(0)),
            x // 2,
            x // 0,
            *pooled,
        )

    x = torch.tensor([-torch.inf, -3.5, torch.nan, 0.0, 2.5, torch.inf], device=DEVICE)
    close(compiled(function)(x), function(x))


@pytest.mark.skipif(DEVICE == "cuda", reason="the error would end the use of the GPU")
@pytest.mark.parametrize("index", [-1, 4])
def test_an_index_that_pytorch_refuses_is_an_error(index):
    with pytest.raises(IndexError):
        compiled(functional.embedding)(torch.tensor([index]), randn(4, 2))


@pytest.mark.skipif(DEVICE != "cuda", reason="needs TURNOUT_TORCH_DEVICE=cuda")
@pytest.mark.parametrize(("blocks", "error"), [("0", "device-side assert"), ("1", "RangeError")])
def test_on_cuda_such_an_index_fails_before_a_result_is_read(blocks, error):
    program = """
import torch, turnout.torch
look_up = torch.compile(torch.nn.functional.embedding, backend=turnout.torch.backend)
table = torch.ones(4, 2, device="cuda")
good, bad = torch.tensor([3], device="cuda"), torch.tensor([4], device="cuda")
print(look_up(good, table).sum().item(), flush=True)
torch.cuda._sleep(500_000_000)
results = [look_up(index, table) for index in (good, bad, good, good)]
print(results[1].sum().item())
"""
    environment = os.environ | {"CUDA_LAUNCH_BLOCKING": blocks}
    done = subprocess.run(
        [sys.executable, "-c", program], env=environment, capture_output=True, text=True
    )
    assert done.stdout.split() == ["2.0"]
    assert error in done.stderr


@pytest.mark.parametrize("falls_back", [False, True])
def test_saved_tensors_are_one_that_a_hook_may_move(falls_back):
    def function(x, w):
        y = torch.special.bessel_j0(x.detach() @ x.detach()) if falls_back else x @ x
        return ((((y @ w).tanh() @ w).T.tanh() * y) @ w).sum()

    def moved(x):
        saved.append(x.dtype)
        return x.cpu().repeat_interleave(2, dim=-1)[..., ::2]

    saved, x, w = [], randn(5, 5).requires_grad_(), randn(5, 5).requires_grad_()
    step = torch.compile(function, backend="turnout")
    step(x, w).backward()
    with torch.autograd.graph.saved_tensors_hooks(moved, lambda x: x.to(DEVICE)):
        loss = step(x, w)
    step(x + 1, w)  # it must not overwrite what the call before has saved
    assert saved.count(torch.uint8) == 1
    close(torch.autograd.grad(loss, w), torch.autograd.grad(function(x, w), w))


def test_graph_breaks_and_sizes_that_depend_on_data():
    def function(x):
        y = x.sin()
        if y.sum() > 0:
            y = y * 2
        return y[y > 0].exp() + y.max().item()

    x = randn(9)
    close(compiled(function)(x), function(x))
    torch._dynamo.reset()
    with torch._dynamo.config.patch(
        capture_dynamic_output_shape_ops=True, capture_scalar_outputs=True
    ):
        captured = compiled(function, {"fallback": True})
        for x in (randn(9), randn(9), -torch.ones(9, device=DEVICE)):
            close(captured(x), function(x))


def test_random_numbers_follow_the_seed():
    draw = compiled(
        lambda x: (functional.dropout(x, 0.25), torch.randn_like(x), torch.rand_like(x))
    )
    ones = torch.ones(40_000, device=DEVICE, requires_grad=True)
    torch.manual_seed(1)
    first, second = draw(ones), draw(ones)
    torch.manual_seed(1)
    assert all(map(torch.equal, first, draw(ones))) and not any(map(torch.equal, first, second))
    kept, normal, uniform = first
    moments = [(kept == 0).float().mean(), normal.mean(), normal.std(), uniform.mean()]
    assert [*map(float, moments)] == pytest.approx([0.25, 0, 1, 0.5], abs=0.02)
    assert torch.corrcoef(torch.stack(first).detach()).triu(1).abs().max() < 0.02
    close(torch.autograd.grad(kept.sum(), ones)[0], kept)


def test_a_checkpoint_sees_its_dropout_again():
    def function(x):
        layer = lambda x: functional.dropout(x.exp(), 0.5)  # noqa: E731
        return torch.utils.checkpoint.checkpoint(layer, x, use_reentrant=False)

    x = randn(64, requires_grad=True)
    y = compiled(function, {"fallback": True})(x)
    close(torch.autograd.grad(y.sum(), x)[0], y)


@torch.library.custom_op("turnout_tests::reversed_rows", mutates_args=())
def reversed_rows(x: torch.Tensor) -> torch.Tensor:
    return x.flip(-1)


reversed_rows.register_fake(torch.empty_like)
reversed_rows.register_autograd(
    lambda ctx, change: reversed_rows(change + reversed_rows(ctx.saved_tensors[0].view(-1)).sum()),
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(inputs[0]),
)


class Foreign(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution = nn.Conv2d(3, 4, 3)

    def forward(self, x):
        return reversed_rows(reversed_rows(self.convolution(x).tanh()) * 2).sin()


def test_a_missing_operator_runs_in_pytorch_and_is_logged_once(caplog):
    with caplog.at_level(logging.WARNING, "turnout.torch"):
        agrees(Foreign(), randn(2, 3, 5, 5), trains=True, options={"fallback": True})
    assert caplog.text.count("turnout_tests.reversed_rows.default runs in PyTorch") == 1
    assert "turnout_tests.reversed_rows.default" in turnout.torch.fallbacks()
    with pytest.raises(Exception, match=r"cannot compute turnout_tests\.reversed_rows"):
        compiled(lambda x: reversed_rows(x))(randn(2))


@pytest.mark.parametrize(
    "function, falls_back",
    [
        (lambda x: functional.hardtanh(x, -2.5, 1e9), False),
        (lambda x: functional.threshold(x, 2.0**24, 1.0), False),
        (lambda x: functional.avg_pool2d(x, (1, 2)), True),
        (lambda x: functional.conv2d(x, torch.ones_like(x[..., :1, :])), True),
    ],
    ids=["hardtanh", "threshold", "avg_pool", "convolution"],
)
def test_integers_do_not_pass_through_floats(function, falls_back):
    x = torch.tensor([[[[2**24 + 1, 2**24 + 1], [-7, 2]]]])  # CUDA has no such integer kernels
    assert compiled(function, {"fallback": falls_back})(x).tolist() == function(x).tolist()


def test_a_singular_matrix_is_an_error():
    with pytest.raises(torch.linalg.LinAlgError):
        compiled(lambda x: torch.linalg.inv(x))(torch.ones(3, 3, device=DEVICE))


def test_an_argument_that_a_lowering_does_not_know_is_not_ignored():
    with pytest.raises(Exception, match=r"cannot compute aten\.linalg_lu.*pivot"):
        compiled(lambda x: torch.linalg.lu(x, pivot=False))(randn(3, 3))


@pytest.mark.parametrize(
    "options, message", [({"precison": "fast"}, "precision"), ({"mmap": True}, "model file")]
)
def test_a_wrong_option_is_named(options, message):
    with pytest.raises(Exception, match=message):
        compiled(lambda x: x + 1, options)(randn(2))


@both_ways
@pytest.mark.skipif(DEVICE != "cpu", reason="the option moves the work on CPU tensors")
def test_a_module_on_the_cpu_runs_on_vulkan(trains, monkeypatch):
    models, load = [], tn.load
    monkeypatch.setattr(tn, "load", lambda *a, **k: models.append(load(*a, **k)) or models[-1])
    layers, x = nn.Sequential(nn.Linear(64, 64), nn.Tanh()), randn(2, 64)
    agrees(layers, x, x, x, trains=trains, options={"device": "vulkan"})
    assert all(model.device.startswith("vulkan") for model in models)
    weights_stay = models[0].telemetry()["bytes_to_device"] < 3 * layers[0].weight.nbytes
    assert weights_stay != trains


@pytest.mark.skipif(DEVICE != "cuda", reason="needs TURNOUT_TORCH_DEVICE=cuda")
def test_work_follows_the_current_stream():
    function, x = compiled(lambda x: x * 2), randn(1 << 24)
    function(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for value in (1, 2, 3):
            torch.cuda._sleep(100_000_000)
            total = function(x.fill_(value)).mean()
            x.zero_()
            assert total.item() == 2 * value
