"""Resizing images, and sampling them on a grid."""

from collections.abc import Sequence
from typing import Any

import turnout as tn
from turnout import Tensor
from turnout.torch.lowerings.table import Result, Results, Shape, aten, expect, lowers, transposed


def _lower_antialiased(mode: str) -> None:
    def resized(x: Tensor, size: Shape, aligns: bool, scales: Sequence[float | None]) -> Tensor:
        if all(scale is None for scale in scales):
            return tn.nn.interpolate(x, size, None, mode, aligns, antialias=True)
        expect(None not in scales, "only some axes have a scale")
        factors: Any = scales
        return tn.nn.interpolate(x, None, factors, mode, aligns, antialias=True)

    @lowers(getattr(aten, f"_upsample_{mode}2d_aa").default)
    def resize(out: Result, x: Tensor, size: Shape, aligns: bool, *scales: float | None) -> Tensor:
        expect(x.dtype != tn.uint8, "PyTorch resizes bytes in fixed point")
        return resized(x, size, aligns, scales)

    @lowers(getattr(aten, f"_upsample_{mode}2d_aa_backward").default)
    def resize_backward(
        out: Result, change: Tensor, size: Shape, before: Shape, aligns: bool, *scales: float | None
    ) -> Tensor:
        return transposed(lambda x: resized(x, size, aligns, scales), out, change)


_lower_antialiased("bilinear")
_lower_antialiased("bicubic")

_MODES = ("bilinear", "nearest", "bicubic")
_PADDINGS = ("zeros", "border", "reflection")


@lowers(aten.grid_sampler_2d, aten.grid_sampler_3d)
def grid_sample(out: Any, x: Tensor, grid: Tensor, mode: int, padding: int, aligns: bool) -> Tensor:
    return tn.nn.grid_sample(x, grid, _MODES[mode], _PADDINGS[padding], aligns)


@lowers(aten.grid_sampler_2d_backward, aten.grid_sampler_3d_backward)
def grid_sample_backward(
    outs: Results, change: Tensor, x: Tensor, grid: Tensor, *settings: Any
) -> Any:
    return tn.vjp(lambda x, grid: grid_sample(None, x, grid, *settings[:-1]), (x, grid), change)[1]
