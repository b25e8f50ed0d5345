"""One compilation of a segment, and the passing of tensors to it and back."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.fx import Node

import turnout as tn
from turnout import Tensor, _core
from turnout.torch import _bundle, _sizes, _tensors
from turnout.torch._bundle import Piece
from turnout.torch._sizes import Symbol
from turnout.torch._tensors import TURNOUT_TYPES, inverse, order_of
from turnout.torch._translation import Translator, example, is_random

_LEGACY_STREAM = 1  # DLPack's number for CUDA's default stream
_WAITS = os.environ.get("CUDA_LAUNCH_BLOCKING") == "1"
with unset_fake_temporarily():
    _EMPTY = torch.empty(0, dtype=torch.uint8, device="cpu")


class Boundary(NamedTuple):
    """The nodes of a segment, and what passes in and out.

    A call gets a tensor for each input, and then for each stored result. For one of the `pieces`,
    that is its bundle.
    """

    nodes: list[Node]
    symbols: tuple[Symbol, ...]
    inputs: list[Node]
    stored: list[Node]
    returned: list[Node]
    pieces: dict[Node, Piece]
    device: Any


class _Ports:
    """Declares the inputs of a plan. Each open size is the length of an empty input."""

    def __init__(self, boundary: Boundary, sizes: Sequence[int], exact: set[Symbol]) -> None:
        self.declared: dict[str, tuple[tn.DType, list[int | str]]] = {}
        self.dims: dict[str, tuple[int, int]] = {}
        self.typical: dict[str, int] = {}
        # The position of a symbol and its sign. One that may be negative is a difference of two.
        self.parts: dict[str, tuple[int, int]] = {}
        self._symbols = boundary.symbols
        self._numbers = {s: n for s, n in zip(boundary.symbols, sizes, strict=True) if s in exact}
        for position, symbol in enumerate(boundary.symbols):
            if symbol not in exact:
                low, high = _sizes.bounds_of(symbol, _environment_of(boundary))
                self._add_part(str(symbol), position, 1, (max(low, 0), max(high, 0)), sizes)
                if low < 0:
                    self._add_part(f"minus_{symbol}", position, -1, (0, -low), sizes)

    def _add_part(
        self, name: str, position: int, sign: int, bounds: tuple[int, int], sizes: Sequence[int]
    ) -> None:
        self.parts[name] = position, sign
        self.declared[name] = (tn.uint8, [0, name])
        self.dims[name], self.typical[name] = bounds, max(sign * sizes[position], 0)

    def add(self, name: str, fake: Any, real: Any) -> None:
        def declared(axis: int) -> int | str:
            expression = _sizes.expression_of(fake.shape[axis])
            if expression is None or expression.free_symbols <= self._numbers.keys():
                return int(real.shape[axis])
            if expression.is_Symbol:
                return str(expression)
            self.typical[f"{name}_{axis}"] = real.shape[axis]
            return f"{name}_{axis}"

        self.declared[name] = (TURNOUT_TYPES[real.dtype], [*map(declared, order_of(real))])

    def symbol_values(self, given: Mapping[str, Tensor]) -> dict[Symbol, Any]:
        values: dict[Symbol, Any] = dict(self._numbers)
        for name, (position, sign) in self.parts.items():
            symbol = self._symbols[position]
            values[symbol] = values.get(symbol, 0) + sign * given[name].shape[1]
        return values


def _environment_of(boundary: Boundary) -> Any:
    return example([*boundary.stored, *boundary.returned][0]).fake_mode.shape_env


def _assert_zero(flags: Any) -> None:
    """PyTorch's own kernels fail in the same way, and spare the host waiting for them."""
    message = "turnout: an index is out of range; CUDA_LAUNCH_BLOCKING=1 makes the error say which"
    torch._assert_async(flags.any().logical_not_(), message)


class Plan:
    """Compiled for the layouts of these tensors, and tuned for these sizes.

    It serves only the same values of the `exact` symbols, and of the inputs at `packed`.
    """

    def __init__(
        self,
        boundary: Boundary,
        sizes: Sequence[int],
        tensors: Sequence[Any],
        exact: set[Symbol],
        packed: Sequence[int],
        options: Mapping[str, Any],
    ) -> None:
        self._device = boundary.device
        self._draws = any(map(is_random, boundary.nodes))
        count, pieces = len(tensors), boundary.pieces
        tensors = [
            _bundle.view(x.contiguous(), *pieces[node]) if node in pieces else x
            for node, x in zip(boundary.inputs, tensors, strict=False)
        ]
        passed = sorted(set(range(len(tensors))) - set(packed))
        orders = {i: order_of(tensors[i]) for i in passed}
        ports = _Ports(boundary, sizes, exact)
        if self._draws:
            ports.declared["seed"] = (tn.int64, [2])
        for i in passed:
            ports.add(f"input{i}", example(boundary.inputs[i]), tensors[i])
        outputs = boundary.stored + boundary.returned
        output_orders = [order_of(example(node)) for node in outputs]
        output_names = [f"output{i}" for i in range(len(output_orders))]

        def function(*arguments: Tensor) -> dict[str, Tensor]:
            given = dict(zip(ports.declared, arguments, strict=True))
            values = {boundary.inputs[i]: _tensors.as_constant(tensors[i]) for i in packed}
            translator = Translator.with_symbols(
                values, ports.symbol_values(given), lambda: given["seed"]
            )
            for i, order in orders.items():
                shape = translator.described(example(boundary.inputs[i])).shape
                stored = tn.reshape(given[f"input{i}"], [shape[axis] for axis in order])
                values[boundary.inputs[i]] = tn.permute_dims(stored, inverse(order))
            for node in boundary.nodes:
                translator.value(node)
            results = map(tn.permute_dims, map(translator.value, outputs), output_orders)
            return dict(zip(output_names, results, strict=True))

        model = tn.load(
            function, inputs=ports.declared, dims=ports.dims, typical=ports.typical, **options
        )

        def slot(position: int, node: Node) -> tuple[int, Sequence[int], int | None]:
            if node in pieces:
                return position, (0,), pieces[node].offset
            return position, orders[position], None

        # `run` appends the sizes and the seed to the caller's tensors.
        slots: list[Any] = [(count + i, (0, 1), None) for i in range(len(ports.parts))]
        slots += [(count + len(slots), (0,), None)] * self._draws
        slots += [slot(i, boundary.inputs[i]) for i in passed]
        stored = [
            (output_names[i], slot(len(tensors) + i, node))
            for i, node in enumerate(boundary.stored)
        ]
        wanted = [*zip(output_names, map(inverse, output_orders), strict=True)][len(stored) :]
        gpu = str(self._device) if self._device.type == "cuda" else ""
        self._runner = _core._TensorRunner(
            model, slots, stored, wanted, gpu, torch.Tensor, _tensors.in_order
        )
        self._parts = list(ports.parts.values())
        self._has_lazy_signs = any(x.is_complex() or x.is_neg() for x in tensors)

    def close(self) -> None:
        """Frees the packed parameters."""
        vars(self).pop("_runner", None)

    def run(self, sizes: Sequence[int], tensors: tuple[Any, ...]) -> list[Any]:
        """Only a tensor with gaps, or in another layout than at the first call, is copied."""
        if self._has_lazy_signs:
            tensors = tuple(x.resolve_conj().resolve_neg() for x in tensors)
        for i, sign in self._parts:
            tensors += (_EMPTY.view(0, max(sign * sizes[i], 0)),)
        if self._draws:
            tensors += (torch.randint(2**63 - 1, (2,), device=self._device),)
        if self._device.type != "cuda":
            return self._runner.run(tensors, None, None)
        if torch.cuda.is_current_stream_capturing():
            raise RuntimeError("turnout: a CUDA graph cannot capture a plan, which has its own")
        stream = torch._C._cuda_getCurrentRawStream(self._device.index) or _LEGACY_STREAM
        return self._runner.run(tensors, stream, None if _WAITS else _assert_zero)
