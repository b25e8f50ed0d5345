from collections.abc import Sequence
from typing import Protocol

from turnout._core import DType, Tensor, _Integers, _Operand

class _AlongOneAxis(Protocol):
    def __call__(
        self, x: _Operand, n: int | None = None, axis: int = -1, norm: str | None = "backward"
    ) -> Tensor: ...

class _AlongAxes(Protocol):
    def __call__(
        self,
        x: _Operand,
        s: Sequence[int] | None = None,
        axes: Sequence[int] | None = ...,
        norm: str | None = "backward",
    ) -> Tensor: ...

class _Frequencies(Protocol):
    def __call__(
        self, n: int, d: float = 1, *, dtype: DType | None = None, device: str | None = None
    ) -> Tensor: ...

fft: _AlongOneAxis
ifft: _AlongOneAxis
rfft: _AlongOneAxis
irfft: _AlongOneAxis
hfft: _AlongOneAxis
ihfft: _AlongOneAxis
fftn: _AlongAxes
ifftn: _AlongAxes
rfftn: _AlongAxes
irfftn: _AlongAxes
fft2: _AlongAxes
ifft2: _AlongAxes
rfft2: _AlongAxes
irfft2: _AlongAxes
fftfreq: _Frequencies
rfftfreq: _Frequencies

def fftshift(x: _Operand, axes: _Integers | None = None) -> Tensor: ...
def ifftshift(x: _Operand, axes: _Integers | None = None) -> Tensor: ...
