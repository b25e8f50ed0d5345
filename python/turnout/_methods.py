"""NumPy's methods of an array, and pickling."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from turnout import _arrays, _core, _ufuncs
from turnout._conversion import Operand, asarray, place
from turnout._core import DType, Tensor
from turnout._core._linalg import trace
from turnout._dtypes import DTypeLike

Axes = int | Sequence[int] | None


def _one_list(arguments: tuple[Any, ...]) -> Any:
    """A shape may come whole, or a size at a time."""
    return arguments[0] if len(arguments) == 1 else arguments


def _from_bytes(data: bytes, dtype: str, shape: tuple[int, ...], device: str | None) -> Tensor:
    """Pickles name this function."""
    raw = asarray(np.frombuffer(data, np.uint8))
    return place(_core._reinterpret(raw, DType[dtype], shape), device)


class Methods:
    """`Tensor` is given all of these."""

    __array_ufunc__ = _ufuncs.array_ufunc
    __array_function__ = _ufuncs.array_function

    def __reduce__(self: Any) -> tuple[Any, ...]:
        device = self.device if self.is_pinned else None
        return _from_bytes, (self.tobytes(), self.dtype.name, self.shape, device)

    @property
    def real(self: Any) -> Tensor:
        """The real part."""
        return _core.real(self)

    @property
    def imag(self: Any) -> Tensor:
        """The imaginary part."""
        return _core.imag(self)

    @property
    def itemsize(self: Any) -> int:
        """The bytes of one element."""
        return _core._byte_count(self.dtype, [1])

    @property
    def nbytes(self: Any) -> int:
        """The bytes of all elements."""
        return _core._byte_count(self.dtype, self.shape)

    def to(
        self: Any, device: str | DTypeLike | None = None, dtype: DTypeLike | None = None
    ) -> Tensor:
        """The same values, pinned to a device, or in another type, or both."""
        if isinstance(device, str):
            return _arrays.astype(self, self.dtype if dtype is None else dtype, device=device)
        if device is not None and dtype is not None:
            raise TypeError(f"to: expected the name of a device, found {device!r}")
        wanted = dtype if device is None else device
        return _arrays.astype(self, self.dtype if wanted is None else wanted)

    def astype(self: Any, dtype: DTypeLike, *, copy: bool = True) -> Tensor:
        """Converts the elements."""
        return _arrays.astype(self, dtype, copy=copy)

    def copy(self: Any) -> Tensor:
        """The same values, which an assignment to the original leaves alone."""
        return _core.positive(self)

    def tolist(self: Any) -> Any:
        """Computes the value, and returns it as nested lists of Python's numbers."""
        is_foreign = self.dtype.name.startswith(("bfloat", "float8"))
        return (self.astype(_core.float32) if is_foreign else self).numpy().tolist()

    def reshape(self: Any, *shape: int | Sequence[int]) -> Tensor:
        """The same elements in another shape. One size may be -1."""
        return _core.reshape(self, _one_list(shape))

    def transpose(self: Any, *axes: Axes) -> Tensor:
        """Puts the axes in the given order, or else reverses it."""
        order = _one_list(axes) if axes else None
        return _core.permute_dims(self, range(self.ndim)[::-1] if order is None else order)

    def swapaxes(self: Any, axis1: int, axis2: int) -> Tensor:
        """Exchanges two axes."""
        return _core.swapaxes(self, axis1, axis2)

    def flatten(self: Any) -> Tensor:
        """All elements as a vector."""
        return _core.flatten(self)

    def ravel(self: Any) -> Tensor:
        """All elements as a vector."""
        return _core.flatten(self)

    def squeeze(self: Any, axis: Axes = None) -> Tensor:
        """Removes the given axes of size 1, or all such."""
        if axis is None:
            axis = [i for i, size in enumerate(self.shape) if size == 1]
        return _core.squeeze(self, axis)

    def repeat(self: Any, repeats: Any, axis: int | None = None) -> Tensor:
        """Repeats each element."""
        return _core.repeat(self, repeats, axis)

    def take(self: Any, indices: Any, axis: int | None = None) -> Tensor:
        """The slices at `indices` along `axis`, or those of all elements."""
        source = _core.flatten(self) if axis is None else self
        return _core.take(source, asarray(indices), axis=axis or 0)

    def diagonal(self: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
        """The diagonal of two axes, as a new last axis."""
        return _core.diagonal(self, offset, axis1, axis2)

    def trace(self: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
        """The sum of that diagonal."""
        return trace(_core.moveaxis(self, (axis1, axis2), (-2, -1)), offset=offset)

    def dot(self: Any, other: Operand) -> Tensor:
        """As the function `dot`."""
        return _core.dot(self, other)

    def conj(self: Any) -> Tensor:
        """The complex conjugate."""
        return _core.conj(self)

    def conjugate(self: Any) -> Tensor:
        """The complex conjugate."""
        return _core.conj(self)

    def clip(self: Any, min: Operand | None = None, max: Operand | None = None) -> Tensor:
        """Limits each element to a range."""
        return _arrays.clip(self, min, max)

    def round(self: Any, decimals: int = 0) -> Tensor:
        """Rounds to so many decimal places. A half goes to the even digit."""
        return _core.round(self, decimals)

    def nonzero(self: Any) -> tuple[Tensor, ...]:
        """The indices of the elements that are not 0, one tensor an axis."""
        return _arrays.nonzero(self)

    def argsort(self: Any, axis: int | None = -1) -> Tensor:
        """The indices that sort along `axis`. Equal elements keep their order."""
        return _core.argsort(self, axis)

    def searchsorted(self: Any, v: Any, side: str = "left", sorter: Tensor | None = None) -> Tensor:
        """Where each of `v` would go in this sorted vector."""
        return _core.searchsorted(self, v, side, sorter)

    def sum(
        self: Any, axis: Axes = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
    ) -> Tensor:
        """The sum over some axes, or all."""
        return _core.sum(self, axis, dtype=dtype, keepdims=keepdims)

    def prod(
        self: Any, axis: Axes = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
    ) -> Tensor:
        """The product over some axes, or all."""
        return _core.prod(self, axis, dtype=dtype, keepdims=keepdims)

    def mean(
        self: Any, axis: Axes = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
    ) -> Tensor:
        """The mean over some axes, or all."""
        return _core.mean(self if dtype is None else self.astype(dtype), axis, keepdims=keepdims)

    def var(self: Any, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False) -> Tensor:
        """The variance over some axes, or all."""
        return _core.var(self, axis, correction=ddof, keepdims=keepdims)

    def std(self: Any, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False) -> Tensor:
        """The standard deviation over some axes, or all."""
        return _core.std(self, axis, correction=ddof, keepdims=keepdims)

    def min(self: Any, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        """The smallest element over some axes, or all."""
        return _core.min(self, axis, keepdims=keepdims)

    def max(self: Any, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        """The largest element over some axes, or all."""
        return _core.max(self, axis, keepdims=keepdims)

    def any(self: Any, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        """Whether some element is not 0."""
        return _core.any(self, axis, keepdims=keepdims)

    def all(self: Any, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        """Whether no element is 0."""
        return _core.all(self, axis, keepdims=keepdims)

    def argmin(self: Any, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
        """The index of the first minimum along `axis`, or among all elements."""
        return _core.argmin(self, axis, keepdims=keepdims)

    def argmax(self: Any, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
        """The index of the first maximum along `axis`, or among all elements."""
        return _core.argmax(self, axis, keepdims=keepdims)

    def cumsum(self: Any, axis: int | None = None, dtype: DTypeLike | None = None) -> Tensor:
        """The running sums along `axis`, or through all elements."""
        return _core.cumsum(self, axis, dtype=dtype)

    def cumprod(self: Any, axis: int | None = None, dtype: DTypeLike | None = None) -> Tensor:
        """The running products along `axis`, or through all elements."""
        return _core.cumprod(self, axis, dtype=dtype)


for _name, _member in vars(Methods).items():
    if callable(_member) or isinstance(_member, property):
        setattr(Tensor, _name, _member)
