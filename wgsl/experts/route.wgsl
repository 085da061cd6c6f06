// Chooses each token's experts, and weighs them. A workgroup takes a token.
// A thread ranks an expert by counting those that beat it, so nothing is sorted and two barriers suffice.

#include "common/bindings.wgsl"
#include "common/elementwise.wgsl"

const THREADS = {{ [experts, 256] | min }}u;
const EXPERTS = {{ experts }}u;
const TOP_K = {{ top_k }}u;
const VEC4S = (EXPERTS + 3u) / 4u;

var<workgroup> keys: array<vec4f, VEC4S>;
var<workgroup> chosen: array<u32, TOP_K>;

// What the experts are ranked by.
fn key_vec4(at: u32, col4: u32) -> vec4f {
    let x = logits_vec4(at, 0u, col4);
#if biased
    return vec4f(sigmoid(x.x), sigmoid(x.y), sigmoid(x.z), sigmoid(x.w)) + bias_vec4(0u, 0u, col4);
#else
    return x;
#endif
}

// An expert's score, before it is normalised.
fn score(at: u32, expert: u32) -> f32 {
#if sigmoid
    return sigmoid(logits_at(at, expert));
#else
    return exp(max(keys[expert / 4u][expert % 4u] - keys[chosen[0] / 4u][chosen[0] % 4u], -80.0));
#endif
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    if group.x >= live_tokens(group.z) { return; }
    let at = group.z * TOKENS + group.x;
    if thread < VEC4S { keys[thread] = key_vec4(at, thread); }
    if thread < TOP_K { chosen[thread] = thread; }  // logits that are NaN leave some ranks out
    workgroupBarrier();

    for (var expert = thread; expert < EXPERTS; expert += THREADS) {
        let key = vec4f(keys[expert / 4u][expert % 4u]);
        var beaten = vec4u();
        for (var col4 = 0u; col4 < VEC4S; col4++) {
            let others = col4 * 4u + vec4u(0u, 1u, 2u, 3u);
            let wins = select(keys[col4] > key, keys[col4] >= key, others < vec4u(expert));
            beaten += select(vec4u(), vec4u(wins), others < vec4u(EXPERTS));
        }
        let rank = dot(beaten, vec4u(1u));
        if rank < TOP_K { chosen[rank] = expert; }
    }
    workgroupBarrier();

    if thread >= TOP_K { return; }
#if normalised or not sigmoid
    var total = {{ eps }}f;
    #if normalised
    for (var choice = 0u; choice < TOP_K; choice++) { total += score(at, chosen[choice]); }
    #else
    for (var expert = 0u; expert < EXPERTS; expert++) { total += score(at, expert); }
    #endif
#else
    let total = 1.0;
#endif
    set_out(at, thread, f32(chosen[thread]));
    set_out(at, TOP_K + thread, score(at, chosen[thread]) / total * {{ scale }}f);
}
