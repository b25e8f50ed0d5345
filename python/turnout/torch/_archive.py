"""Reads a `.pt2` file without running anything that it holds.

`torch.export.load` unpickles whatever it finds, loads shared libraries, and evaluates the formulas
of sizes as Python. Here the weights are read as plain bytes or by the weights-only loader, and the
graph is checked before PyTorch's reader sees it.
"""

import ast
import io
import json
import os
import pickle
import re
import zipfile
from typing import Any

import torch
from torch._export.serde import schema, serialize
from torch.utils import _pytree as pytree

import turnout as tn

# PyTorch pastes names into the code that it generates for a graph.
_NAME = re.compile(r"[\w.]*", re.ASCII)
_OPERATOR = re.compile(
    r"torch\.ops\.[a-z]\w*\.(?!__\w+__\b(?!\.))\w+\.(?!__)\w+"
    r"|torch\.ops\.higher_order\.(cond|wrap_with_autocast|wrap_with_set_grad_enabled)"
    r"|_operator\.(add|sub|mul|floordiv|truediv|mod|pow|neg|pos|eq|ne|lt|le|gt|ge|and_|or_|getitem)"
    r"|torch\.sym_[a-z]+|torch\._sym_sqrt|math\.(trunc|ceil|floor)"
)
_FORMULA_NAME = re.compile(r"[A-Z]\w*|[a-z]{1,3}\d+|true|false|oo|int_oo|floor|ceiling")
_FORMULA_SYNTAX = (
    *(ast.Expression, ast.Call, ast.keyword, ast.Load, ast.BinOp, ast.UnaryOp, ast.Compare),
    *(ast.operator, ast.unaryop, ast.cmpop),
)


def _expect(holds: object, what: str, found: Any) -> None:
    if not holds:
        raise ValueError(f"{str(found)[:80]!r} is not {what}")


def _check_formula(text: str) -> None:
    for node in ast.walk(ast.parse(text, mode="eval")):
        match node:
            case ast.Name(name):
                is_plain = bool(_FORMULA_NAME.fullmatch(name))
            case ast.Constant(value):
                is_plain = bool(re.fullmatch(r"[a-zA-Z]*[-+.\de]*", str(value)))
            case _:
                is_plain = isinstance(node, _FORMULA_SYNTAX)
        _expect(is_plain, "a formula of sizes", text)


def _cleaned(value: Any, key: str = "") -> Any:
    """Checks a part of the graph, and leaves out what only informs people."""
    if isinstance(value, list):
        return [_cleaned(each, key) for each in value]
    if isinstance(value, dict):
        if key == "metadata":
            return {name: value[name] for name in value.keys() & {"nn_module_stack"}}
        if key in ("device", "as_device"):
            return {"type": "cpu", "index": None}
        return {_cleaned(name, "name"): _cleaned(each, name) for name, each in value.items()}
    if isinstance(value, str) and key in ("target", "as_operator"):
        _expect(_OPERATOR.fullmatch(value), "an operator", value)
    elif isinstance(value, str) and key == "expr_str":
        _check_formula(value)
    elif isinstance(value, str) and key not in ("as_string", "as_strings", "as_float"):
        _expect(_NAME.fullmatch(value), "a name", value)
    return value


def _flat_signature(module: dict[str, Any]) -> list[dict[str, Any]]:
    """In place of the stored structures of arguments and results, which name classes to import."""
    signature = module["signature"]
    names = [
        spec["constant_input"]["name"]
        if "constant_input" in spec
        else next(iter(spec["user_input"]["arg"].values()))
        for spec in signature["input_specs"]
        if spec.keys() & {"user_input", "constant_input"}
    ]
    count = sum("user_output" in spec for spec in signature["output_specs"])
    stored = json.loads(module["module_call_graph"][0]["signature"]["out_spec"])[1]
    keys = json.loads(stored["context"]) if isinstance(stored["context"], str) else None
    results: Any = 0 if stored["type"] is None else (0,) * count
    if isinstance(keys, list) and len(keys) == count and all(type(key) is str for key in keys):
        results = dict.fromkeys(keys, 0)
    structures = {"in_spec": ((0,) * len(names), {}), "out_spec": results}
    flat = {key: pytree.treespec_dumps(pytree.tree_structure(x)) for key, x in structures.items()}
    arguments = [_cleaned(name if isinstance(name, str) else name["name"]) for name in names]
    ports = {"inputs": [], "outputs": [], "forward_arg_names": arguments}
    return [{"fqn": "", "signature": ports | flat}]


class _Archive:
    def __init__(self, file: zipfile.ZipFile) -> None:
        self._file = file
        self._root = file.namelist()[0].partition("/")[0]

    def bytes(self, name: str) -> bytes:
        return self._file.read(f"{self._root}/{name}")

    def tensors(self, folder: str) -> dict[str, Any]:
        listed = json.loads(self.bytes(f"data/{folder}/model_{folder}_config.json"))["config"]
        return {_cleaned(name): self._tensor(folder, each) for name, each in listed.items()}

    def _tensor(self, folder: str, entry: dict[str, Any]) -> Any:
        stored = self.bytes(f"data/{folder}/{entry['path_name']}")
        if entry["use_pickle"]:
            x = torch.load(io.BytesIO(stored), map_location="cpu", weights_only=True)
            _expect(isinstance(x, torch.Tensor), "a tensor", entry["path_name"])
        else:
            meta = entry["tensor_meta"]
            dtype = serialize.deserialize_scalar_type(schema.ScalarType(meta["dtype"]))
            shape, strides = (
                [each["as_int"] for each in meta[key]] for key in ("sizes", "strides")
            )
            flat = torch.frombuffer(bytearray(stored), dtype=dtype) if stored else torch.empty(0)
            x = flat.to(dtype).as_strided(shape, strides, meta["storage_offset"]["as_int"])
        return torch.nn.Parameter(x, requires_grad=False) if entry["is_param"] else x

    def program(self) -> Any:
        _expect(self.bytes("byteorder") == b"little", "little-endian", self._root)
        stored = json.loads(self.bytes("models/model.json"))
        module = stored["graph_module"]
        calls = _flat_signature(module)
        module |= {"module_call_graph": [], "treespec_namedtuple_fields": {}}
        stored["graph_module"] = _cleaned(module) | {"module_call_graph": calls}
        guards = stored.pop("guards_code", [])
        program = serialize.ExportedProgramDeserializer().deserialize(
            serialize._dict_to_dataclass(schema.ExportedProgram, stored),
            self.tensors("weights"),
            self.tensors("constants"),
        )
        return program, guards


def read(path: str | os.PathLike[str]) -> tuple[Any, list[str]]:
    """The program, and its guards. These stay apart from it, since PyTorch would run them."""
    try:
        with zipfile.ZipFile(path) as file:
            found: tuple[Any, list[str]] = _Archive(file).program()
            return found
    except (OSError, MemoryError):
        raise
    except Exception as cause:
        problem = str(cause).partition("\n")[0]
        if isinstance(cause, pickle.UnpicklingError):
            problem = "it holds a pickle that PyTorch's weights-only loader does not admit"
        error = tn.Error(f"{os.fspath(path)}: not a program that Turnout can read: {problem}")
        error.code = "invalid_file"
        raise error from cause
