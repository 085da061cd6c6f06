"""How weights are kept on a device, and the NumPy meaning of each format.

A matrix is a run of rows that each stand alone, so matrices can be stacked, interleaved and split by row.
A row is its values or codes, padded to whole blocks of 32. Codes lie in one plane of 2, 4 or 8 bits. Those of
3, 5 or 6 bits have their top bits in a second plane, which follows. Each plane is padded to 16 bytes. In a
plane, byte i of a word holds weight i in its lowest field, weight 4 + i in the next, and so on.

A quantised row goes on with an entry for each group, padded to 16 bytes. An entry gives the group's line,
weight = level * scale + offset, where a code is its own level unless the format has a codebook. The entry is:

    f16, bf16, f32   the scale and the offset, as two such floats
    zero             an f16 scale and a u16 zero point: offset = -zero * scale
    centred          an f16 scale; the zero point is the middle level, such as 8 or 128
    nested           two i8, which multiply two f32 factors. The row ends with a pair of factors for each
                     run of 256 weights, padded to 16 bytes.
"""

from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import NamedTuple

import numpy as np

from jird.graph.elementwise import Array

LAYOUT = 1  # the version of all this. Caches hold packed rows, so a change to any format needs a new one.
BLOCK = 32
RUN = 256
ENTRY_BYTES = {"f16": 4, "bf16": 4, "f32": 8, "zero": 4, "centred": 2, "nested": 2}
PLANES = {3: (2, 1), 5: (4, 1), 6: (4, 2)}  # by the bits of a code, where there are two
MIN_SCALE = 2.0**-14  # the least normal f16: some GPUs read smaller ones as zero
# Least squares stays near the line that it starts from. So it starts from many: the group's range, less so
# many steps at either end.
TRIMS = (-0.2, 0.1, 0.4, 0.7)


class Scales(NamedTuple):
    """What follows the codes of some rows."""

    entries: Array  # u8 [rows, groups, bytes of an entry]
    factors: Array | None = None  # f32 [rows, runs, 2], if the entries are nested

    @classmethod
    def of(cls, *fields: Array, factors: Array | None = None) -> "Scales":
        """From the fields of the entries, each [rows, groups]."""
        octets = [np.ascontiguousarray(field)[..., None].view(np.uint8) for field in fields]
        return cls(np.concatenate(octets, axis=-1), factors)


class RowOrder(NamedTuple):
    """How a file has shuffled a weight's rows. A vector is a column.

    From row `first` on, each stretch of [outer, inner, unit] rows in the file is [inner, outer, unit] in the
    weight. The default changes nothing.
    """

    outer: int = 1
    inner: int = 1
    unit: int = 1
    first: int = 0

    def places(self, rows: range) -> Array:
        """The weight's row for each of these rows of the file."""
        at = np.arange(rows.start, rows.stop)
        i = (at - self.first) // self.unit % (self.outer * self.inner)
        moved = at + (i % self.inner * self.outer + i // self.inner - i) * self.unit
        return np.where(at < self.first, at, moved)

    def reach(self, rows: range) -> slice:
        """The weight's rows among which those places lie."""
        stretch = self.outer * self.inner * self.unit
        return slice(max(rows.start - stretch + 1, 0), rows.stop + stretch - 1)


@dataclass(frozen=True)
class Format:
    name: str  # a float type, a way of quantising floats, or "codes" for those that a checkpoint brings
    bits: int
    group: int = 0  # weights that share a scale and an offset; 0 in a float format
    refits: int = 0  # rounds of least squares after a search of TRIMS; with none, the line spans the range
    affine: str = "f16"  # the kind of its entries
    codebook: tuple[int, ...] = ()  # the level of each 4-bit code, from 0 to 255

    @property
    def planes(self) -> tuple[int, ...]:
        """The bits that each plane has of a code, from the lowest."""
        return PLANES.get(self.bits) or (self.bits,)

    @property
    def level_bits(self) -> int:
        return 8 if self.codebook else self.bits

    @property
    def middle(self) -> int:
        return 1 << self.level_bits - 1

    @property
    def entry_bytes(self) -> int:
        return ENTRY_BYTES[self.affine]

    @property
    def vec4s_per_load(self) -> int:
        """Of a block's eight, how many one `load_words` in wgsl/linear/weights.wgsl brings."""
        return 8 if self.bits <= 4 else 4 if self.bits <= 8 else 32 // self.bits

    def plane_words(self, width: int) -> list[int]:
        return [-(-width * bits // (4 * BLOCK)) * 4 for bits in self.planes]

    def code_words(self, width: int) -> int:
        return sum(self.plane_words(width)) if self.bits % 4 else -(-width // BLOCK) * self.bits

    def entry_words(self, width: int) -> int:
        return -(-width * self.entry_bytes // (16 * self.group)) * 4 if self.group else 0

    def row_words(self, width: int) -> int:
        factor_words = -(-width // (2 * RUN)) * 4 if self.affine == "nested" else 0
        return self.code_words(width) + self.entry_words(width) + factor_words

    def pack(self, matrix: Array) -> Array:
        """f32 [rows, width] as words [rows, row_words]. Not for codes, which are never made from floats."""
        if not self.group:
            return _words(self._narrow(matrix), BLOCK * self.bits // 8)
        codes, lines = self._quantise(matrix)
        return np.hstack([self.pack_codes(codes), self.pack_scales(Scales(lines.view(np.uint8)))])

    def unpack(self, words: Array, width: int) -> Array:
        """The f32 values [rows, width] that packed rows stand for."""
        codes, entries, factors = np.hsplit(
            words, np.cumsum([self.code_words(width), self.entry_words(width)])
        )
        if not self.group:
            return self.widen(codes.view(np.uint8))[:, :width]
        rows, groups = len(words), -(-width // self.group)
        entries = entries.view(np.uint8).reshape(rows, -1, self.entry_bytes)[:, :groups]
        lines = self.lines(Scales(entries, factors.view(np.float32).reshape(rows, factors.shape[1] // 2, 2)))
        scale, offset = (np.repeat(lines[..., i], self.group, axis=1)[:, :width] for i in (0, 1))
        return np.asarray(self.levels(self.unpack_codes(codes, width)) * scale + offset)

    def pack_codes(self, codes: Array) -> Array:
        """u8 [rows, width] as words [rows, code_words]."""
        if self.bits == 8:
            return _words(codes, BLOCK)
        planes, low = [], 0
        for bits in self.planes:
            fields = _words(codes >> low & 2**bits - 1, 4 * BLOCK // bits)
            planes.append(reduce(or_, (fields[:, i :: 8 // bits] << i * bits for i in range(8 // bits))))
            low += bits
        return np.hstack(planes)

    def unpack_codes(self, words: Array, width: int) -> Array:
        if self.bits == 8:
            return words.view(np.uint8)[:, :width]
        codes, low = np.zeros((len(words), width), np.uint8), 0
        for bits, plane in zip(self.planes, np.hsplit(words, self.plane_words(width)[:-1]), strict=True):
            fields = [plane >> shift & (2**bits - 1) * 0x01010101 for shift in range(0, 8, bits)]
            codes |= np.stack(fields, axis=-1).reshape(len(words), -1).view(np.uint8)[:, :width] << low
            low += bits
        return codes

    def levels(self, codes: Array) -> Array:
        return np.array(self.codebook, np.uint8)[codes] if self.codebook else codes

    def pack_scales(self, scales: Scales) -> Array:
        return np.hstack([_words(section, 16) for section in scales if section is not None])

    def lines(self, scales: Scales) -> Array:
        """(scale, offset) as f32 [rows, groups, 2]."""
        entries = scales.entries
        if self.affine in FLOATS:
            return FLOATS[self.affine].widen(entries)
        if self.affine == "nested":
            assert scales.factors is not None
            factors = np.repeat(scales.factors, RUN // self.group, axis=1)[:, : entries.shape[1]]
            return np.asarray(entries.view(np.int8) * factors)
        scale = F16.widen(entries[..., :2])
        zero = entries[..., 2:].view(np.uint16) if self.affine == "zero" else self.middle
        return np.concatenate([scale, -scale * zero], axis=-1)

    def widen(self, data: Array) -> Array:
        """Bytes in this float format, as f32."""
        if self.name == "bf16":
            return (data.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
        return data.view(f"<f{self.bits // 8}").astype(np.float32)

    def _narrow(self, values: Array) -> Array:
        if self.name == "bf16":  # only ever holds values that were bf16 already
            return (values.view(np.uint32) >> 16).astype(np.uint16)
        return _half(values) if self.bits == 16 else values

    def _quantise(self, matrix: Array) -> tuple[Array, Array]:
        """Codes [rows, width], and (scale, offset) as f16 [rows, groups, 2]."""
        whole = matrix.shape[1] // self.group * self.group
        # A last, short group is fitted to its own weights alone.
        parts = [matrix[:, :whole].reshape(len(matrix), -1, self.group), matrix[:, None, whole:]]
        fits = [self._fit(groups) for groups in parts if groups.size]
        codes = np.concatenate([codes.reshape(len(matrix), -1) for codes, _ in fits], axis=1)
        return codes.astype(np.uint8), np.concatenate([affine for _, affine in fits], axis=1)

    def _fit(self, groups: Array) -> tuple[Array, Array]:
        top = 2**self.bits - 1

        def mean(x: Array) -> Array:
            return np.asarray(x.mean(axis=-1, keepdims=True))

        def codes(scale: Array, offset: Array) -> Array:
            return np.asarray(np.clip(np.rint((groups - offset) / np.maximum(scale, MIN_SCALE)), 0, top))

        def refit(scale: Array, offset: Array) -> Array:
            """The least-squares line for this line's codes, and the variance that it explains."""
            found = codes(scale, offset)
            spread, joint = mean(found**2) - mean(found) ** 2, mean(found * centred)
            scale = np.maximum(joint / np.maximum(spread, 1e-3), MIN_SCALE)
            return np.stack([scale, middle - scale * mean(found), scale * (2 * joint - scale * spread)])

        offset = groups.min(axis=-1, keepdims=True)
        scale = (groups.max(axis=-1, keepdims=True) - offset) / top
        if self.refits:
            centred = groups - (middle := mean(groups))
            fits = (refit(scale * (1 - (a + b) / top), offset + a * scale) for a in TRIMS for b in TRIMS)
            scale, offset, _ = reduce(lambda best, fit: np.where(fit[2] > best[2], fit, best), fits)
            for _ in range(self.refits):
                scale, offset, _ = refit(scale, offset)
        line = _half(np.concatenate([np.maximum(scale, MIN_SCALE), offset], axis=-1))
        return codes(line[..., :1], line[..., 1:]), line


def _words(rows: Array, multiple: int) -> Array:
    """The bytes of each row, padded with zeros to a multiple, as words."""
    octets = np.ascontiguousarray(rows).reshape(len(rows), -1).view(np.uint8)
    return np.pad(octets, ((0, 0), (0, -octets.shape[1] % multiple))).view(np.uint32)


def _half(values: Array) -> Array:
    return np.asarray(np.clip(values, -65504, 65504), np.float16)


F32 = Format("f32", 32)
F16 = Format("f16", 16)
BF16 = Format("bf16", 16)
Q8 = Format("q8", 8, group=64)
Q4 = Format("q4", 4, group=32, refits=1)
FLOATS = {format.name: format for format in (F32, F16, BF16)}
