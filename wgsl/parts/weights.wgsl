// Reads one shard of a packed matrix. py/jird/graph/formats.py describes the layout.
// A block is 32 weights of a row, which is eight quads.

{{ bind.weights }} weights: array<vec4u>;

const FIRST = {{ first }}u;  // the row of the whole matrix at which this shard starts
const ROWS = {{ rows }}u;
const BLOCKS = {{ (width + 31) // 32 }}u;
const ROW_LOADS = {{ format.row_words(width) // 4 }}u;

// The 16 bytes that hold a quad.
fn load_words(row: u32, block: u32, quad: u32) -> vec4u {
    return weights[row * ROW_LOADS + block * {{ format.bits // 4 }}u + quad / {{ 32 // format.bits }}u];
}

#include "parts/affine.wgsl"

fn decode(words: vec4u, quad: u32, affine: vec2f) -> vec4f {
#if format.bits == 4
    return unpack4x8unorm((words[quad / 2u] >> (quad % 2u * 4u)) & 0x0f0f0f0fu) * (affine.x * 255.0) + affine.y;
#elif format.bits == 8
    return unpack4x8unorm(words[quad % 4u]) * (affine.x * 255.0) + affine.y;
#elif format.bits == 16
    let pair = select(words.xy, words.zw, quad % 2u == 1u);
    #if format.name == "bf16"
    return bitcast<vec4f>((pair.xxyy << vec4u(16u, 0u, 16u, 0u)) & vec4u(0xffff0000u));
    #else
    return vec4f(unpack2x16float(pair.x), unpack2x16float(pair.y));
    #endif
#else
    return bitcast<vec4f>(words);
#endif
}

fn weight_quad(row: u32, block: u32, quad: u32) -> vec4f {
    return decode(load_words(row, block, quad), quad, load_affine(row, block, quad));
}
