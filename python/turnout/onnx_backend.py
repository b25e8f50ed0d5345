"""ONNX's backend interface. It needs the `onnx` package.

A device is `CPU`, `CUDA[:N]` or `VULKAN[:N]`, or anything that `turnout.load` takes.
"""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.backend.base
from onnx import TensorProto, helper

import turnout as tn

__all__ = ["Backend", "Prepared", "prepare", "run_model", "run_node", "supports_device"]

# Turnout holds these in a byte each: an integer's value, or a float's code.
_SIGNED = {"INT4", "INT2"}
_UNSIGNED = {"UINT4", "UINT2"}
_CODED = {"FLOAT8E4M3FNUZ", "FLOAT8E5M2FNUZ", "FLOAT4E2M1", "FLOAT8E8M0"}


def _type_name(dtype: np.dtype[Any]) -> str:
    return str(TensorProto.DataType.Name(helper.np_dtype_to_tensor_dtype(dtype)))


def _to_turnout(value: Any) -> Any:
    array = (
        onnx.numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)
    )
    name = _type_name(array.dtype)
    if name in _SIGNED | _UNSIGNED:
        return array.astype(np.int8 if name in _SIGNED else np.uint8)
    return array.view(np.uint8) if name in _CODED else array


def _to_numpy(tensor: tn.Tensor, element_type: int) -> Any:
    name = TensorProto.DataType.Name(element_type)
    if name in _CODED | {"BFLOAT16", "FLOAT8E4M3FN", "FLOAT8E5M2"}:
        dtype = helper.tensor_dtype_to_np_dtype(element_type)
        return np.frombuffer(tensor.tobytes(), dtype).reshape(tensor.shape).copy()
    array = tensor.numpy()
    return (
        array.astype(helper.tensor_dtype_to_np_dtype(element_type))
        if name in _SIGNED | _UNSIGNED
        else array
    )


def _flatten(name: str, value: Any, kind: onnx.TypeProto) -> Iterator[tuple[str, Any]]:
    if kind.HasField("optional_type"):
        if value is not None:
            yield from _flatten(name, value, kind.optional_type.elem_type)
    elif kind.HasField("sequence_type"):
        for position, element in enumerate(value):
            yield f"{name}[{position}]", _to_turnout(element)
    else:
        yield name, _to_turnout(value)


def _gather(name: str, outputs: Mapping[str, tn.Tensor], kind: onnx.TypeProto) -> Any:
    if f"{name}?" in outputs and not bool(outputs[f"{name}?"]):
        return None
    inner = kind.optional_type.elem_type if kind.HasField("optional_type") else kind
    is_sequence = inner.HasField("sequence_type")
    element_type = (inner.sequence_type.elem_type if is_sequence else inner).tensor_type.elem_type
    if name in outputs:
        return _to_numpy(outputs[name], element_type)
    if f"{name}[:]" in outputs:
        return [np.asarray(row) for row in _to_numpy(outputs[f"{name}[:]"], element_type)]
    elements: list[Any] = []
    while (element := outputs.get(f"{name}[{len(elements)}]")) is not None:
        elements.append(_to_numpy(element, element_type))
    return elements if elements or inner is kind else None


class Prepared(onnx.backend.base.BackendRep):
    """A loaded model. `model` is the `turnout.Model` that runs it."""

    def __init__(self, proto: onnx.ModelProto, device: str, **options: Any) -> None:
        # The file stays, since a model whose structure depends on its inputs is read again.
        self._folder = tempfile.TemporaryDirectory(prefix="turnout-")
        path = Path(self._folder.name) / "model.onnx"
        if proto.ByteSize() < onnx.checker.MAXIMUM_PROTOBUF:
            path.write_bytes(proto.SerializeToString())
        else:
            copy = onnx.ModelProto()
            copy.CopyFrom(proto)
            onnx.save(copy, path, save_as_external_data=True)
        self._types = {value.name: value.type for value in proto.graph.input}
        constants = {tensor.name for tensor in proto.graph.initializer}
        self._inputs = [name for name in self._types if name not in constants]
        self._outputs = list(proto.graph.output)
        self.model = tn.load(path, device.lower(), **options)

    def __del__(self) -> None:
        self._folder.cleanup()

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes a dict, a list in the model's order, or one array. A sequence is a list."""
        if not isinstance(inputs, Mapping):
            listed = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(listed) != len(self._inputs):
                raise ValueError(f"expected {len(self._inputs)} inputs, found {len(listed)}")
            inputs = dict(zip(self._inputs, listed, strict=True))
        arrays = {
            own: array
            for name, value in inputs.items()
            for own, array in _flatten(name, value, self._types.get(name, onnx.TypeProto()))
        }
        outputs = self.model.run(arrays)
        result = onnx.backend.base.namedtupledict(
            "Outputs", [value.name for value in self._outputs]
        )
        values: tuple[Any, ...] = result(
            *[_gather(value.name, outputs, value.type) for value in self._outputs]
        )
        return values


class Backend(onnx.backend.base.Backend):
    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> Prepared:
        """`kwargs` are the options of `turnout.load`."""
        options = {key: value for key, value in kwargs.items() if key not in ("rtol", "atol")}
        return Prepared(model, device, **options)

    @classmethod
    def run_model(
        cls, model: onnx.ModelProto, inputs: Any, device: str = "CPU", **kwargs: Any
    ) -> tuple[Any, ...]:
        return cls.prepare(model, device, **kwargs).run(inputs)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        arrays = dict(
            zip([name for name in node.input if name], map(np.asarray, inputs), strict=True)
        )
        graph = helper.make_graph(
            [node],
            "node",
            [
                helper.make_tensor_value_info(
                    name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape
                )
                for name, x in arrays.items()
            ],
            [onnx.ValueInfoProto(name=name) for name in node.output if name],
        )
        version = kwargs.pop("opset_version", 1 if node.domain else onnx.defs.onnx_opset_version())
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid(node.domain, version)])
        return cls.run_model(onnx.shape_inference.infer_shapes(model), arrays, device, **kwargs)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        try:
            tn.asarray(0).to_device(device.lower())
        except tn.Error:
            return False
        return True


prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
