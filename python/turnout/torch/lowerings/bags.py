"""Sums, means and maxima of bags of embeddings."""

from typing import Any, NamedTuple

import turnout as tn
from turnout import Tensor
from turnout.torch.lowerings.indexing import embedding
from turnout.torch.lowerings.table import Number, Result, Results, aten, cast, expect, lowers

_MEAN, _MAX = 1, 2  # the mode 0 sums


class Bags(NamedTuple):
    of_index: Tensor  # the bag of each index. One more, which nobody reads, takes the padding
    count: Number

    @classmethod
    def find(cls, indices: Tensor, offsets: Tensor, count: Number, padding: int) -> "Bags":
        bags = _bag_of_each(indices, offsets)
        return cls(tn.where(indices == padding, count, bags), count)

    def sums(self, rows: Tensor) -> Tensor:
        return tn.segment_sum(rows, self.of_index, self.count + 1)[:-1]

    def sizes(self) -> Tensor:
        return self.sums(tn.ones_like(self.of_index))

    def spread(self, by_bag: Tensor) -> Tensor:
        """Each index gets the row of its bag."""
        return tn.take(tn.pad(by_bag, [(0, 1), (0, 0)]), self.of_index, axis=0)


def _bag_of_each(indices: Tensor, offsets: Tensor) -> Tensor:
    return tn.searchsorted(cast(offsets, tn.int64), tn.arange(indices.shape[0]), "right") - 1


@lowers(aten._embedding_bag, aten._embedding_bag_forward_only)
def embedding_bag(
    outs: Results,
    table: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scales_gradient: bool,
    mode: int,
    is_sparse: bool,
    weights: Tensor | None,
    has_end: bool,
    padding: int,
) -> list[Tensor | None]:
    bags = Bags.find(indices, offsets, offsets.shape[0] - has_end, padding)
    rows, sizes = embedding(None, table, indices), bags.sizes()
    chosen = outs[3] and tn.zeros(outs[3].shape, dtype=tn.int64)
    if mode == _MAX:
        largest = tn.segment_max(rows, bags.of_index, bags.count + 1)[:-1]
        result = tn.where(sizes[:, None] > 0, largest, 0)
        last = indices.shape[0] - 1
        places = tn.where(rows == bags.spread(result), tn.arange(last + 1)[:, None], last)
        first = tn.minimum(tn.segment_min(places, bags.of_index, bags.count + 1)[:-1], last)
        chosen = tn.where(sizes[:, None] > 0, tn.take(indices, first), 0)
    else:
        result = bags.sums(rows if weights is None else rows * weights[:, None])
        result = result / cast(tn.maximum(sizes, 1), rows.dtype)[:, None] if mode else result
    counted = outs[2] and tn.pad(sizes, (0, outs[2].shape[0] - sizes.shape[0]))
    return [result, _bag_of_each(indices, offsets), counted, chosen]


@lowers(aten._embedding_bag_backward)
def embedding_bag_backward(
    out: Result,
    change: Tensor,
    indices: Tensor,
    offsets: Tensor,
    bag_of_each: Tensor,
    sizes: Tensor,
    chosen: Tensor,
    rows: Number,
    scales_gradient: bool,
    mode: int,
    is_sparse: bool,
    weights: Tensor | None,
    padding: int,
) -> Tensor:
    expect(not (is_sparse or scales_gradient), "its gradient is sparse, or scaled by frequency")
    bags = Bags.find(indices, offsets, change.shape[0], padding)
    zeros, counts = tn.zeros(out.shape, dtype=out.dtype), cast(bags.sizes(), out.dtype)[:, None]
    if mode == _MAX:
        return tn.scatter_add(zeros, 0, chosen, tn.where(counts > 0, change, 0))
    shares = bags.spread(change / tn.maximum(counts, 1) if mode == _MEAN else change)
    return tn.index_add(zeros, indices, shares if weights is None else shares * weights[:, None])


@lowers(aten._embedding_bag_per_sample_weights_backward)
def weights_backward(
    out: Result, change: Tensor, table: Tensor, indices: Tensor, offsets: Tensor, *rest: Any
) -> Tensor:
    bags = Bags.find(indices, offsets, change.shape[0], padding=rest[-1])
    return tn.sum(bags.spread(change) * embedding(None, table, indices), -1)
