"""How weights are kept on a device, and the NumPy meaning of each format.

A matrix is a run of rows that each stand alone, so matrices can be stacked, interleaved and split by row.
A row is its values or codes, padded to whole blocks of 32. A quantised row goes on with one word for each
group, holding an f16 scale and an f16 offset, padded to 16 bytes: weight = code * scale + offset.
Byte i of a 4-bit word holds weight i in its low half and weight 4 + i in its high half.
"""

from dataclasses import dataclass

import numpy as np

from jird.graph.tensor import Array

LAYOUT = 1  # the version of all this. Caches hold packed rows, so any change to them needs a new one.
BLOCK = 32
LEAST_SCALE = 2.0**-14  # the least normal f16: some GPUs read smaller ones as zero


@dataclass(frozen=True)
class Format:
    name: str
    bits: int
    group: int = 0  # weights that share a scale and an offset; 0 in a float format
    refits: int = 0  # rounds of least squares that improve on the group's minimum and maximum

    def code_words(self, width: int) -> int:
        return -(-width // BLOCK) * self.bits

    def row_words(self, width: int) -> int:
        return self.code_words(width) + (-(-width // (4 * self.group)) * 4 if self.group else 0)

    def pack(self, matrix: Array) -> Array:
        """f32 [rows, width] as words [rows, row_words]."""
        rows, width = matrix.shape
        words = np.zeros((rows, self.row_words(width)), np.uint32)
        padding = ((0, 0), (0, -width % BLOCK))
        end = self.code_words(width)
        if not self.group:
            words[:, :end] = self._narrow(np.pad(matrix, padding)).view(np.uint32)
            return words
        codes, affine = self._quantise(matrix)
        codes = np.pad(codes, padding)
        if self.bits == 4:
            halves = codes.reshape(rows, -1, 2, 4)
            codes = (halves[:, :, 0] | halves[:, :, 1] << 4).reshape(rows, -1)
        words[:, :end] = codes.view(np.uint32)
        words[:, end : end + affine.shape[1]] = affine.view(np.uint32)[..., 0]
        return words

    def unpack(self, words: Array, width: int) -> Array:
        """The inverse of `pack`."""
        end = self.code_words(width)
        data: Array = words[:, :end].view(np.uint8)
        if not self.group:
            return self.widen(data)[:, :width]
        if self.bits == 4:
            octets = data.reshape(len(words), -1, 4)
            data = np.concatenate([octets & 15, octets >> 4], axis=-1).reshape(len(words), -1)
        affine = words[:, end:].view(np.float16).astype(np.float32)
        scale, offset = (np.repeat(affine[:, i::2], self.group, axis=1)[:, :width] for i in (0, 1))
        return np.asarray(data[:, :width] * scale + offset)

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

        def settle(scale: Array, offset: Array) -> tuple[Array, Array]:
            affine = _half(np.concatenate([np.maximum(scale, LEAST_SCALE), offset], axis=-1))
            return np.clip(np.rint((groups - affine[..., 1:]) / affine[..., :1]), 0, top), affine

        def mean(x: Array) -> Array:
            return np.asarray(x.mean(axis=-1, keepdims=True))

        low = groups.min(axis=-1, keepdims=True)
        codes, affine = settle((groups.max(axis=-1, keepdims=True) - low) / top, low)
        for _ in range(self.refits):
            centred = codes - mean(codes)
            scale = np.maximum(mean(centred * groups) / np.maximum(mean(centred**2), 1e-3), LEAST_SCALE)
            codes, affine = settle(scale, mean(groups) - scale * mean(codes))
        return codes, affine


def _half(values: Array) -> Array:
    return np.asarray(np.clip(values, -65504, 65504), np.float16)


F32 = Format("f32", 32)
F16 = Format("f16", 16)
BF16 = Format("bf16", 16)
Q8 = Format("q8", 8, group=64)
Q4 = Format("q4", 4, group=32, refits=4)
