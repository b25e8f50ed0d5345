"""The three transforms that PyTorch spells all of `torch.fft` with."""

from collections.abc import Sequence

import turnout as tn
from turnout import Tensor
from turnout.torch.lowerings.table import Number, Result, aten, lowers

# PyTorch numbers the divisor: 1, the root of the length, or the length.
_FORWARD = ("backward", "ortho", "forward")
_INVERSE = _FORWARD[::-1]


@lowers(aten._fft_c2c)
def complex_to_complex(
    out: Result, x: Tensor, dims: Sequence[int], divisor: int, is_forward: bool
) -> Tensor:
    if is_forward:
        return tn.fft.fftn(x, axes=dims, norm=_FORWARD[divisor])
    return tn.fft.ifftn(x, axes=dims, norm=_INVERSE[divisor])


@lowers(aten._fft_r2c)
def real_to_complex(
    out: Result, x: Tensor, dims: Sequence[int], divisor: int, is_one_sided: bool
) -> Tensor:
    return (tn.fft.rfftn if is_one_sided else tn.fft.fftn)(x, axes=dims, norm=_FORWARD[divisor])


@lowers(aten._fft_c2r)
def complex_to_real(
    out: Result, x: Tensor, dims: Sequence[int], divisor: int, length: Number
) -> Tensor:
    return tn.fft.irfftn(x, [out.shape[dim] for dim in dims], dims, _INVERSE[divisor])
