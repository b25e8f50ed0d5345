"""A program of `torch.export` as a function that `tn.compile` can trace."""

import os
import re
from collections.abc import Mapping
from typing import Any

import torch
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Graph, Node

import turnout as tn
from turnout import Tensor, _core
from turnout.torch import _archive, _fallbacks, _guards, _sizes, _tensors
from turnout.torch._sizes import Symbol
from turnout.torch._translation import Translator, example, is_item, is_size, operator_of
from turnout.torch.decompositions import decompositions
from turnout.torch.lowerings import LOWERINGS, Unsupported
from turnout.torch.lowerings.table import aten

_NEXT = ".next"
# The types of a plan's inputs settle these checks.
_SETTLED = {aten._assert_tensor_metadata.default, aten.sym_constrain_range_for_size.default}
_CHECKS_OF_DATA = {aten._assert_async.msg, aten._linalg_check_errors.default}
_NO_FALLBACK = "and a plan runs without PyTorch"


class _WithBranches(Translator):
    def apply(self, node: Node) -> Any:
        if node.op == "get_attr":
            return getattr(node.graph.owning_module, node.target)
        if node.op == "call_function" and operator_of(node) in _CHECKS_OF_DATA:
            return [None]  # the token that orders it
        if node.target is not torch.ops.higher_order.cond:
            return super().apply(node)
        condition, first, second, operands = torch.fx.map_arg(node.args, self.value)

        def branch(graph: Graph) -> Any:
            self._values.update(zip(graph.find_nodes(op="placeholder"), operands, strict=True))
            return tuple(_translate(graph, self))

        is_met = condition if not isinstance(condition, Tensor) else tn.reshape(condition, ())
        return tn.cond(is_met, lambda: branch(first.graph), lambda: branch(second.graph))


def _path_of(node: Node) -> str:
    """That of the innermost module, or the node's own name at the top."""
    modules = [path for path, _ in (node.meta.get("nn_module_stack") or {}).values()]
    return str(modules[-1] if modules and modules[-1] else node.name)


def _failure_of(check: Node, translator: Translator) -> tuple[Tensor, str]:
    """Where a check of data fails, and what to say then."""
    tested, text = check.args[-2:]
    if check.target is aten._assert_async.msg:
        return tn.logical_not(translator.value(tested)), str(text)
    complaint = "is not positive definite" if "cholesky" in str(text) else "is singular"
    return translator.value(tested) != 0, f"{text}: a matrix {complaint}"


def _translate(graph: Graph, translator: Translator) -> list[Any]:
    """Gives the results, in a run that fails where one of the graph's checks does."""
    failures = []
    for node in graph.nodes:
        if node.op != "call_function" or is_size(node) or is_item(node):
            continue
        try:
            if node.target is aten._assert_scalar.default:
                _guards.require(torch.fx.map_arg(node.args[0], translator.value), node.args[1])
            elif operator_of(node) in _CHECKS_OF_DATA:
                failures.append(_failure_of(node, translator))
            elif node.target not in _SETTLED:
                with tn.named(_path_of(node)):
                    translator.value(node)
        except (Unsupported, TypeError, tn.Error) as error:
            reason = {f"{node.target} in '{_path_of(node)}'": str(error)}
            raise _fallbacks.refusal(reason, _NO_FALLBACK) from error
    results = list(torch.fx.map_arg(graph.output_node().args[0], translator.value))
    for is_wrong, text in failures:
        results = [
            _core._unless_any(is_wrong, x, text) if isinstance(x, Tensor) else x for x in results
        ]
    return results


def _result_names(structure: Any) -> list[str]:
    """The keys of a flat dict, or else as `tn.compile` names them."""
    count, keys = structure.num_leaves, structure.context
    is_flat = isinstance(keys, list) and len(keys) == count == structure.num_children
    if is_flat and all(isinstance(key, str) for key in keys):
        return list(keys)
    return ["output"] if structure.is_leaf() else [f"output{i}" for i in range(count)]


class Exported:
    """A buffer that the program changes is an input, with an output `NAME.next`."""

    def __init__(self, source: Any) -> None:
        is_file = isinstance(source, str | os.PathLike)
        program, guards = _archive.read(source) if is_file else (source, source._guards_code)
        self._guards: list[str] = guards
        table = {**dict(torch.export.default_decompositions().items()), **decompositions()}
        self._program = program.run_decompositions(
            {operator: each for operator, each in table.items() if operator not in LOWERINGS}
        )
        signature = self._program.graph_signature
        changed = {spec.target for spec in signature.output_specs}
        self._placeholders: dict[str, Node] = {}
        self._weights: dict[Node, Any] = {}
        stored = {**self._program.state_dict, **self._program.constants}
        nodes = self._program.graph.find_nodes(op="placeholder")
        for spec, node in zip(signature.input_specs, nodes, strict=True):
            if spec.kind == InputKind.USER_INPUT:
                if isinstance(example(node), torch.Tensor):
                    self._placeholders[node.name] = node
            elif spec.kind != InputKind.TOKEN and spec.target in changed:
                self._placeholders[spec.target] = node
            elif isinstance(stored.get(spec.target), torch.Tensor):
                self._weights[node] = stored[spec.target]
        self._names: dict[Any, str] = {}  # of the open sizes, by their expressions
        self._bounds: dict[str, tuple[int, int]] = {}
        self.typical: dict[str, int] = {}
        self.inputs = {name: self._declared(name, x) for name, x in self._placeholders.items()}
        self._expect_known_operators()

    def _declared(self, name: str, node: Node) -> tuple[tn.DType, list[int | str]]:
        fake = example(node)
        if fake.dtype not in _tensors.TURNOUT_TYPES:
            raise TypeError(f"input '{name}' has the type {fake.dtype}, which Turnout lacks")
        shape = [self._size(f"{name}_{axis}", size) for axis, size in enumerate(fake.shape)]
        return _tensors.TURNOUT_TYPES[fake.dtype], shape

    def _size(self, name: str, size: Any) -> int | str:
        """An open size is named after the first axis that has it."""
        expression = _sizes.expression_of(size)
        if expression is None or expression.is_number:
            return int(size)
        if expression not in self._names:
            self._names[expression] = name = re.sub(r"\W", "_", name)
            known = self._program.range_constraints.get(expression)
            low, high = _sizes.limits(known or size.node.shape_env.bound_sympy(expression))
            # The exporter says 2 where it means any size, since it traces 0 and 1 apart.
            self._bounds[name] = (low if low > 2 else 1, high)
            self.typical[name] = _sizes.hint(size)
        return self._names[expression]

    def _expect_known_operators(self) -> None:
        """Lists all that are missing at once."""
        handled = {
            *_SETTLED,
            *_CHECKS_OF_DATA,
            aten._assert_scalar.default,
            torch.ops.higher_order.cond,
        }
        missing = {
            str(operator_of(node)): "it has no lowering"
            for node in self._program.graph.nodes
            if node.op == "call_function" and node.target not in LOWERINGS
            if not (is_size(node) or is_item(node) or operator_of(node) in handled)
        }
        if missing:
            raise _fallbacks.refusal(missing, _NO_FALLBACK)

    def narrowed(self, dims: Mapping[str, Any]) -> dict[str, Any]:
        """The user's bounds, which must lie within those of the program."""
        for name in dims.keys() & self._bounds.keys():
            low, high = self._bounds[name]
            given = (dims[name],) if isinstance(dims[name], int) else dims[name]
            if not all(low <= bound <= high for bound in given):
                raise ValueError(f"the program was exported for '{name}' from {low} to {high}")
        return {**self._bounds, **dims}

    def __call__(self, *arguments: Tensor) -> dict[str, Tensor]:
        given = dict(zip(self._placeholders, arguments, strict=True))
        values: dict[Node, Any] = {self._placeholders[name]: x for name, x in given.items()}
        symbols = self._symbols(values)
        values |= {node: _tensors.as_constant(x) for node, x in self._weights.items()}
        translator = _WithBranches.with_symbols(
            values, symbols, lambda: tn.random.integers(0, 2**62, 2)
        )
        for node in self._placeholders.values():
            values[node] = tn.reshape(values[node], translator.described(example(node)).shape)
        for guard in self._guards:
            _guards.check(guard, given)
        results = _translate(self._program.graph, translator)
        shown = iter(_result_names(self._program.call_spec.out_spec))
        names = [
            next(shown) if spec.kind == OutputKind.USER_OUTPUT else f"{spec.target}{_NEXT}"
            for spec in self._program.graph_signature.output_specs
        ]
        return {name: x for name, x in zip(names, results, strict=True) if x is not None}

    def _symbols(self, inputs: Mapping[Node, Tensor]) -> dict[Symbol, Any]:
        """An axis may be `a * symbol + b`. Reshaping the inputs then checks what this finds."""
        symbols = _Symbols()
        for node, x in inputs.items():
            for fake, size in zip(example(node).shape, x.shape, strict=True):
                expression = _sizes.expression_of(fake)
                if expression is not None and len(expression.free_symbols) == 1:
                    offset, term = expression.as_coeff_Add()
                    factor, symbol = term.as_coeff_Mul()
                    if symbol.is_Symbol and (expression.is_Symbol or symbol not in symbols):
                        symbols[symbol] = (size - int(offset)) // int(factor)
        return symbols


class _Symbols(dict[Symbol, Any]):
    def __missing__(self, symbol: Symbol) -> Any:
        raise Unsupported(f"the size {symbol} depends on data, or on an input that is no tensor")
