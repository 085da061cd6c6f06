// Turns rows of a checkpoint's floats into packed rows. py/jird/graph/formats.py is its meaning.
// A thread takes one group of a quantised row, one block of a float row, or one element of a vector.

struct Job {
    start: u32,  // where the first row is in `source`, in values
    destination: u32,  // and in `out`, in words
    rows: u32,
    width: u32,
    row_words: u32,
    code_words: u32,
    row_step: u32,  // from a value in `source` to the one below it
    column_step: u32,  // and to the one beside it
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
    let at = start + i * job.column_step;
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

var<private> vec4s: array<vec4f, SIZE / 4u>;  // the group, which a search reads many times

fn present(col4: u32) -> vec4<bool> {
    return col4 * 4u + vec4u(0u, 1u, 2u, 3u) < vec4u(count);
}

// A line is (scale, offset). Past the end of a short group, codes are zeros.
fn codes(col4: u32, line: vec2f) -> vec4f {
    let steps = round((vec4s[col4] - line.y) * (1.0 / max(line.x, LEAST_SCALE)));
    return select(vec4f(), clamp(steps, vec4f(), vec4f(TOP)), present(col4));
}

// The least-squares line for this line's codes, and the variance that it explains.
fn refit(line: vec2f, middle: f32) -> vec3f {
    var sums = mat3x4f();  // of code, code², code · (value - middle)
    for (var col4 = 0u; col4 < SIZE / 4u; col4++) {
        let found = codes(col4, line);
        sums += mat3x4f(found, found * found, found * (vec4s[col4] - middle));
    }
    let mean = vec4f(1.0) * sums / f32(count);
    let spread = mean.y - mean.x * mean.x;
    let scale = max(mean.z / max(spread, 1e-3), LEAST_SCALE);
    return vec3f(scale, middle - scale * mean.x, scale * (2.0 * mean.z - scale * spread));
}

fn fit() -> u32 {
    var low = value(0u);
    var high = low;
    var sum = 0.0;
    var broken = false;
    for (var col4 = 0u; col4 < SIZE / 4u; col4++) {
        let i = col4 * 4u;
        let values = vec4f(value(i), value(i + 1u), value(i + 2u), value(i + 3u));
        let live = select(vec4f(low), values, present(col4));
        vec4s[col4] = values;
        low = min(low, min(min(live.x, live.y), min(live.z, live.w)));
        high = max(high, max(max(live.x, live.y), max(live.z, live.w)));
        sum += dot(values, vec4f(1.0));
        broken |= any((bitcast<vec4u>(values) & vec4u(0x7f800000u)) == vec4u(0x7f800000u));
    }
    // Codes would hide a weight that is not finite. A scale of NaN carries it to the logits, where it is found.
    if broken { return 0x7e007e00u; }
    let step = (high - low) / TOP;
    var best = vec3f(step, low, 0.0);
#if format.refits
    const TRIMS = vec4f{{ trims }};
    let middle = sum / f32(count);
    for (var i = 0u; i < 16u; i++) {
        let trim = vec2f(TRIMS[i / 4u], TRIMS[i % 4u]);  // at the low end and at the high
        let tried = refit(vec2f(step * (1.0 - (trim.x + trim.y) / TOP), low + trim.x * step), middle);
        if i == 0u || tried.z > best.z { best = tried; }
    }
    for (var i = 0u; i < {{ format.refits }}u; i++) { best = refit(best.xy, middle); }
#endif
    return halves(vec2f(max(best.x, LEAST_SCALE), best.y));
}

fn code_bytes(col4: u32, affine: u32) -> u32 {
    return dot(vec4u(codes(col4, unpack2x16float(affine))), vec4u(1u, 0x100u, 0x10000u, 0x1000000u));
}
#endif

// The word that holds the values from the i-th on.
fn word(i: u32, affine: u32) -> u32 {
#if format.bits == 4
    return code_bytes(i / 4u, affine) | (code_bytes(i / 4u + 1u, affine) << 4u);
#elif format.bits == 8
    return code_bytes(i / 4u, affine);
#elif format.name == "f16"
    return halves(vec2f(value(i), value(i + 1u)));
#elif format.name == "bf16"
    return (bitcast<u32>(value(i)) >> 16u) | (bitcast<u32>(value(i + 1u)) & 0xffff0000u);
#elif conversion == "less_one"
    return bitcast<u32>(value(i) - 1.0);
#elif conversion == "log_of_negative"
    return bitcast<u32>(log(max(-value(i), 1e-37)));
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
        start = job.start + row * job.row_step + group * SIZE * job.column_step;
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
