"""Inputs and outputs that stay on a device."""

from typing import Any, Self

import numpy as np

import turnout as tn


def _device(kind: str, number: int) -> str:
    return "cpu" if kind == "cpu" else f"{kind}:{number}"


class OrtValue:
    """A tensor on a device. `tensor` is Turnout's own."""

    def __init__(self, tensor: tn.Tensor, is_shared: bool = False) -> None:
        self.tensor, self.is_shared = tensor, is_shared
        self._array: Any = None  # the NumPy array that it was made of on the CPU

    @classmethod
    def ortvalue_from_numpy(cls, array: Any, device_type: str = "cpu", device_id: int = 0) -> Self:
        """As in ONNX Runtime, one on the CPU shares the memory of a contiguous array."""
        value = cls(
            tn.from_dlpack(array, device=_device(device_type, device_id)), device_type == "cpu"
        )
        if value.is_shared and isinstance(array, np.ndarray):
            value._array = array
        return value

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Any, element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> Self:
        return cls(tn.zeros(shape, dtype=element_type, device=_device(device_type, device_id)))

    @classmethod
    def from_dlpack(cls, array: Any) -> Self:
        return cls(tn.from_dlpack(array), is_shared=True)

    def __dlpack__(self, **settings: Any) -> Any:
        return self.tensor.__dlpack__(**settings)

    def __dlpack_device__(self) -> Any:
        return self.tensor.__dlpack_device__()

    def numpy(self) -> Any:
        return np.array(self.tensor)

    def shape(self) -> list[int]:
        return list(self.tensor.shape)

    def device_name(self) -> str:
        return self.tensor.device.partition(":")[0]

    def is_tensor(self) -> bool:
        return True

    def update_inplace(self, array: Any) -> None:
        if self.is_shared and self._array is None:
            raise ValueError("Turnout cannot update another library's memory; write to it there")
        if self._array is None or not self._array.flags.c_contiguous:
            self.tensor = tn.asarray(array, dtype=self.tensor.dtype, device=self.tensor.device)
            return
        if np.shape(array) != self._array.shape:
            raise ValueError(f"expected the shape {self._array.shape}, not {np.shape(array)}")
        self._array[...] = array
        self.tensor = tn.from_dlpack(self._array)  # the old one may have copies on other devices


class IOBinding:
    """Turnout takes no raw pointers. `OrtValue.from_dlpack` shares another library's tensor."""

    def __init__(self) -> None:
        self.inputs: dict[str, OrtValue] = {}
        self.outputs: dict[str, OrtValue] = {}
        self.places: dict[str, str] = {}
        self._given: set[str] = set()  # the outputs whose OrtValue is the user's

    def take(self, results: dict[str, tn.Tensor]) -> None:
        for name, place in self.places.items():
            result = results[name].to_device(place)
            if name in self._given:
                self.outputs[name].tensor = result
            else:
                self.outputs[name] = OrtValue(result)

    def bind_cpu_input(self, name: str, array: Any) -> None:
        self.inputs[name] = OrtValue.ortvalue_from_numpy(array)

    def bind_ortvalue_input(self, name: str, value: OrtValue) -> None:
        self.inputs[name] = value

    def bind_input(self, name: str, *arguments: Any, **settings: Any) -> None:
        raise ValueError("Turnout cannot honour buffer_ptr; bind an OrtValue.from_dlpack(tensor)")

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Any = None,
        buffer_ptr: int | None = None,
    ) -> None:
        if buffer_ptr is not None:
            raise ValueError("Turnout cannot honour buffer_ptr; take the output from get_outputs")
        self.outputs[name] = OrtValue(tn.zeros(0))
        self.places[name] = _device(device_type, device_id)
        self._given.discard(name)

    def bind_ortvalue_output(self, name: str, value: OrtValue) -> None:
        if value.is_shared:
            raise ValueError("Turnout cannot write an output into another library's memory")
        self.outputs[name], self.places[name] = value, value.tensor.device
        self._given.add(name)

    def get_outputs(self) -> list[OrtValue]:
        return list(self.outputs.values())

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [value.numpy() for value in self.outputs.values()]

    def clear_binding_inputs(self) -> None:
        self.inputs.clear()

    def clear_binding_outputs(self) -> None:
        self.outputs.clear()
        self.places.clear()

    def synchronize_inputs(self) -> None:
        tn.synchronize()

    def synchronize_outputs(self) -> None:
        tn.synchronize()
