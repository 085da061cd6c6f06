// Copies a rectangle of packed words to the rows of a shard that they belong to. A thread takes a word.

struct Job {
    start: u32,  // where the rectangle is in `source`
    first_row: u32,  // the rectangle, within its weight
    rows: u32,
    first_word: u32,
    words: u32,
    place: u32,  // the bank's row for the weight's first
    step: u32,  // and the distance to the next
    shard_first: u32,
    shard_rows: u32,
    row_words: u32,
}

{{ bind.job }} job: Job;
{{ bind.source }} source: array<u32>;
{{ bind.out }} out: array<u32>;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    for (var task = id.x; task < job.rows * job.words; task += {{ threads }}u) {
        // Wraps around for a row of an earlier shard.
        let row = job.place + (job.first_row + task / job.words) * job.step - job.shard_first;
        if row < job.shard_rows {
            out[row * job.row_words + job.first_word + task % job.words] = source[job.start + task];
        }
    }
}
