"""The choices that shape the kernels on one device. They change speed and rounding, never meaning."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from jird.host import AdapterInfo, MatrixUnit

KEY_TILE = 64  # the most keys that a workgroup of attend.wgsl reads at a time


class Tile(NamedTuple):
    """The shape of the matmul's work. A workgroup always takes 64 tokens by 64 rows."""

    row_vecs: int  # a thread's rows, in fours
    depth_vecs: int  # the columns that are in workgroup memory at once, in fours
    half: bool = False  # whether they are f16 there, which leaves no room for the sums of a split-k

    @property
    def height(self) -> int:
        return 64

    @property
    def width(self) -> int:
        return 64

    @property
    def workgroup_bytes(self) -> int:
        return 2 * 64 * (8 if self.half else 16) * self.depth_vecs

    def dividing(self, columns: int) -> "Tile":
        """The same, or a shallower one, whose stages end where a row of whole blocks does."""
        return self._replace(depth_vecs=math.gcd(self.depth_vecs, columns // 4))


class SubgroupTile(NamedTuple):
    """The shape of the work of a matmul on subgroup matrices."""

    unit: MatrixUnit
    height: int  # tokens
    width: int  # rows of weights
    depth: int  # the columns that are in workgroup memory at once
    down: int  # the subgroups that divide the height
    across: int  # and the width

    @property
    def half(self) -> bool:
        return self.unit.half

    @property
    def threads(self) -> int:
        return self.down * self.across * self.unit.lanes

    @property
    def workgroup_bytes(self) -> int:
        """At the most, however the factors lie."""
        size, sides = 2 if self.half else 4, (self.height, self.width)
        factors = sum(size * side * self.depth + 16 * max(side, self.depth) for side in sides)
        return max(factors, 4 * self.down * self.unit.m * (self.width + 4)) + 32

    def dividing(self, columns: int) -> "SubgroupTile":
        return self._replace(depth=math.gcd(self.depth, columns))


AnyTile = Tile | SubgroupTile


@dataclass(frozen=True)
class Tuning:
    binding_bytes: int = 128 << 20
    submit: int = 0  # dispatches in each awaited submit; 0 puts whole steps in one pass
    chunk: int = 512  # the most tokens in a usual step of a prefill
    long_chunk: int = (
        0  # in one of a long prompt, if the GPU is so large that a usual step leaves it half idle
    )
    dispatch_flops: float = 1e11  # the most work in one dispatch, so that no watchdog ends it
    matvec_tokens: int = 16  # longer steps use the tiled matmul
    splits: int = 32  # the most workgroups that share the context of one head while decoding
    unsplit: int = 256  # the longest context that one workgroup takes alone, with no dispatch to merge
    large_heads: int = 1024  # a workgroup's queries that are so wide in all are split at any context
    speculates: bool = True  # a step for several tokens takes little longer than a step for one
    unorm: bool = True  # codes become floats by unpack4x8unorm, rather than by setting mantissa bits

    # The matvec
    lanes_per_row: int = 128  # the most, in a norm too; with 1, no kernel has barriers
    adjacent_lanes: int = 4  # the most of them that are neighbours, when they take several tokens
    row_vecs: int = 2  # the most rows that those threads take, in fours
    matvec_tile: int = 4  # the most tokens that they take
    matvec_sums: int = 4  # the most vec4s of sums in a thread: its tokens times its rows, in fours
    busy_threads: int = 16384  # about as many as keep the device busy
    subgroup: int = 1  # the threads that may add up their sums by shuffles
    prologue_weights: int = 8 << 20  # the largest matrix whose matvec works out its own input

    # The matmul
    matmul: Tile = Tile(1, 8)  # noqa: RUF009 (a tuple is immutable)
    sparse_matmul: Tile = Tile(1, 8)  # noqa: RUF009
    sparse_workgroups: int = 128  # up to so many each have a core to themselves, and use `sparse_matmul`
    # Tiles that need an optional feature, where they have turned out to be faster than those two
    fast_matmul: AnyTile | None = None
    fast_sparse_matmul: AnyTile | None = None

    # Training
    busy_workgroups: int = 528  # a gradient's matmul with fewer tiles is split along its depth
    split_depth: int = 256  # the least depth of such a split
    optimiser_workgroups: int = 4096  # the most, whose threads stride over the rest of a weight

    def tile_for(self, outputs: int, may_round: bool) -> AnyTile:
        """The tile for a matmul with so many outputs. `may_round` allows its factors to become f16."""
        sparse = outputs <= self.sparse_workgroups * 64 * 64
        fast = self.fast_sparse_matmul if sparse else self.fast_matmul
        if fast and (may_round or not fast.half):
            return fast
        return self.sparse_matmul if sparse else self.matmul

    def splits_for(self, keys: int | None) -> int:
        """The workgroups of a head that have work with up to so many keys, or 0 if the context is short."""
        if keys is None:
            return self.splits
        return 0 if keys <= self.unsplit else min(-(-keys // KEY_TILE), self.splits)

    @classmethod
    def of(cls, adapter: AdapterInfo) -> "Tuning":
        """What suits the adapter's kind, before anything is measured."""
        if adapter.software:  # barriers are slow on a CPU, so no threads share a row or a tile
            serial = cls(splits=1, lanes_per_row=1, row_vecs=1, prologue_weights=0, speculates=False)
            return replace(serial, binding_bytes=adapter.binding_bytes, chunk=16, matvec_tokens=1 << 20)
        return cls(adapter.binding_bytes, subgroup=adapter.subgroup)
