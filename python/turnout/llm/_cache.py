"""The KV cache, in pages that the sequences share out among themselves."""

import hashlib
import itertools
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

import turnout as tn

PAGE = 32  # tokens
TYPES = {"f32": tn.float32, "f16": tn.float16, "bf16": tn.bfloat16, "i8": tn.int8}
WIDTHS = {tn.float32: 4, tn.float16: 2, tn.bfloat16: 2, tn.int8: 1}


def pages_for(tokens: int) -> int:
    return -(-tokens // PAGE)


@dataclass(frozen=True)
class CacheLayout:
    tokens: int
    dtype: tn.DType

    @property
    def pages(self) -> int:
        """Those for sequences. One more takes the tokens that only fill a batch."""
        return pages_for(self.tokens)

    @property
    def attention_dtype(self) -> tn.DType:
        """Queries take the type of a half cache, since matrix units multiply nothing else."""
        return tn.float32 if self.dtype == tn.int8 else self.dtype

    def ports(
        self, layer: int, heads: int, width: int
    ) -> dict[str, tuple[tn.DType, tuple[int, ...]]]:
        slots = (self.pages + 1) * PAGE
        ports: dict[str, tuple[tn.DType, tuple[int, ...]]] = {}
        for name in (f"keys{layer}", f"values{layer}"):
            ports[name] = self.dtype, (heads, slots, width)
            if self.dtype == tn.int8:
                ports[f"{name}_scales"] = tn.float32, (heads, slots, 1)
        return ports


def _fingerprints(tokens: Sequence[int]) -> Iterator[bytes]:
    """For each whole page, of its tokens and all before them."""
    digest = hashlib.sha256()
    for first in range(0, len(tokens) - PAGE + 1, PAGE):
        digest.update(np.array(tokens[first : first + PAGE], np.int64).tobytes())
        yield digest.digest()


class FreePages:
    """They keep their contents until they are needed, so that a conversation's next prompt finds
    the earlier turns there."""

    def __init__(self, count: int) -> None:
        # In the order in which they are given out. A page of no further use is under its number.
        self._pages = OrderedDict[bytes | int, int]((page, page) for page in range(count))

    def __len__(self) -> int:
        return len(self._pages)

    def take(self) -> int:
        return self._pages.popitem(last=False)[1]

    def take_start_of(self, tokens: Sequence[int]) -> list[int]:
        known = itertools.takewhile(self._pages.__contains__, _fingerprints(tokens))
        return [self._pages.pop(each) for each in known]

    def give_back(self, pages: Sequence[int], tokens: Sequence[int]) -> None:
        """`tokens` are those that the pages hold."""
        for page, known in reversed(list(itertools.zip_longest(pages, _fingerprints(tokens)))):
            if known is None or known in self._pages:
                self._pages[page] = page
                self._pages.move_to_end(page, last=False)
            else:
                self._pages[known] = page


class LayerCache:
    """The cache within one step, whose new tokens are at [sequences, count] `positions`."""

    def __init__(
        self,
        layout: CacheLayout,
        state: dict[str, tn.Tensor],
        pages: tn.Tensor,
        positions: tn.Tensor,
    ) -> None:
        self.layout, self.state, self.pages = layout, state, pages
        self.slots = tn.take_along_axis(pages, positions // PAGE, axis=1) * PAGE + positions % PAGE

    def extend(self, name: str, new: tn.Tensor) -> tn.Tensor:
        """Stores [sequences, heads, count, width], and gives all that the sequences' pages hold.
        Attention reads that where it lies."""
        if self.layout.dtype != tn.int8:
            return self._extend(name, tn.astype(new, self.layout.dtype))
        scales = tn.maximum(tn.max(abs(new), axis=-1, keepdims=True), 2.0**-100) / 127
        codes = self._extend(name, tn.astype(tn.round(new / scales), tn.int8))
        return tn.astype(codes, tn.float32) * self._extend(f"{name}_scales", scales)

    def _extend(self, name: str, new: tn.Tensor) -> tn.Tensor:
        pool = tn.assign(
            self.state[name], (slice(None), self.slots), tn.swapaxes(new, 0, 1), unique=True
        )
        self.state[name] = pool
        heads, _, width = pool.shape
        own = tn.reshape(pool, (heads, -1, PAGE, width))[:, self.pages]
        sequences, pages = self.pages.shape
        return tn.swapaxes(tn.reshape(own, (heads, sequences, pages * PAGE, width)), 0, 1)
