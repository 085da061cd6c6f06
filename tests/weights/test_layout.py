"""Packed bytes, spelled out. Caches keep them for ever: whatever breaks these tests needs a new LAYOUT."""

import hashlib
import struct
from itertools import product

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from jird import graph as g
from jird.compiler import FusedWeight, GpuBackend, NumPyBackend
from jird.graph.formats import LAYOUT
from jird.io.files import LocalFolder
from jird.weights import Checkpoint, TensorInfo, Weights, pieces
from jird.weights.gguf.blocks import QUANTISED
from jird.weights.tensors import with_whole_bytes
from repacking import pack

CODES = np.array([*range(16), *range(15, -1, -1)], np.uint8)
NIBBLES = bytes.fromhex("40516273 c8d9eafb bfae9d8c 37261504")
PAIRS = bytes.fromhex("0055aaff ffaa5500")  # the low two bits of each of CODES
TOPS = np.arange(32, dtype=np.uint8) // 4  # the same for each four
TINY = 2.0**-20  # subnormal in f16


def padded(data, size=16):
    return data + bytes(-len(data) % size)


def codes(bits, group, affine):
    return g.Format("codes", bits, group, affine=affine)


# A format, a row, and the values that it stands for.
ROWS = {
    "f32": (g.F32, padded(struct.pack("<3f", 1, -2, 0.5), 128), [1, -2, 0.5]),
    "f16": (g.F16, padded(bytes.fromhex("003c 00c0 0038"), 64), [1, -2, 0.5]),
    "bf16": (g.BF16, padded(bytes.fromhex("803f 00c0 003f"), 64), [1, -2, 0.5]),
    "q4": (g.Q4, NIBBLES + padded(struct.pack("<2e", 0.5, -2)), CODES * 0.5 - 2),
    "q8": (g.Q8, (CODES * 17).tobytes() + padded(struct.pack("<2e", 0.25, -3)), CODES * 17 * 0.25 - 3),
    "f16 entries": (
        codes(4, 32, "f16"),
        NIBBLES + padded(struct.pack("<2e", -TINY, TINY)),
        TINY - CODES * TINY,
    ),
    "bf16 entries": (codes(4, 64, "bf16"), NIBBLES + padded(bytes.fromhex("003f 00c0")), CODES * 0.5 - 2),
    "f32 entries": (
        codes(8, 16, "f32"),
        CODES.tobytes() + struct.pack("<4f", 0.5, -2, 3, 1),
        [*(CODES[:16] * 0.5 - 2), *(CODES[16:] * 3.0 + 1)],
    ),
    "zero points": (
        codes(4, 32, "zero"),
        NIBBLES + padded(struct.pack("<eH", TINY, 16)),
        (CODES - 16.0) * TINY,
    ),
    "centred": (
        codes(4, 32, "centred"),
        NIBBLES * 2 + padded(struct.pack("<2e", 0.5, -3)),
        [*(CODES - 8.0) * 0.5, *(CODES - 8.0) * -3],
    ),
    "2 bits": (codes(2, 32, "centred"), padded(PAIRS) + padded(struct.pack("<e", 3)), (CODES % 4 - 2.0) * 3),
    "3 bits": (
        codes(3, 32, "centred"),
        padded(PAIRS) + padded(bytes([0b10101010] * 4)) + padded(struct.pack("<e", 3)),
        (CODES % 4 + TOPS % 2 * 4 - 4.0) * 3,
    ),
    "5 bits": (
        codes(5, 32, "centred"),
        NIBBLES + padded(bytes.fromhex("01 00 00 80")) + padded(struct.pack("<e", 3)),
        (CODES + np.isin(range(32), [0, 31]) * 16 - 16.0) * 3,
    ),
    "6 bits": (
        codes(6, 32, "centred"),
        NIBBLES + padded(bytes([0b11100100] * 8)) + padded(struct.pack("<e", 3)),
        (CODES + TOPS % 4 * 16 - 32.0) * 3,
    ),
    "codebook": (
        g.Format("codes", 4, 32, affine="centred", codebook=tuple(code * code for code in range(16))),
        NIBBLES + padded(struct.pack("<e", 3)),
        (CODES * CODES - 128.0) * 3,
    ),
    "nested": (
        codes(4, 32, "nested"),
        NIBBLES * 24
        + b"".join(struct.pack("<2b", group - 5, 9 - group) for group in range(24))
        + padded(struct.pack("<6f", 1, -0.5, 2, -0.5, 3, -0.5)),
        np.concatenate([CODES * (group - 5.0) * (1 + group // 8) - 0.5 * (9 - group) for group in range(24)]),
    ),
}


@pytest.mark.parametrize("name", ROWS)
def test_a_row(name):
    format, row, values = ROWS[name]
    assert LAYOUT == 1 and 4 * format.row_words(len(values)) == len(row)
    assert np.array_equal(format.unpack(np.frombuffer(row, np.uint32)[None], len(values))[0], values)
    if format.name != "codes":
        assert format.pack(np.array([values], np.float32)).tobytes() == row


@pytest.mark.parametrize("name", ROWS)
async def test_the_kernels_read_a_row(gpu, name):
    format, row, values = ROWS[name]
    table, ids = g.Weight("table", (2, len(values)), format), g.Slot((1, 1), np.int32)
    backend, found = GpuBackend(gpu), g.Gather(table, ids)
    run = await backend.compile([found])
    backend.reserve(table)
    gpu.write(backend.linker.buffer(FusedWeight((table,)).whole()), bytes(len(row)) + row)
    backend.write(ids, np.ones(1))
    await run(1)
    np.testing.assert_allclose(
        await backend.read(found, 0, len(values)), values, atol=2e-6 * np.abs(values).max()
    )


async def test_a_piece_is_its_rectangles_in_the_files_order(tmp_path):
    """Act-order codes stay as the file has them, and the scales of a transposed matrix come after them."""
    words = torch.from_numpy((CODES[::2] | CODES[1::2] << 4).view(np.int32))
    tensors = {
        "a.qweight": words.repeat(2)[:, None].repeat(1, 8),
        "a.qzeros": torch.tensor([[0x76543210], [0x11111111]], dtype=torch.int32),
        "a.scales": torch.tensor([[0.5] * 8, [3] * 8], dtype=torch.float16),
        "a.g_idx": torch.arange(64, dtype=torch.int32) % 2,
        "b": torch.tensor([1, -2], dtype=torch.float16),
    }
    save_file(tensors, tmp_path / "model.safetensors")
    config = {"quantization_config": {"quant_method": "gptq", "group_size": 32}}
    weights = Weights(await Checkpoint(folder := LocalFolder(tmp_path), config, None).tensors(), g.Q8)
    plan = pieces.plan([weights.matrix("a.weight", 8, 64), weights.vector("b", 2)], weights.stored, 1000)

    entries = b"".join(struct.pack("<eHeH", 0.5, row + 1, 3, 2) for row in range(8))
    assert await pack(NumPyBackend(), [], plan, folder) == [
        NIBBLES * 16 + entries + struct.pack("<2f", 1, -2)
    ]


def test_codes_of_5_and_6_bits_can_still_be_packed_as_the_first_releases_did():
    """The digest is of the keys and bytes that those releases made, for every pair of siblings."""
    digest = hashlib.sha256()
    for pair in product(["Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q4_K", "Q5_K", "Q6_K"], repeat=2):
        tensors = {}
        for name, kind in zip("qv", pair, strict=True):
            blocks = QUANTISED[kind]
            tensors[name] = TensorInfo(name, kind, (2, 768), 0, 1536 // blocks.size * blocks.nbytes, blocks)
        weights = Weights(tensors | with_whole_bytes(tensors), g.Q8)
        weights.join("q", "v")
        (piece,) = pieces.plan([weights.matrix(name, 2, 768) for name in "qv"], weights.stored, 1 << 20)
        digest.update(piece.key.encode())
        for each in piece.slices:
            data = np.frombuffer(hashlib.shake_128(b"").digest(each.nbytes), np.uint8) & 0xFB  # no f16 is NaN
            digest.update(pieces.pack_slice(each, [data]).tobytes())
    assert digest.hexdigest()[:16] == "2df896d6f05dc626"
