// Turns rows of a checkpoint's floats into packed rows. py/jird/graph/formats.py is its meaning.
// A thread takes one group of a quantised row, one block of a float row, or one element of a vector.

struct Job {
    start: u32,  // where the first row is in `source`, in values
    destination: u32,  // and in `out`, in words
    rows: u32,
    width: u32,
    row_words: u32,
    code_words: u32,
}

{{ bind.job }} job: Job;
{{ bind.source }} source: array<u32>;
{{ bind.out }} out: array<u32>;

const SIZE = {{ size }}u;
const BITS = {{ format.bits }}u;
const THREADS = {{ threads }}u;  // in the whole dispatch

var<private> start: u32;  // this thread's values in `source`
var<private> count: u32;

fn value(i: u32) -> f32 {
    if i >= count { return 0.0; }
    let at = start + i;
#if stored.name == "f32"
    return bitcast<f32>(source[at]);
#elif stored.name == "f16"
    return unpack2x16float(source[at / 2u])[at % 2u];
#else
    return bitcast<f32>((source[at / 2u] >> (at % 2u * 16u)) << 16u);
#endif
}

fn halves(pair: vec2f) -> u32 {
    return pack2x16float(clamp(pair, vec2f(-65504.0), vec2f(65504.0)));
}

#if format.group
const TOP = {{ 2 ** format.bits - 1 }}.0;
const LEAST_SCALE = 0x1p-14;

fn code(i: u32, affine: u32) -> f32 {
    let line = unpack2x16float(affine);
    return select(0.0, clamp(round((value(i) - line.y) / line.x), 0.0, TOP), i < count);
}

// The group's scale and offset: from its extremes, then refitted to its codes by least squares.
fn fit() -> u32 {
    var low = value(0u);
    var high = low;
    for (var i = 1u; i < count; i++) {
        low = min(low, value(i));
        high = max(high, value(i));
    }
    var affine = halves(vec2f(max((high - low) / TOP, LEAST_SCALE), low));
#for _ in range(format.refits)
    affine = refit(affine);
#endfor
    return affine;
}

fn refit(affine: u32) -> u32 {
    var mean = vec4f();  // of code, value, code², code · value
    for (var i = 0u; i < count; i++) {
        let pair = vec2f(code(i, affine), value(i));
        mean += vec4f(pair, pair * pair.x);
    }
    mean /= f32(count);
    let scale = max((mean.w - mean.x * mean.y) / max(mean.z - mean.x * mean.x, 1e-3), LEAST_SCALE);
    return halves(vec2f(scale, mean.y - scale * mean.x));
}
#endif

// The word that holds the values from the i-th on.
fn word(i: u32, affine: u32) -> u32 {
#if format.group
    var codes = 0u;
    for (var j = 0u; j < 32u / BITS; j++) { codes |= u32(code(i + j, affine)) << (j % 4u * 8u + j / 4u * 4u); }
    return codes;
#elif format.name == "f16"
    return halves(vec2f(value(i), value(i + 1u)));
#elif format.name == "bf16"
    return (bitcast<u32>(value(i)) >> 16u) | (bitcast<u32>(value(i + 1u)) & 0xffff0000u);
#else
    return bitcast<u32>(value(i));
#endif
}

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    const WORDS = SIZE * BITS / 32u;
    let groups = (job.width + SIZE - 1u) / SIZE;
    for (var task = id.x; task < job.rows * groups; task += THREADS) {
        let row = task / groups;
        let group = task % groups;
        start = job.start + row * job.width + group * SIZE;
        count = min(SIZE, job.width - group * SIZE);
        let destination = job.destination + row * job.row_words;
        let affine = {{ "fit()" if format.group else "0u" }};
    #if format.group
        out[destination + job.code_words + group] = affine;
        if group == 0u {  // the buffer is used again and again, so even padding must be written
            for (var w = job.code_words + groups; w < job.row_words; w++) { out[destination + w] = 0u; }
        }
    #endif
        for (var w = 0u; w < min(WORDS, job.code_words - group * WORDS); w++) {
            out[destination + group * WORDS + w] = word(w * 32u / BITS, affine);
        }
    }
}
