"""The tensor types of ggml. A row is a run of blocks, each with its own codes and scales."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jird.graph import F16, Array, Format
from jird.graph.formats import Scales
from jird.weights.tensors import Encoding

# The levels of IQ4's codes, which lie closer together near zero. Zero is at 128.
IQ4_LEVELS = (1, 24, 45, 63, 79, 93, 106, 118, 129, 141, 153, 166, 181, 197, 217, 241)


@dataclass(frozen=True)
class Blocks(Encoding):
    kernel = "ggml"

    name: str
    size: int  # weights in a block
    nbytes: int
    # A block of 256 has a scale for each group, and an f16 factor for those scales. Then it has either a
    # minimum for each group, with a second factor, or one zero point.
    factors_at: int = 0
    zero: int = 0

    def codes(self, parts: Sequence[Array], rows: int) -> Array:
        block = parts[0].reshape(-1, self.nbytes)
        match self.name:
            case "Q8_0":
                codes = block[:, 2:] ^ 128
            case "Q4_0" | "Q4_1" | "IQ4_NL":
                codes = _planes(block[:, -16:], 4, 16)
            case "Q5_0" | "Q5_1":
                codes = _planes(block[:, -16:], 4, 16) | _planes(block[:, -20:-16], 1, 1) << 4
            case "IQ4_XS":
                codes = _planes(block[:, 8:], 4, 16)
            case "Q2_K":
                codes = _planes(block[:, 16:80], 2, 32)
            case "Q3_K":
                codes = _planes(block[:, 32:96], 2, 32) | _planes(block[:, :32], 1, 32) << 2
            case "Q4_K":
                codes = _planes(block[:, 16:], 4, 32)
            case "Q5_K":
                codes = _planes(block[:, 48:], 4, 32) | _planes(block[:, 16:48], 1, 32) << 4
            case _:
                codes = _planes(block[:, :128], 4, 64) | _planes(block[:, 128:192], 2, 32) << 4
        return codes.reshape(rows, -1)

    def scales(self, parts: Sequence[Array], rows: int) -> Scales:
        block = parts[0].reshape(-1, self.nbytes)
        if self.format.affine != "nested":  # the block starts with the same entry that the format has
            return Scales(block.reshape(rows, -1, self.nbytes)[..., : self.format.entry_bytes])
        match self.name:
            case "Q2_K":
                scales, offsets = block[:, :16] & 15, block[:, :16] >> 4
            case "Q3_K":
                scales = offsets = (
                    _planes(block[:, 96:104], 4, 8) | _planes(block[:, 104:108], 2, 4) << 4
                ) - 32
            case "IQ4_XS":
                scales = offsets = (_planes(block[:, 4:8], 4, 1) | _planes(block[:, 2:4], 2, 1) << 4) - 32
            case "Q6_K":
                scales = offsets = block[:, 192:208]
            case _:
                # Eight scales and eight minima of 6 bits. The first four of each have a byte of their own, in
                # which the top bits of the last four are stored too.
                a, b, low = np.split(block[:, 4:16], 3, axis=-1)
                scales = np.concatenate([a & 63, low & 15 | a >> 6 << 4], axis=-1)
                offsets = np.concatenate([b & 63, low >> 4 | b >> 6 << 4], axis=-1)
        halves = F16.widen(block[:, self.factors_at :][:, : 2 if self.zero else 4])
        factors = halves * np.array([1, -(self.zero or 1)], np.float32)
        return Scales.of(
            scales.reshape(rows, -1), offsets.reshape(rows, -1), factors=factors.reshape(rows, -1, 2)
        )


def _planes(data: Array, bits: int, stride: int) -> Array:
    """Each stretch of `stride` bytes holds weights in the lowest field of each, then in the next."""
    shifts = np.arange(0, 8, bits, dtype=np.uint8)[:, None]
    return np.reshape(data.reshape(len(data), -1, 1, stride) >> shifts & 2**bits - 1, (len(data), -1))


def _type(name: str, size: int, nbytes: int, group: int, affine: str, **more: int) -> Blocks:
    bits, codebook = (4, IQ4_LEVELS) if name.startswith("IQ4") else (int(name[1]), ())
    format = Format("codes", bits, group, affine=affine, codebook=codebook)
    return Blocks(bits, format, name, size, nbytes, **more)


QUANTISED = {
    blocks.name: blocks
    for blocks in (
        _type("Q4_0", 32, 18, 32, "centred"),
        _type("Q4_1", 32, 20, 32, "f16"),
        _type("Q5_0", 32, 22, 32, "centred"),
        _type("Q5_1", 32, 24, 32, "f16"),
        _type("Q8_0", 32, 34, 32, "centred"),
        _type("Q2_K", 256, 84, 16, "nested", factors_at=80),
        _type("Q3_K", 256, 110, 16, "nested", factors_at=108, zero=4),
        _type("Q4_K", 256, 144, 32, "nested"),
        _type("Q5_K", 256, 176, 32, "nested"),
        _type("Q6_K", 256, 210, 16, "nested", factors_at=208, zero=32),
        _type("IQ4_NL", 32, 18, 32, "centred"),
        _type("IQ4_XS", 256, 136, 32, "nested", zero=128),
    )
}

# By their numbers in a file, with a dash for one that was retired. Most are here only to be refused by name.
_NAMES = """
    F32 F16 Q4_0 Q4_1 - - Q5_0 Q5_1 Q8_0 Q8_1 Q2_K Q3_K Q4_K Q5_K Q6_K Q8_K IQ2_XXS IQ2_XS IQ3_XXS IQ1_S
    IQ4_NL IQ3_S IQ2_S IQ4_XS I8 I16 I32 I64 F64 IQ1_M BF16 - - - TQ1_0 TQ2_0 - - - MXFP4 NVFP4 Q1_0
"""
TYPES = {number: name for number, name in enumerate(_NAMES.split()) if name != "-"}
