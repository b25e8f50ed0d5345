"""Gives each public function a signature that `inspect` reads, and its comment from the headers."""

import inspect
import re
import types
from collections.abc import Iterable
from typing import Any

from turnout import _core
from turnout._comments import COMMENTS

_BOUND = (type(_core.add), type(vars(_core.Tensor)["item"]))
_BRACKETS = re.compile(r"\[[^][]*\]")
# The names of arguments that go only by position.
_UNNAMED = {"arg": "x", "arg0": "x", "arg1": "y"}


def comment_on(name: str) -> str:
    """C++ has one function for any number of axes, where Python has one for each."""
    general = re.sub(r"fft2$", "fftn", re.sub(r"[123]d$", "", name))
    renamed = {"std": "stddev"}.get(name, general)
    return COMMENTS.get(name) or COMMENTS.get(renamed, "")


def _parameters(signature: str, defaults: tuple[Any, ...] | None) -> str:
    """Nanobind's signature without its annotations."""
    text = signature[signature.index("(") + 1 : signature.rindex(") ->")]
    while "[" in text:
        text = _BRACKETS.sub("", text)
    found = []
    for part in text.split(", ") if text else []:
        head, has_default, default = part.partition(" = ")
        name = head.partition(":")[0]
        if default.startswith("\\"):
            default = repr((defaults or ())[int(default.lstrip("\\="))])
        found.append(f"{_UNNAMED.get(name, name)}{'=' if has_default else ''}{default}")
    return ", ".join(found)


def _builtin(function: Any, name: str, comment: str, module: str, is_method: bool) -> Any:
    signature, own, defaults = function.__nb_signature__[0]
    text = f"{name}({_parameters(signature, defaults)})\n--\n\n{own or comment}"
    return _core._documented(function, name, text, module, is_method)


def document(namespace: dict[str, Any], names: Iterable[str] | None = None) -> None:
    """A function of the package's own adds what is special to Python, below the comment."""
    module = namespace["__name__"]
    prefix = f"{module}.".removeprefix("turnout.")
    for name in list(namespace if names is None else names):
        function = namespace[name]
        if name.startswith("_"):
            continue
        comment = comment_on(prefix + name)
        if isinstance(function, _BOUND):
            namespace[name] = _builtin(function, name, comment or comment_on(name), module, False)
        elif isinstance(function, types.FunctionType | type) and comment:
            own = inspect.cleandoc(function.__doc__ or "")
            function.__doc__ = f"{comment}\n\n{own}".strip()
        if isinstance(function, types.FunctionType):
            function.__module__, function.__name__, function.__qualname__ = module, name, name


def document_methods(kind: type, scope: str) -> None:
    for name, method in list(vars(kind).items()):
        if isinstance(method, _BOUND) and not name.startswith("_"):
            setattr(
                kind, name, _builtin(method, name, comment_on(f"{scope}.{name}"), "turnout", True)
            )
