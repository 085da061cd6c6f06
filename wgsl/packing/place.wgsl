// Copies a rectangle of packed words to the rows of a shard that they belong to. A thread takes a word.
// Packed rows and codes are still in the order of the file, and are put in the model's order here.

struct Job {
    start: u32,  // where the rectangle is in `source`
    first_row: u32,  // the rectangle, within its weight
    rows: u32,
    first_word: u32,
    words: u32,
    outer: u32,  // a RowOrder of py/jird/graph/formats.py
    inner: u32,
    unit: u32,
    first_moved: u32,
    place: u32,  // the fused weight's row for the weight's first
    step: u32,  // and the distance to the next
    shard_first: u32,
    shard_rows: u32,
    row_words: u32,
    code_words: u32,
}

{{ bind.job }} job: Job;
{{ bind.source }} source: array<u32>;
{{ bind.out }} out: array<u32>;

// The shard's row for one of the rectangle's. It wraps around for a row of an earlier shard.
fn shard_row(row: u32) -> u32 {
    let at = job.first_row + row;
    let i = (at - job.first_moved) / job.unit % (job.outer * job.inner);
    let moved = at + (i % job.inner * job.outer + i / job.inner - i) * job.unit;
    return job.place + select(moved, at, at < job.first_moved) * job.step - job.shard_first;
}

#if "order" in bind
{{ bind.order }} order: array<f32>;

const BITS = {{ bits }}u;
const CODES = 32u / BITS;  // in a word

fn shift(column: u32) -> u32 { return column % 4u * 8u + column % CODES / 4u * 4u; }

// Act-order spreads the rectangle's codes over the whole row. A word takes those that are meant for it.
fn sorted(row: u32, word: u32, before: u32) -> u32 {
    var codes = before;
    for (var j = 0u; j < CODES; j++) {
        let column = u32(order[word * CODES + j]) - job.first_word * CODES;
        if column < job.words * CODES {
            let code = source[job.start + row * job.words + column / CODES] >> shift(column);
            codes = insertBits(codes, code, shift(j), BITS);
        }
    }
    return codes;
}
#endif

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let words = {{ "job.code_words" if "order" in bind else "job.words" }};
    for (var task = id.x; task < job.rows * words; task += {{ threads }}u) {
        let row = shard_row(task / words);
        if row >= job.shard_rows { continue; }
        let at = row * job.row_words + task % words;
    #if "order" in bind
        out[at] = sorted(task / words, task % words, out[at]);
    #else
        out[at + job.first_word] = source[job.start + task];
    #endif
    }
}
