// Reads one shard of a packed matrix. py/jird/graph/formats.py describes the layout.
// A block is 32 weights of a row, which is eight vec4s.

{{ bind.weights }} weights: array<vec4u>;

const FIRST = {{ first }}u;  // the row of the whole matrix at which this shard starts
const ROWS = {{ rows }}u;
const BLOCKS = {{ (width + 31) // 32 }}u;
const ROW_LOADS = {{ format.row_words(width) // 4 }}u;

#set low = format.planes[0]
#set high = format.bits - low
#set planar = format.bits % 4 > 0
// The words that hold a vec4. They hold `format.vec4s_per_load` of them in all.
fn load_words(row: u32, block: u32, col4: u32) -> vec4u {
#if planar
    // Two words of the low plane, and then one of the high plane.
    let lows = weights[row * ROW_LOADS + {{ "block" if low == 4 else "block / 2u" }}];
    var highs = 0u;
    #if high
    let word = {{ "block * 2u + col4 / 4u" if high == 2 else "block" }};
    highs = weights[row * ROW_LOADS + {{ format.plane_words(width)[0] // 4 }}u + word / 4u][word % 4u];
    #endif
    return vec4u(select(lows.xy, lows.zw, {{ "col4 >= 4u" if low == 4 else "block % 2u == 1u" }}), highs, 0u);
#else
    return weights[row * ROW_LOADS + block * {{ format.bits // 4 }}u + col4 / {{ 32 // format.bits }}u];
#endif
}

#include "linear/affine.wgsl"

#if format.group
// A vec4's codes, at the bottom of a byte each. One plane leaves other codes above them.
fn code_bytes(words: vec4u, col4: u32) -> u32 {
    #set lows = "words[col4 / %du %% %du] >> (col4 %% %du * %du)" % (8 // low, 2 if planar else 4, 8 // low, low)
    #if high
    let highs = (words.z >> (col4 % {{ 8 // high }}u * {{ high }}u)) & {{ "%#x" % ((2 ** high - 1) * 0x01010101) }}u;
    return (({{ lows }}) & {{ "%#x" % ((2 ** low - 1) * 0x01010101) }}u) | (highs << {{ low }}u);
    #else
    return {{ lows }};
    #endif
}
#endif

// The floats of a float format. For codes: (level + BIAS) / UNIT, whichever is cheapest to make.
fn decode(words: vec4u, col4: u32) -> vec4f {
#if format.codebook
    // Four levels are in each of four words. Selects keep those in registers, where an index would not.
    #macro levels(first)
vec4u({{ "0x%02x%02x%02x%02x" % format.codebook[first : first + 4][::-1] }}u)
    {%- endmacro %}
    let codes = vec4u(code_bytes(words, col4)) >> vec4u(0u, 8u, 16u, 24u);
    let odd = (codes & vec4u(4u)) != vec4u();
    let lower = select({{ levels(0) }}, {{ levels(4) }}, odd);
    let upper = select({{ levels(8) }}, {{ levels(12) }}, odd);
    let four = select(lower, upper, (codes & vec4u(8u)) != vec4u());
    return vec4f((four >> (codes % 4u * 8u)) & vec4u(255u));
#elif format.group
    let word = code_bytes(words, col4);
    #if unorm
    return unpack4x8unorm(word{{ " & %#xu" % ((2 ** low - 1) * 0x01010101) if format.bits in (2, 4) }});
    #else
    // Each code goes to the top of the mantissa of 2^bits, which spares a conversion.
    const TOP = {{ 23 - format.bits }}u;
    let moved = vec4u(word << TOP, word << (TOP - 8u), {{ "word << (TOP - 16u)" if format.bits < 8 else "word >> (16u - TOP)" }}, word >> (24u - TOP));
    return bitcast<vec4f>((moved & vec4u({{ 2 ** format.bits - 1 }}u << TOP)) | vec4u({{ 127 + format.bits }}u << 23u));
    #endif
#elif format.bits == 16
    let pair = select(words.xy, words.zw, col4 % 2u == 1u);
    #if format.name == "bf16"
    return bitcast<vec4f>((pair.xxyy << vec4u(16u, 0u, 16u, 0u)) & vec4u(0xffff0000u));
    #else
    return vec4f(unpack2x16float(pair.x), unpack2x16float(pair.y));
    #endif
#else
    return bitcast<vec4f>(words);
#endif
}

#if format.group
const UNIT = {{ 255 if unorm and not format.codebook else 1 }}.0;
const BIAS = {{ 0 if unorm or format.codebook else 2 ** format.bits }}.0;

// weight = decode(...) * dequant.x + dequant.y
fn load_dequant(row: u32, block: u32, col4: u32) -> vec2f {
    let affine = load_affine(row, block, col4);
    return vec2f(affine.x * UNIT, affine.y - affine.x * BIAS);
}
#endif

// Fetching and decoding are apart, so that a kernel can work while its loads are on their way.
struct Fetched { words: vec4u, dequant: vec2f }

fn fetch(row: u32, block: u32, col4: u32) -> Fetched {
    return Fetched(load_words(row, block, col4), {{ "load_dequant(row, block, col4)" if format.group else "vec2f()" }});
}

fn weights_of(fetched: Fetched, col4: u32) -> vec4f {
    return decode(fetched.words, col4){{ " * fetched.dequant.x + fetched.dequant.y" if format.group }};
}
