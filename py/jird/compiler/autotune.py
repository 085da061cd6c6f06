"""A brief run that times a few variants of the two kernels that matter most, and keeps the best."""

import asyncio
from collections.abc import Hashable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import replace
from typing import TypeVar

from jird import graph as g
from jird.compiler import measure
from jird.compiler.kernel import Dispatch
from jird.compiler.linker import Launch, Linker
from jird.compiler.tuning import AnyTile, SubgroupTile, Tile, Tuning
from jird.host import AdapterInfo, Gpu
from jird.host.gpu import LARGEST_WORKGROUP

T = TypeVar("T", bound=Hashable)
LONGEST_DISPATCH = 0.1  # seconds
SMALL_TILE = Tile(2, 4)  # Safari zeroes workgroup memory from one thread, so this may win there
TILES = (Tile(1, 8), Tile(2, 8), Tile(2, 16), SMALL_TILE)
# The probes have 4-bit weights. On floats the small tile can lose by a third, so it must win clearly here.
HANDICAPS: dict[Hashable, float] = {SMALL_TILE: 1.2}
HALF_TILES = (Tile(1, 8, half=True), Tile(2, 4, half=True))
SUBGROUP_SHAPES = ((64, 64, 32, 2, 2), (64, 64, 64, 2, 2), (128, 128, 32, 2, 4))  # the rest of a SubgroupTile
LARGE_GPU, LONG_CHUNK = 15e12, 2048  # the FLOP/s from which a long prompt takes chunks of so many tokens
FAST_HANDICAP = 1.1  # A tile that rounds more must be worth it.


def fast_tiles(adapter: AdapterInfo) -> list[AnyTile]:
    """The tiles that the adapter's optional features allow."""
    if unit := adapter.matrix_unit:
        tiles = (SubgroupTile(unit, *shape) for shape in SUBGROUP_SHAPES)
        return [
            tile for tile in tiles if tile.threads <= 256 and tile.workgroup_bytes <= adapter.workgroup_bytes
        ]
    return list(HALF_TILES) if adapter.f16 else []


async def tune(
    gpu: Gpu,
    tuning: Tuning,
    fast: Sequence[AnyTile] = (),
    quiet: AbstractAsyncContextManager[object] | None = None,
) -> Tuning:
    """`fast` are further tiles to try. `quiet` keeps other work off the adapter during the timing."""
    linker = Linker(gpu)
    tall, square = (g.Weight("probe", (rows, 1024), g.Q4) for rows in (32768, 1024))
    tiles = [tile for tile in TILES if tile.workgroup_bytes <= gpu.adapter.workgroup_bytes]

    def matmuls(batch: int) -> dict[AnyTile, list[Dispatch]]:
        variants = {
            tile: replace(tuning, fast_matmul=tile, fast_sparse_matmul=tile) for tile in (*tiles, *fast)
        }
        return {tile: measure.projection(square, each, 512, batch) for tile, each in variants.items()}

    async def link(probes: Mapping[T, Sequence[Dispatch]]) -> dict[T, list[Launch]]:
        return dict(zip(probes, await asyncio.gather(*map(linker.link, probes.values())), strict=True))

    async def timed(probes: Mapping[T, Sequence[Launch]]) -> dict[T, measure.Speed]:
        return {choice: await measure.speed(gpu, probe) for choice, probe in probes.items()}

    def best(speeds: Mapping[AnyTile, measure.Speed]) -> tuple[Tile, AnyTile | None]:
        """The best usual tile, and a fast one if it beats that."""
        usual = min(tiles, key=lambda tile: speeds[tile].seconds * HANDICAPS.get(tile, 1))
        better = [tile for tile in fast if speeds[tile].seconds * FAST_HANDICAP < speeds[usual].seconds]
        return usual, min(better, key=lambda tile: speeds[tile].seconds, default=None)

    try:
        matvecs = {way: measure.projection(tall, replace(tuning, unorm=way)) for way in (True, False)}
        decoding, few, many = await asyncio.gather(link(matvecs), link(matmuls(1)), link(matmuls(6)))
        async with quiet or nullcontext():
            ways, few_speeds, many_speeds = await timed(decoding), await timed(few), await timed(many)
        await gpu.check()
    finally:
        linker.release()
    (sparse, fast_sparse), (dense, fast_dense) = best(few_speeds), best(many_speeds)
    large = many_speeds[dense].flops > LARGE_GPU and gpu.adapter.workgroup_bytes >= LARGEST_WORKGROUP
    return replace(
        tuning,
        long_chunk=LONG_CHUNK * large,
        unorm=min(ways, key=lambda way: ways[way].seconds),
        matmul=dense,
        sparse_matmul=sparse,
        fast_matmul=fast_dense,
        fast_sparse_matmul=fast_sparse,
        dispatch_flops=many_speeds[dense].flops * LONGEST_DISPATCH,
    )
