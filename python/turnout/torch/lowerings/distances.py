"""Distances between the rows of matrices."""

import math

import turnout as tn
from turnout import Tensor
from turnout.torch.lowerings.table import Result, aten, cast, lowers, transposed, widened


def _differences(x: Tensor, y: Tensor) -> Tensor:
    return widened(x)[..., :, None, :] - widened(y)[..., None, :, :]


def _pairs(x: Tensor) -> Tensor:
    """The difference of each row and each later one."""
    count = x.shape[0]
    steps = tn.arange(count)
    first, second = tn.nonzero(steps[:, None] < steps, size=count * (count - 1) // 2)
    return x[first] - x[second]


def _slopes(differences: Tensor, p: float, distances: Tensor) -> Tensor:
    """The derivatives of a norm by its elements, with 0 at a kink."""
    sizes, distances = tn.abs(differences), distances[..., None]
    if p == math.inf:
        return tn.sign(differences) * cast(sizes == distances, sizes.dtype)
    slopes = tn.sign(differences) * (sizes / distances) ** (p - 1)
    return tn.where((sizes == 0) | (p == 0), 0, slopes)


@lowers(aten._cdist_forward)
def cdist(out: Result, x: Tensor, y: Tensor, p: float, method: int | None) -> Tensor:
    return tn.linalg.vector_norm(_differences(x, y), axis=-1, ord=p)


@lowers(aten._cdist_backward)
def cdist_backward(
    out: Result, change: Tensor, x: Tensor, y: Tensor, p: float, distances: Tensor
) -> Tensor:
    if (change.size == 0) is True:
        return tn.zeros(out.shape, dtype=out.dtype)
    return tn.sum(change[..., None] * _slopes(_differences(x, y), p, distances), -2)


@lowers(aten._pdist_forward)
def pdist(out: Result, x: Tensor, p: float) -> Tensor:
    return tn.linalg.vector_norm(_pairs(x), axis=-1, ord=p)


@lowers(aten._pdist_backward)
def pdist_backward(out: Result, change: Tensor, x: Tensor, p: float, distances: Tensor) -> Tensor:
    return transposed(_pairs, out, change[:, None] * _slopes(_pairs(x), p, distances))
