// What score.wgsl hands to sample.wgsl: the penalised logits, and a summary of each slice of 32 of them.

struct Settings {
    temperature: f32,
    top_p: f32,
    min_p: f32,
    repetition_penalty: f32,
    presence_penalty: f32,
    frequency_penalty: f32,
    top_k: u32,
    seed: u32,
    alternatives: i32,
}

{{ bind.all_settings }} all_settings: array<Settings>;
{{ bind.scores }} scores: array<vec4f>;
{{ bind.summaries }} summaries: array<f32>;  // [sequence][kind][slice]

const VOCABULARY = {{ width }}u;
const SLICES = (VOCABULARY + 31u) / 32u;
const ABSENT = -1e30;  // the score of a banned token, and of the padding after the last token
const BROKEN = 3e38;  // the best of a slice with a logit that is not finite

// The kinds of summary. The last two are of the raw logits, for log-probabilities.
const BEST_SCORE = 0u;
const TOP_LOGIT = 1u;
const EXP_SUM = 2u;  // of each logit minus the top one

var<private> sequence: u32;

fn summary_at(kind: u32, slice: u32) -> u32 { return (sequence * 3u + kind) * SLICES + slice; }

// Where four of this sequence's tokens are, in an array with a value for each token.
fn tokens_at(col4: u32) -> u32 { return sequence * SLICES * 8u + col4; }

fn raw_logits(col4: u32) -> vec4f {
    return select(vec4f(ABSENT), logits_vec4(sequence, 0u, col4), col4 * 4u + vec4u(0u, 1u, 2u, 3u) < vec4u(VOCABULARY));
}
