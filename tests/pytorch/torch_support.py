"""What the tests of the backend share. Importing it skips them where PyTorch is missing."""

import copy
import os

import pytest

torch = pytest.importorskip("torch")

from turnout.torch import _plan  # noqa: E402

DEVICE = os.environ.get("TURNOUT_TORCH_DEVICE", "cpu")


def compiled(function, options=(), **settings):
    """An operator that falls back is an error, unless the test says otherwise."""
    options = {"fallback": False, **dict(options)}
    return torch.compile(function, backend="turnout", options=options, **settings)


def close(found, expected, tolerance=1e-5):
    torch.testing.assert_close(found, expected, rtol=tolerance, atol=tolerance, equal_nan=True)


def randn(*shape, **settings):
    return torch.randn(shape, device=DEVICE, **settings)


def significant_strides(x):
    return [stride for size, stride in zip(x.shape, x.stride(), strict=True) if size > 1]


def agrees(module, *batches, trains=False, tolerance=1e-4, **settings):
    """Compares results, strides, gradients and buffers with those of an eager copy."""
    module = module.to(DEVICE).train(trains)
    reference = copy.deepcopy(module)
    ours = compiled(module, **settings)
    for batch in batches:
        arguments = batch if isinstance(batch, tuple) else (batch,)
        with torch.set_grad_enabled(trains):
            found, expected = ours(*arguments), reference(*arguments)
        close(found, expected, tolerance)
        assert significant_strides(found) == significant_strides(expected)
        if trains:
            change = torch.randn_like(expected)
            found.backward(change)
            expected.backward(change)
            for one, other in zip(module.parameters(), reference.parameters(), strict=True):
                close(one.grad, other.grad, tolerance * max(float(other.grad.abs().max()), 1))
        close(list(module.buffers()), list(reference.buffers()), tolerance)


def watch_plans(monkeypatch):
    """A list that gets, for each plan from now on, the number of inputs that it packs."""
    made, make = [], _plan.Plan.__init__

    def counting(self, boundary, sizes, tensors, exact, packed, options):
        make(self, boundary, sizes, tensors, exact, packed, options)
        made.append(len(packed))

    monkeypatch.setattr(_plan.Plan, "__init__", counting)
    return made
