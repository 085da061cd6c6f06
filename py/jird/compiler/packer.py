"""How weights get onto a back end: in pieces, each a few rectangles of packed words.

A piece is first packed, which gives the bytes that a cache keeps, and those are then put in their places.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

from jird.graph import Array, Constant, Weight
from jird.graph.formats import RowOrder
from jird.io.files import Bytes


@dataclass(frozen=True)
class Region:
    """A rectangle of a packed weight, in the order of its file. A vector is a column."""

    weight: Weight
    rows: range
    words: range  # of each row
    row_order: RowOrder = RowOrder()  # noqa: RUF009 (a tuple is immutable)
    order: Constant | None = None  # column i of the weight is column order[i] of the file

    @property
    def size(self) -> int:
        return len(self.rows) * len(self.words)


class Extent(NamedTuple):
    """Some bytes of one of a piece's buffers."""

    buffer: int
    offset: int
    size: int


class RegionSource(NamedTuple):
    """What a region is made from."""

    encoding: Hashable  # a float Format, or a file's encoding of codes, for wgsl/packing/repack.wgsl
    extents: tuple[Extent, ...]
    first_column: int  # that the extents hold
    pack: Callable[[Sequence[Array]], Array]
    """The NumPy meaning: the region's words, from the bytes of the extents."""
    corner: "Callable[[], RegionSource] | None" = None
    """The source of a few of the region's first rows and words, which is enough to check a kernel."""
    conversion: str = ""  # of a vector's floats, in wgsl/packing/pack.wgsl


class Packer(ABC):
    """Calls may overlap, and pieces may come in any order."""

    def __init__(self, filled: set[Weight]) -> None:
        self._filled = filled
        self._rows: Counter[Weight] = Counter()

    @abstractmethod
    async def pack(
        self, regions: Sequence[Region], sources: Sequence[RegionSource], data: Sequence[Bytes], keep: bool
    ) -> Bytes | None:
        """Loads a piece from a checkpoint's bytes. With `keep`, returns its packed form."""

    @abstractmethod
    async def place(self, regions: Sequence[Region], packed: Bytes) -> None:
        """Loads a piece from its packed form."""

    async def finish(self) -> None:
        """The weights whose rows have all come are filled from now on."""
        self._filled.update(weight for weight, rows in self._rows.items() if rows >= weight.shape[0])

    def _count(self, region: Region) -> None:
        if region.words.start == 0:
            self._rows[region.weight] += len(region.rows)


def starts(regions: Sequence[Region]) -> Iterator[tuple[Region, int]]:
    """Each region, with the word of the packed piece at which it starts."""
    return zip(regions, accumulate((region.size for region in regions), initial=0), strict=False)
