// The first half of the chunked delta rule: all that a chunk's tokens do to each other, whatever the state.
//
// Take unit keys k and queries q, and the state S before the chunk. Let d(i, j) be the decay after token j up to
// token i, and d(i) that from the chunk's start. Then token i adds k_i ⊗ u_i to the state, where
//
//   u_i = beta_i (e_i - Σ_{j<i} d(i, j) (k_i · k_j) u_j)    and    e_i = v_i - d(i) k_i S
//   out_i = d(i) q_i S + Σ_{j≤i} d(i, j) (q_i · k_j) u_j
//
// Both sums are linear in the errors e. A workgroup finds their coefficients for one chunk of one head, with a
// thread for each pair of tokens. delta_scan.wgsl applies them.

#include "common/bindings.wgsl"
#include "common/elementwise.wgsl"
#include "recurrence/head.wgsl"
#include "recurrence/chunk.wgsl"

{{ bind.chunks }} chunks: array<Chunk>;

alias Square = array<array<f32, CHUNK + 1u>, CHUNK>;
var<workgroup> key_key: Square;
var<workgroup> query_key: Square;
var<workgroup> updates: Square;  // u_i = Σ_j updates[i][j] e_j
var<workgroup> factors: array<vec4f, CHUNK>;  // of the query and of the key, then the log of the decay, and beta

@compute @workgroup_size(CHUNK * CHUNK)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let first = group.x * CHUNK;
    let live = live_tokens(group.z);
    if first >= live { return; }
    let head = group.y;
    let key_head = key_head_of(head);
    let i = thread / CHUNK;
    let j = thread % CHUNK;
    let at = group.z * TOKENS + min(first + vec2u(i, j), vec2u(live - 1u));

    var sums = mat3x4f();
    for (var col4 = 0u; col4 < VEC4S; col4++) {
        let query = q_vec4(at.x, key_head, col4);
        let key = k_vec4(at.y, key_head, col4);
        sums += mat3x4f(query * query, k_vec4(at.x, key_head, col4) * key, query * key);
    }
    let dots = vec4f(1.0) * sums;
    if i == j {
        // A token past the end neither decays the state nor adds to it.
        let rate = exp(log_rate_at(0u, head)) * softplus(a_at(at.x, head) + bias_at(0u, head));
        let gates = select(vec2f(), vec2f(-min(rate, 80.0), sigmoid(b_at(at.x, head))), first + i < live);
        factors[i] = vec4f(inverseSqrt(dots.xy + {{ eps }}) * vec2f({{ key_size ** -0.5 }}, 1.0), gates);
    }
    workgroupBarrier();

    // Each span is summed by itself, since a difference of running totals would lose the small ones.
    var logs = vec4f();
    for (var t = 0u; t < CHUNK; t++) {
        logs += select(vec4f(), factors[t].zzzz, vec4(j < t && t <= i, t <= i, t > i, true));
    }
    let decays = exp(max(logs, vec4f(-80.0)));  // d(i, j), d(i), d(end, i), d(end)
    key_key[i][j] = dots.y * factors[i].y * factors[j].y * decays.x;
    query_key[i][j] = select(0.0, dots.z * factors[i].x * factors[j].y * decays.x, j <= i);
    workgroupBarrier();

    if i == 0u {  // forward substitution, a column for each thread
    #for t in range(chunk)
        var u{{ t }} = f32(j == {{ t }}u);
        #for earlier in range(t)
        u{{ t }} -= key_key[{{ t }}][{{ earlier }}] * u{{ earlier }};
        #endfor
        u{{ t }} *= factors[{{ t }}].w;
        updates[{{ t }}][j] = u{{ t }};
    #endfor
    }
    workgroupBarrier();

    var read = 0.0;
    for (var t = 0u; t < CHUNK; t++) { read += query_key[i][t] * updates[t][j]; }
    let chunk = &chunks[chunk_index(group.z, head, first)];
    (*chunk).of_errors[j][i] = updates[i][j] * factors[i].y * decays.z;
    (*chunk).of_errors[j][CHUNK + i] = read;
    if j == 0u {
        (*chunk).of_state[i] = factors[i].y * decays.y;
        (*chunk).of_state[CHUNK + i] = factors[i].x * decays.y;
    }
    if thread == 0u { (*chunk).decay = decays.w; }
}
