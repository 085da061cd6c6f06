"""Graphs over random values, which the GPU and NumPy can both run: for the self-test, and for tests."""

from collections.abc import Sequence

import numpy as np

from jird import graph as g
from jird.compiler.backend import Backend, Program
from jird.compiler.layout import Layout
from jird.compiler.packer import Region
from jird.graph import Array, Tensor
from jird.graph.formats import FLOATS, RUN, Scales


class Synthetic:
    """Makes leaves, and keeps their values."""

    def __init__(self, seed: int = 0) -> None:
        self.random = np.random.default_rng(seed)
        self.slots: dict[g.Slot, Array] = {}
        self.weights: dict[Tensor, Array] = {}
        self.words: dict[g.Weight, Array] = {}  # the same weights, packed
        self.orders: dict[g.Weight, g.Constant] = {}  # for matrices whose words come in another order

    def normal(self, *shape: int) -> Array:
        return self.random.standard_normal(shape, np.float32)

    def slot(self, values: Array, cursor: g.Cursor | None = None) -> g.Slot:
        slot = g.Slot(values.shape, values.dtype, cursor)
        self.slots[slot] = values
        return slot

    def cursor(self, *sequences: tuple[int, int]) -> g.Cursor:
        cursor = g.Cursor(len(sequences))
        self.slots[cursor] = np.array(sequences, np.int32)
        return cursor

    def cache(self, rows: Array, encoding: str) -> g.Cache:
        batch, context, width = rows.shape
        cache = g.Cache(batch, context, width, encoding)
        self.slots[cache] = np.stack([cache.encode(sequence) for sequence in rows])
        return cache

    def paged_cursor(self, context: int, *sequences: tuple[int, int]) -> g.PagedCursor:
        """The sequences get the state slots, and the rows of a `pool`, in a random order."""
        count = len(sequences)
        cursor, rows = g.PagedCursor(count, context), self.random.permutation(count * context)
        values = np.c_[sequences, self.random.permutation(count), rows.reshape(count, context)]
        self.slots[cursor] = values.astype(np.int32)
        return cursor

    def pool(self, rows: Array, encoding: str) -> g.Cache:
        cache = g.Cache(len(rows), 1, rows.shape[1], encoding, paged=True)
        self.slots[cache] = cache.encode(rows)[:, None]
        return cache

    def sampler(self, vocabulary: int, *samplings: g.Sampling) -> g.Sampler:
        sampler = g.Sampler.of(len(samplings), vocabulary)
        self.slots |= {slot: np.zeros(slot.shape, slot.dtype) for slot in sampler}
        self.slots[sampler.settings] = np.stack([each.pack() for each in samplings])
        return sampler

    def rope_table(self, positions: int, size: int) -> g.Constant:
        angles = self.normal(positions, size // 2) * 3
        return g.Constant(np.concatenate([np.cos(angles), np.sin(angles)], axis=1))

    def vector(self, size: int) -> g.Weight:
        weight = g.Weight("vector", (size,), g.F32)
        self.weights[weight] = 1 + self.normal(size) / 3
        self.words[weight] = self.weights[weight].view(np.uint32)[:, None]
        return weight

    def matrix(self, rows: int, width: int, format: g.Format = g.F32) -> g.Weight:
        weight = g.Weight("matrix", (rows, width), format)
        if format.name == "codes":
            self.words[weight] = self._codes(rows, width, format)
        else:
            self.words[weight] = format.pack(self.normal(rows, width) / np.float32(width**0.5))
        self.weights[weight] = format.unpack(self.words[weight], width)
        return weight

    def _codes(self, rows: int, width: int, format: g.Format) -> Array:
        """Packed rows in a format that only checkpoints bring."""
        groups, middle = -(-width // format.group), format.middle
        scale = self.random.uniform(1, 2, (rows, groups)).astype(np.float32) / (middle * width**0.5)
        zero = self.random.integers(max(middle - 3, 0), middle + 3, (rows, groups), np.uint16)
        if format.affine in FLOATS:
            lines = np.stack([scale, -scale * zero], axis=-1).reshape(rows, -1)
            entries = FLOATS[format.affine].pack(lines).view(np.uint8).reshape(rows, -1, format.entry_bytes)
            scales = Scales(entries[:, :groups])
        elif format.affine == "nested":
            factors = scale[:, :: RUN // format.group, None] * np.array([1, -middle], np.float32) / 48
            scales = Scales.of(*self.random.integers(32, 64, (2, rows, groups), np.int8), factors=factors)
        else:
            scales = Scales.of(scale.astype(np.float16), *([zero] if format.affine == "zero" else []))
        codes = self.random.integers(0, 2**format.bits, (rows, width), np.uint8)
        return np.hstack([format.pack_codes(codes), format.pack_scales(scales)])

    async def compile(self, backend: Backend, outputs: Sequence[Tensor]) -> Program:
        """Lays out the weights that the back end does not have yet, and compiles for them."""
        known = {weight for fused in backend.layout.fused for weight in fused.weights}
        backend.allocate(Layout(each for each in Layout.of(outputs).fused if known.isdisjoint(each.weights)))
        return await backend.compile(outputs)

    async def fill(self, backend: Backend) -> None:
        """Puts the weights on a back end as a load from the cache does."""
        pieces: list[tuple[Region, Array]] = []
        for weight in (weight for fused in backend.layout.fused for weight in fused.weights):
            if weight in self.words:
                words, order = self.words[weight], self.orders.get(weight)
                # A file with another order has its codes and its scales apart.
                cut = weight.format.code_words(weight.width) if order else 0
                for part in filter(None, (range(cut), range(cut, words.shape[1]))):
                    pieces.append((Region(weight, range(len(words)), part, order=order), words[:, part]))
        if data := b"".join(words.tobytes() for _, words in pieces):
            packer = backend.packer(0, len(data))
            await packer.place([region for region, _ in pieces], data)
            await packer.finish()

    async def run(self, backend: Backend, outputs: Sequence[Tensor], times: int = 1) -> list[Array]:
        program = await self.compile(backend, outputs)
        await self.fill(backend)
        return await self.results(backend, program, outputs, times)

    async def results(
        self,
        backend: Backend,
        program: Program,
        outputs: Sequence[Tensor],
        times: int = 1,
        keys: int | None = None,
    ) -> list[Array]:
        """The values of the outputs, as f32, without the tokens that are not in use."""
        used = {each for node in g.in_order(outputs) for each in (node, node.cursor)}
        for slot, values in self.slots.items():
            if slot in used:
                backend.write(slot, values)
        await program(times, keys)
        reads = [backend.read(output, 0, output.nbytes // output.dtype.itemsize) for output in outputs]
        results = [
            self.live(x, (await read).reshape(x.shape)) for x, read in zip(outputs, reads, strict=True)
        ]
        await backend.check()
        return results

    def live(self, tensor: Tensor, values: Array) -> Array:
        if isinstance(tensor, g.CacheWrite):
            return np.stack([tensor.cache.decode(sequence) for sequence in values])
        if tensor.cursor is None:
            return values
        lengths = self.slots[tensor.cursor][:, 1]
        return np.concatenate([rows[:length] for rows, length in zip(values, lengths, strict=True)])
