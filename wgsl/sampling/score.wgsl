// Applies the penalties, the bias and the mask to the logits. A thread takes a slice.

#include "common/bindings.wgsl"
#include "sampling/scores.wgsl"

// Twice the times that each token was generated, plus 1 if it is in the prompt.
{{ bind.counts }} counts: array<vec4u>;
{{ bind.bias }} bias: array<vec4f>;
{{ bind.banned }} banned: array<u32>;  // a bit for each token, and so a word for each slice

fn largest(x: vec4f) -> f32 { return max(max(x.x, x.y), max(x.z, x.w)); }

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= SLICES { return; }
    sequence = id.z;
    let settings = all_settings[sequence];
    var best = vec4f(ABSENT);
    var top = vec4f(ABSENT);
    let bans = vec4u(banned[sequence * SLICES + id.x]) >> vec4u(0u, 1u, 2u, 3u);
    for (var i = 0u; i < 8u; i++) {
        let col4 = id.x * 8u + i;
        let logit = raw_logits(col4);
        let count = counts[tokens_at(col4)];
        let factor = settings.repetition_penalty;
        let times = vec4f(count >> vec4u(1u));
        var score = select(logit, select(logit * factor, logit / factor, logit > vec4f()), count > vec4u());
        score += bias[tokens_at(col4)] - settings.presence_penalty * sign(times) - settings.frequency_penalty * times;
        score = select(vec4f(ABSENT), score, ((bans >> vec4u(i * 4u)) & vec4u(1u)) == vec4u());
        scores[tokens_at(col4)] = score;
        // By its bits, since a compiler may assume that no float is NaN.
        let finite = (bitcast<vec4u>(logit) & vec4u(0x7f800000u)) != vec4u(0x7f800000u);
        best = max(best, select(vec4f(BROKEN), score, finite));
        top = max(top, logit);
    }
    summaries[summary_at(BEST_SCORE, id.x)] = largest(best);

    if settings.alternatives < 0 { return; }
    var sum = vec4f();
    for (var i = 0u; i < 8u; i++) { sum += exp(max(raw_logits(id.x * 8u + i) - largest(top), vec4f(-80.0))); }
    summaries[summary_at(TOP_LOGIT, id.x)] = largest(top);
    summaries[summary_at(EXP_SUM, id.x)] = dot(sum, vec4f(1.0));
}
