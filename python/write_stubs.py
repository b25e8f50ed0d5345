"""Writes the type stubs of the bindings from their signatures. The build runs it."""

import importlib
import re
import sys
from pathlib import Path
from types import ModuleType

from nanobind.stubgen import StubGen

# A signature cannot name the classes that are made when the module is loaded.
RESULTS = {
    "cholesky_ex": "CholeskyResult",
    "eigh": "EighResult",
    "lstsq": "LstsqResult",
    "lu": "LUResult",
    "numpy": "numpy.typing.NDArray[Any]",
    "slogdet": "SlogdetResult",
    "svd": "SVDResult",
}
OPERAND = r"[\w.]*Tensor \| complex \| numpy\.typing\.NDArray\[Any\] \| numpy\.generic"
HEADER = """import builtins
from typing import Any, NamedTuple, TypeAlias

import numpy.typing

import turnout._core
import turnout._futures
import turnout._methods

_Operand: TypeAlias = (
    turnout._core.Tensor | turnout._core.Size | turnout._core.Condition | builtins.complex
    | numpy.typing.NDArray[Any] | numpy.generic
)
"""


def declaration(kind: type) -> str:
    """Of an exception or a named tuple, which nanobind takes for another module's."""
    if issubclass(kind, Exception):
        bases = ", ".join(base.__name__ for base in kind.__bases__)
        return f"class {kind.__name__}({bases}):\n    code: str\n"
    fields = "".join(f"    {name}: turnout._core.Tensor\n" for name in vars(kind)["_fields"])
    return f"class {kind.__name__}(NamedTuple):\n{fields}"


def stub_of(module: ModuleType) -> str:
    generator = StubGen(module, include_private=True, quiet=True)
    generator.put(module)
    text = re.sub(OPERAND, "_Operand", generator.get())
    text = re.sub(
        r"^from turnout(?:\.linalg)? import \((.*?)\)\n",
        lambda found: "".join(
            declaration(getattr(module, name)) for name in re.findall(r"as (\w+)", found[1])
        ),
        text,
        flags=re.MULTILINE | re.DOTALL,
    )
    # What a callback is given has been converted already.
    text = text.replace("Callable[[Sequence[_Operand]", "Callable[[list[Tensor]")
    text = text.replace("[[list[Tensor], Sequence[_Operand]]", "[[list[Tensor], list[Tensor]]")
    text = text.replace("Callable[[Mapping[str, _Operand]]", "Callable[[dict[str, Tensor]]")
    text = re.sub(
        r"(def (\w+)\(.*\) -> )object:",
        lambda found: f"{found[1]}{RESULTS.get(found[2], 'Any')}:",
        text,
    )
    # The module has a type `bool` and a function `complex` of its own.
    text = re.sub(r"(?<=[:>|\[,] )bool\b(?![=:(])", "builtins.bool", text)
    text = text.replace("class Tensor:", "class Tensor(turnout._methods.Methods):")
    return HEADER + text


def bare_bindings(package: Path) -> ModuleType:
    """Without the package's own code, which replaces and adds methods."""
    sys.modules["turnout"] = stand_in = ModuleType("turnout")
    stand_in.__path__, stand_in.__file__ = [str(package)], str(package / "__init__.py")
    return importlib.import_module("turnout._core")


def main(folder: Path) -> None:
    core = bare_bindings(folder.parent)
    folder.mkdir(exist_ok=True)
    parts = {name: part for name, part in vars(core).items() if isinstance(part, ModuleType)}
    for name, module in (parts | {"__init__": core}).items():
        (folder / f"{name}.pyi").write_text(stub_of(module), encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
