// Turns a checkpoint's own codes and scales into a rectangle of packed words. A thread makes one word.
// No value changes: py/jird/weights/tensors.py is the meaning.
//
// A file in encodings/ reads the source. Its functions take a row and a column of the weight slice:
//
//   code       the weight's code
//   entry      its group's entry, as `encoding.format` has it; or `line`, if that is two f32
//   factors    its run's factors, if entries are nested

struct Job {
    parts: array<u32, 3>,  // where each span is in `source`, in bytes
    destination: u32,  // where the rectangle is in `out`
    rows: u32,
    first_word: u32,
    words: u32,
    first_column: u32,  // the first that the spans hold
    width: u32,
    code_words: u32,
    entry_words: u32,
}

{{ bind.job }} job: Job;
{{ bind.source }} source: array<u32>;
{{ bind.out }} out: array<u32>;

// The field of `bits` bits at an index, in the array of such fields that starts at byte `start`.
fn field(start: u32, index: u32, bits: u32) -> u32 {
    let bit = start * 8u + index * bits;
    return extractBits(source[bit / 32u], bit % 32u, bits);
}

#set own = encoding.format
#with format = own
#include "linear/entries.wgsl"
#endwith
#include "packing/encodings/" ~ encoding.kernel ~ ".wgsl"

#if own.affine != "f32"
fn line(row: u32, column: u32) -> vec2f {
    return entry_affine(entry(row, column)){{ " * factors(row, column)" if own.affine == "nested" }};
}
#endif

const GROUP = {{ format.group }}u;

// A code as `format` has it, which may be wider than the file's.
fn widened_code(row: u32, column: u32) -> u32 {
#if own.codebook and not format.codebook
    return array<u32, 16>{{ own.codebook }}[code(row, column)];
#else
    return code(row, column) + {{ encoding.level_shift(format) }}u;
#endif
}

// A word of the plane that has `bits` bits of each code, from bit `low`. It may be padding.
fn plane_word(row: u32, word: u32, bits: u32, low: u32) -> u32 {
    let count = 32u / bits;
    if word * count >= job.width { return 0u; }
    var fields = 0u;
    for (var j = 0u; j < count; j++) {
        let whole = widened_code(row, word * count + j - job.first_column);
        fields |= extractBits(whole, low, bits) << (j % 4u * 8u + j / 4u * bits);
    }
    return fields;
}

fn code_word(row: u32, word: u32) -> u32 {
#set low = format.planes[0]
#if format.bits > low
    let low_words = (job.width * {{ low }}u + 127u) / 128u * 4u;
    if word >= low_words { return plane_word(row, word - low_words, {{ format.bits - low }}u, {{ low }}u); }
#endif
    return plane_word(row, word, {{ low }}u, 0u);
}

// Past the last group there is padding, which is zeros.
fn entry_word(row: u32, word: u32) -> u32 {
    let column = word * 4u / {{ format.entry_bytes }}u * GROUP;
    if column >= job.width { return 0u; }
    let at = column - job.first_column;
#if format.entry_bytes == 8
    return bitcast<u32>(line(row, at)[word % 2u]);
#else
    #if format.entry_bytes == 2
    if column + GROUP < job.width { return entry(row, at) | (entry(row, at + GROUP) << 16u); }
    #endif
    return entry(row, at);
#endif
}

fn packed_word(row: u32, word: u32) -> u32 {
    if word < job.code_words { return code_word(row, word); }
#if format.affine == "nested"
    if word >= job.code_words + job.entry_words {
        let column = (word - job.code_words - job.entry_words) / 2u * 256u;
        if column >= job.width { return 0u; }
        return bitcast<u32>(factors(row, column)[word % 2u]);
    }
#endif
    return entry_word(row, word - job.code_words);
}

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    for (var task = id.x; task < job.rows * job.words; task += {{ threads }}u) {
        out[job.destination + task] = packed_word(task / job.words, job.first_word + task % job.words);
    }
}
