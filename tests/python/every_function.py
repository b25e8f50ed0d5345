"""A call of each public function that takes floats, for the tests of properties."""

import re

import numpy as np

import turnout as tn
from tools import operation_table

SEED = 20
CALLS = {name: call for call, names in operation_table.CALLS.items() for name in names.split()}
OPERAND = re.compile(rf"\b({'|'.join(operation_table.OPERANDS)})\b")


class Call:
    """Takes the float operands, and gives the float results as real ones."""

    def __init__(self, name, function, text):
        self.name, self.function, self.shapes, self.fixed = name, function, [], []
        self.code = compile(f"function({OPERAND.sub(self._operand, text)})", name, "eval")

    def _operand(self, match):
        shape, dtype = operation_table.OPERANDS[match.group()]
        if dtype is None:
            self.shapes.append(shape)
            return f"floats[{len(self.shapes) - 1}]"
        values = np.random.default_rng(SEED).integers(0, 2 if dtype == tn.bool else 3, shape)
        self.fixed.append(tn.asarray(values, dtype=dtype))
        return f"fixed[{len(self.fixed) - 1}]"

    def __call__(self, *floats):
        tn.random.seed(SEED)
        known = {"function": self.function, "tn": tn, "floats": floats, "fixed": self.fixed}
        given = eval(self.code, known)
        results = []
        for x in given if isinstance(given, list | tuple) else [given]:
            if isinstance(x, tn.Tensor) and tn.isdtype(x.dtype, "complex floating"):
                results += [tn.real(x), tn.imag(x)]
            elif isinstance(x, tn.Tensor) and tn.isdtype(x.dtype, "real floating"):
                results.append(x)
        return results

    def draw(self, values_for, count):
        """`count` values for each operand, along a new first axis."""
        random = np.random.default_rng(SEED)
        return [values_for(random, (count, *shape)) for shape in self.shapes]


def _call_of(name, function):
    for text in [CALLS[name]] if name in CALLS else ["m", "m, m"]:
        call = Call(name, function, text)
        try:
            if call.shapes and call(*map(tn.ones, call.shapes)):
                return call
        except (TypeError, tn.ArgumentError):  # it takes another number of operands, or integers
            continue
    return None


def _all_calls():
    found = [_call_of(name, function) for name, function in operation_table.operations()]
    return {call.name: call for call in found if call}


FUNCTIONS = _all_calls()
