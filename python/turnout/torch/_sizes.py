"""PyTorch's symbolic sizes, which are SymPy expressions, as Turnout's open sizes."""

import functools
import math
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch.utils import _pytree as pytree

import turnout as tn

Symbol = Any
SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)

_LARGEST = 2**62
_GUESS = 8  # for a size that depends on data, where any value will do


def expression_of(size: Any) -> Any:
    """None for a plain number."""
    return size.node.expr if isinstance(size, SYMBOLIC) else None


def symbols_in(values: Any) -> set[Symbol]:
    """Of the sizes and the shapes of tensors in a tree."""
    found: set[Symbol] = set()
    for value in pytree.tree_leaves(values):
        for size in value.shape if isinstance(value, torch.Tensor) else [value]:
            if isinstance(size, SYMBOLIC):
                found |= size.node.expr.free_symbols
    return found


def bounds_of(symbol: Symbol, environment: Any) -> tuple[int, int]:
    known = environment.var_to_range.get(symbol)
    return (-_LARGEST, _LARGEST) if known is None else limits(known)


def limits(known: Any) -> tuple[int, int]:
    return int(max(known.lower, -_LARGEST)), int(min(known.upper, _LARGEST))


def hint(size: Any) -> Any:
    """The value that `size` had while it was traced. Asking for it adds no guard."""
    if not isinstance(size, SYMBOLIC):
        return size
    if size.node.hint is not None:
        return size.node.hint
    environment = size.node.shape_env
    traced = getattr(environment, "backed_var_to_val", {})

    def guess(symbol: Symbol) -> int:
        low, high = bounds_of(symbol, environment)
        return int(traced.get(symbol, max(low, min(_GUESS, high))))

    return evaluate(size.node.expr, {each: guess(each) for each in size.node.expr.free_symbols})


def larger(a: Any, b: Any) -> Any:
    """Without a comparison, which the bounds of an open size may not settle."""
    return a if (a >= b) is True else b if (a <= b) is True else (a + b + abs(a - b)) // 2


def _folded(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda *terms: functools.reduce(function, terms)


# By the name of SymPy's class. These work on numbers and on open sizes alike.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Add": _folded(operator.add),
    "Mul": _folded(operator.mul),
    "Max": _folded(larger),
    "Min": _folded(lambda a, b: -larger(-a, -b)),
    "Abs": abs,
    "CeilDiv": lambda a, b: -(-a // b),
    "CleanDiv": operator.floordiv,
    "FloatPow": operator.pow,
    "FloatTrueDiv": operator.truediv,
    "FloorDiv": operator.floordiv,
    "Equality": operator.eq,
    "GreaterThan": operator.ge,
    "LessThan": operator.le,
    "StrictGreaterThan": operator.gt,
    "StrictLessThan": operator.lt,
    "Unequality": operator.ne,
    "Identity": operator.pos,
    "IntTrueDiv": operator.truediv,
    "Mod": operator.mod,
    "OpaqueUnaryFn_sqrt": lambda a: a**0.5 if isinstance(a, tn.Tensor) else math.sqrt(a),
    "Pow": operator.pow,
    "PowByNatural": operator.pow,
    "PythonMod": operator.mod,
    "ToFloat": lambda a: a * 1.0,
}


def evaluate(expression: Any, values: Mapping[Symbol, Any]) -> Any:
    """Where a function is not in the table, an open size among its arguments is refused."""
    if expression.is_Symbol:
        return values[expression]
    if expression.is_Integer:
        return int(expression)
    function = _FUNCTIONS.get(type(expression).__name__)
    if function and not any(part.is_Rational and not part.is_Integer for part in expression.args):
        return function(*(evaluate(part, values) for part in expression.args))
    plain = {symbol: values[symbol] for symbol in expression.free_symbols}
    number = expression.subs({s: v if isinstance(v, float) else int(v) for s, v in plain.items()})
    return (
        bool(number) if number.is_Boolean else int(number) if number.is_Integer else float(number)
    )


def formula(expression: Any, symbols: Iterable[Symbol]) -> Callable[..., Any]:
    """`expression` as a function of the values of `symbols`, for a graph that PyTorch runs."""

    def size(*values: Any) -> Any:
        return evaluate(expression, dict(zip(symbols, values, strict=True)))

    return size


def by_name(symbols: Iterable[Symbol]) -> tuple[Symbol, ...]:
    return tuple(sorted(symbols, key=str))
