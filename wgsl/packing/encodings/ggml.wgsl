// The one span is rows of blocks. py/jird/weights/gguf/blocks.py is the meaning.

#set name = encoding.name
const SIZE = {{ encoding.size }}u;
const BYTES = {{ encoding.nbytes }}u;

// The byte at which a weight's block starts.
fn block_at(row: u32, column: u32) -> u32 {
    return job.parts[0] + (row * job.width + column) / SIZE * BYTES;
}

// Each run of `stride` bytes holds a weight in the lowest field of each, then in the next, and so on.
fn plane(start: u32, i: u32, bits: u32, stride: u32) -> u32 {
    let planes = 8u / bits;
    return field(start + i / (planes * stride) * stride + i % stride, i / stride % planes, bits);
}

fn code(row: u32, column: u32) -> u32 {
    let block = block_at(row, column);
    let i = column % SIZE;
#if name == "Q8_0"
    return field(block + 2u, i, 8u) ^ 128u;
#elif name in ("Q4_0", "Q4_1", "IQ4_NL")
    return plane(block + BYTES - 16u, i, 4u, 16u);
#elif name in ("Q5_0", "Q5_1")
    return plane(block + BYTES - 16u, i, 4u, 16u) | (field(block + BYTES - 20u, i, 1u) << 4u);
#elif name == "IQ4_XS"
    return plane(block + 8u, i, 4u, 16u);
#elif name == "Q2_K"
    return plane(block + 16u, i, 2u, 32u);
#elif name == "Q3_K"
    return plane(block + 32u, i, 2u, 32u) | (plane(block, i, 1u, 32u) << 2u);
#elif name == "Q4_K"
    return plane(block + 16u, i, 4u, 32u);
#elif name == "Q5_K"
    return plane(block + 48u, i, 4u, 32u) | (plane(block + 16u, i, 1u, 32u) << 4u);
#else
    return plane(block, i, 4u, 64u) | (plane(block + 128u, i, 2u, 32u) << 4u);
#endif
}

// A scale of 6 bits, which is stored with 32 added, as both fields of an entry.
fn twice(low: u32, high: u32) -> u32 {
    return (((low | (high << 4u)) - 32u) & 255u) * 0x101u;
}

fn entry(row: u32, column: u32) -> u32 {
    let block = block_at(row, column);
    let group = column % SIZE / {{ encoding.format.group }}u;
#if name == "Q2_K"
    return field(block + group, 0u, 4u) | (field(block + group, 1u, 4u) << 8u);
#elif name == "Q3_K"
    return twice(plane(block + 96u, group, 4u, 8u), plane(block + 104u, group, 2u, 4u));
#elif name == "IQ4_XS"
    return twice(field(block + 4u, group, 4u), field(block + 2u, group, 2u));
#elif name == "Q6_K"
    return field(block + 192u, group, 8u) * 0x101u;
#elif name in ("Q4_K", "Q5_K")
    // The scale and the minimum at once, a byte apart.
    let own = field(block + 4u, group % 4u, 8u) | (field(block + 8u, group % 4u, 8u) << 8u);
    let low = field(block + 12u, group % 4u, 8u);
    return select(((low | (low << 4u)) & 0x0f0fu) | ((own >> 2u) & 0x3030u), own & 0x3f3fu, group < 4u);
#else
    return field(block, 0u, {{ encoding.format.entry_bytes * 8 }}u);
#endif
}

#if encoding.format.affine == "nested"
fn factors(row: u32, column: u32) -> vec2f {
    let start = block_at(row, column) + {{ encoding.factors_at }}u;
    #if encoding.zero
    return exact_halves(field(start, 0u, 16u)).x * vec2f(1.0, -{{ encoding.zero }}.0);
    #else
    return exact_halves(field(start, 0u, 32u)) * vec2f(1.0, -1.0);
    #endif
}
#endif
