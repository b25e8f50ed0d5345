"""Runs PyTorch's own samples of its operators (OpInfo) through the backend, in f32.

Values, gradients and writes to the inputs are compared with eager PyTorch. An entry that does not
pass must be on the list of known gaps, and one that is on the list must not pass.
"""

import argparse
import collections
import logging
import random
import re
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

import turnout.torch
from turnout.torch import _fallbacks

GAPS = Path(__file__).with_name("torch_gaps.txt")
PASSES, FALLS_BACK, UNTRACEABLE, WRONG = "passes", "falls back", "is untraceable", "is wrong"
UNTESTED = "fails in eager PyTorch"
# Of an element, and of the largest element of its tensor or 1.
RELATIVE, ABSOLUTE = 1e-4, 1e-5
# These miss the limit by rounding, so they count as wrong without failing the run. Where a softmax
# is saturated, the fused gradient of attention is 1e-5 and not 0.
ROUGH = {"nn.functional.scaled_dot_product_attention"}
# What may differ between two right results, such as the order of a top k that is not sorted.
CANONICAL: dict[str, Callable[[Any], Any]] = {
    "linalg.eig": lambda result: (result[0], result[1].abs()),
    "linalg.eigh": lambda result: (result[0], result[1].abs()),
    "linalg.svd": lambda result: [part.abs() for part in result],
    "svd": lambda result: [part.abs() for part in result],
}


class Unrepeatable(TorchDispatchMode):  # type: ignore[misc]
    """Notes whether a call draws random numbers."""

    found = False

    def __torch_dispatch__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        is_seeded = torch.Tag.nondeterministic_seeded in function.tags
        self.found |= is_seeded and "attention" not in function.name()
        return function(*args, **(kwargs or {}))


def entries() -> dict[str, Any]:
    """Those that run on dense f32 tensors on the CPU."""
    return {
        entry.full_name: entry
        for entry in op_db
        if torch.float32 in entry.supported_dtypes("cpu")
        and not re.search(r"sparse|jiterator|_scaled_mm|ops\.aten\._\w+_attention", entry.full_name)
    }


def compiled(function: Callable[..., Any], tensors: Sequence[Any], backend: Any) -> Any:
    """As one graph. Dynamo would hide behind a graph break whatever it cannot trace."""
    graph = torch.fx.Graph()
    inputs = tuple(graph.placeholder(f"input{i}") for i in range(len(tensors)))
    graph.output(graph.call_function(function, inputs))
    return backend(torch.fx.GraphModule({}, graph), tensors)


def outcome(function: Callable[..., Any], tensors: Sequence[Any]) -> dict[str, Any]:
    """All that a call leaves behind. It gets copies, which lie in memory as the originals do."""
    copies = [copy_of(x) for x in tensors]
    results = function(*copies)
    left = {"results": results, "inputs": copies}
    changing = [y for y in results if isinstance(y, torch.Tensor) and y.requires_grad]
    if changing:
        draw = torch.Generator().manual_seed(0)
        kinds = [torch.complex64 if y.is_complex() else torch.float32 for y in changing]
        weights = [
            torch.randn(y.shape, dtype=kind, generator=draw).to(y.dtype)
            for y, kind in zip(changing, kinds, strict=True)
        ]
        learned = [x for x in copies if x.requires_grad]
        left["gradients"] = torch.autograd.grad(changing, learned, weights, materialize_grads=True)
    return left


def copy_of(x: Any) -> Any:
    copy = x.new_empty(0).set_(x.untyped_storage().clone(), x.storage_offset(), x.shape, x.stride())
    return copy.requires_grad_(x.requires_grad)


def widened(x: Any) -> Any:
    return x.detach().double().requires_grad_(x.requires_grad) if x.dtype == torch.float32 else x


def compare(found: Any, expected: Any, has_values: bool) -> None:
    if not isinstance(expected, torch.Tensor):
        assert found == expected or not has_values, f"{found} is not {expected}"
        return
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype), "another shape or type"
    if not has_values or not expected.numel():
        return
    largest = float(expected.detach().to(torch.complex128).abs().nan_to_num(0, 0).max())
    is_inexact = expected.is_floating_point() or expected.is_complex()
    limits = {"rtol": RELATIVE * is_inexact, "atol": ABSOLUTE * max(largest, 1) * is_inexact}
    torch.testing.assert_close(found, expected, equal_nan=True, **limits)


def check(entry: Any, sample: Any) -> tuple[str, str]:
    leaves, structure = pytree.tree_flatten((sample.input, sample.args, sample.kwargs))
    places = [i for i, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]
    tensors = [leaves[i] for i in places]

    def call(*given: Any) -> list[Any]:
        own = dict(zip(places, given, strict=True))
        first, args, kwargs = structure.unflatten([own.get(i, x) for i, x in enumerate(leaves)])
        canonical = CANONICAL.get(entry.name, lambda result: result)
        return list(pytree.tree_leaves(canonical(entry.op(first, *args, **kwargs))))

    with Unrepeatable() as unrepeatable:
        call(*map(copy_of, tensors))
    expected = outcome(call, tensors)
    has_values = not unrepeatable.found and "empty" not in entry.name and "resize" not in entry.name

    def verify(backend: Any) -> None:
        found = outcome(compiled(call, [copy_of(x) for x in tensors], backend), tensors)
        for part, values in expected.items():
            for i, (ours, theirs) in enumerate(zip(found[part], values, strict=True)):
                try:
                    compare(ours, theirs, has_values)
                except AssertionError:
                    # The rounding error may be PyTorch's, which its result in f64 then shows.
                    exact = outcome(call, [*map(widened, tensors)])[part][i]
                    compare(ours, exact.to(theirs.dtype), has_values)

    _fallbacks._reasons.clear()
    try:
        verify(turnout.torch.backend)
    except Exception as error:
        try:
            verify(torch._dynamo.lookup_backend("aot_eager"))
        except Exception as theirs:
            return UNTRACEABLE, type(theirs).__name__
        return WRONG, " ".join(f"{type(error).__name__}: {error}".split())[:300]
    reasons = turnout.torch.fallbacks()
    return (FALLS_BACK, "; ".join(map(": ".join, reasons.items()))) if reasons else (PASSES, "")


def samples_of(entry: Any, count: int, seed: int) -> Iterator[Any]:
    torch.manual_seed(seed)
    learns = entry.supports_autograd and torch.float32 in entry.supported_backward_dtypes("cpu")
    samples = [
        sample
        for sample in entry.sample_inputs("cpu", torch.float32, requires_grad=learns)
        if getattr(sample.input, "layout", torch.strided) == torch.strided
    ]
    yield from random.Random(seed).sample(samples, min(count, len(samples)))


def verdict(entry: Any, count: int, seed: int = 0) -> tuple[str, str]:
    """The worst of its samples."""
    order = [PASSES, FALLS_BACK, UNTRACEABLE, WRONG]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        found = [check(entry, sample) for sample in samples_of(entry, count, seed)]
    return max(found, key=lambda each: order.index(each[0]))


def known_gaps() -> set[str]:
    lines = (line.partition("#")[0] for line in GAPS.read_text().splitlines())
    return {name for line in lines for name in line.split()}


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev torch-suite", description=__doc__)
    parser.add_argument("only", nargs="?", default="", metavar="REGEX", help="of entries' names")
    parser.add_argument("--samples", type=int, default=sys.maxsize, help="of each (default: all)")
    parser.add_argument("--seed", type=int, default=0, help="chooses them, and their values")
    arguments = parser.parse_args()
    logging.disable(logging.ERROR)
    gaps, surprises = known_gaps(), 0
    counts: collections.Counter[str] = collections.Counter()
    for name, entry in entries().items():
        if not re.search(arguments.only, name):
            continue
        try:
            result, detail = verdict(entry, arguments.samples, arguments.seed)
        except Exception as error:
            result, detail = UNTESTED, f"{type(error).__name__}: {error}"[:200]
        counts[result] += 1
        # With fewer samples, the one that shows a gap may be left out.
        is_closed = result == PASSES and name in gaps and arguments.samples == sys.maxsize
        is_known = name in (ROUGH if result == WRONG else gaps)
        surprises += is_closed or (result != PASSES and not is_known)
        if result != PASSES or is_closed:
            print(f"{name} {result}{' (a known gap)' * is_known}: {detail}", flush=True)
    for result, count in counts.most_common():
        print(f"{count} of {counts.total()} ({count / counts.total():.1%}): {result}")
    return int(surprises > 0 or not counts)


if __name__ == "__main__":
    sys.exit(main())
