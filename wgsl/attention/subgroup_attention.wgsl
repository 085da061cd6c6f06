// Attention for a step of many tokens, where the GPU has subgroup matrices of f16. Sums and the softmax are f32.
//
// A workgroup takes some queries of one head, and walks the keys in tiles of 32. Each subgroup keeps a band of the
// queries and of their weighted values in subgroup matrices. Threads cannot look into those, so the scores pass
// through workgroup memory, where two threads take the softmax of each query.
//
// To rescale the weighted values takes the same detour. So the softmax is shifted by the largest score as it once was,
// and catches up only when a later one exceeds that by more than f16 has room for.

#include "linear/subgroup_features.wgsl"
#include "common/bindings.wgsl"
#include "attention/softmax.wgsl"
#include "attention/mask.wgsl"

alias Left = subgroup_matrix_left<f16, {{ unit.k }}, {{ unit.m }}>;
alias Right = subgroup_matrix_right<f16, {{ unit.n }}, {{ unit.k }}>;
alias Sums = subgroup_matrix_result<f32, {{ unit.n }}, {{ unit.m }}>;

#set fetched = 32 * size // 8 // (2 * queries)
const QUERIES = {{ queries }}u;
const KEYS = 32u;
const SLOTS = {{ size // 8 }}u;  // of a head. A slot is 16 bytes.
const HEADROOM = 8.0;

// Rows are a slot longer than they need be, which spreads them over the memory's banks.
const HEAD_PITCH = SLOTS + 1u;
const SCORE_PITCH = KEYS / 4u + 1u;
const PROB_PITCH = KEYS / 8u + 1u;
const VALUES = KEYS * HEAD_PITCH;
var<workgroup> heads: array<vec4u, max(QUERIES, 2u * KEYS) * HEAD_PITCH>;  // the queries, then each tile's keys and values
var<workgroup> scores: array<vec4u, QUERIES * SCORE_PITCH>;  // or 32 columns of the weighted values
var<workgroup> probs: array<vec4u, QUERIES * PROB_PITCH>;
var<workgroup> stale_until: atomic<u32>;  // the end of the last tile in which a shift has changed

fn slot_of(low: vec4f, high: vec4f) -> vec4u {
    return vec4u(bitcast<vec2u>(vec4h(low)), bitcast<vec2u>(vec4h(high)));
}

fn largest_of(values: vec4f) -> f32 { return max(max(values.x, values.y), max(values.z, values.w)); }

#macro fetch(declare, tile)
    #for i in range(fetched)
    let row{{ i }} = key_row(group.z, min({{ tile }} + ({{ i * 2 * queries }}u + thread) / SLOTS, end - 1u));
        #for name in ("keys", "values")
    {{ declare }}next_{{ name }}{{ i }} = slot_of(
        {{ name }}_vec4(row{{ i }}, kv_head, ({{ i * 2 * queries }}u + thread) % SLOTS * 2u),
        {{ name }}_vec4(row{{ i }}, kv_head, ({{ i * 2 * queries }}u + thread) % SLOTS * 2u + 1u));
        #endfor
    #endfor
#endmacro

// Moves 32 columns of the weighted values to `scores`, and from there.
#macro spill(first)
    #for n in range(0, 32, unit.n)
    subgroupMatrixStore<row_major>(&scores, band * SCORE_PITCH + {{ n // 4 }}u, weighted{{ first + n }}, SCORE_PITCH);
    #endfor
    workgroupBarrier();
#endmacro
#macro restore(first)
    workgroupBarrier();
    #for n in range(0, 32, unit.n)
    weighted{{ first + n }} = subgroupMatrixLoad<Sums, row_major>(&scores, band * SCORE_PITCH + {{ n // 4 }}u, SCORE_PITCH);
    #endfor
    workgroupBarrier();
#endmacro

@compute @workgroup_size(2u * QUERIES)
fn main(
    @builtin(workgroup_id) group: vec3u,
    @builtin(local_invocation_index) thread: u32,
    @builtin(subgroup_id) subgroup: u32,
) {
    let cursor = cursor_of(group.z);
    let first = ((TOKENS - 1u) / QUERIES - group.y) * QUERIES;  // the longest walks start first
    if first >= cursor.length { return; }
    let head = group.x;
    let kv_head = head / {{ group }}u;
    let start = first_key(cursor.position + first);
    let end = end_key(group.z, cursor.position + min(first + QUERIES, cursor.length) - 1u);
    let band = subgroup * {{ unit.m }}u % QUERIES;
{{ fetch("var ", "start") }}

    let query = thread / 2u;
    let side = thread % 2u;
    let token = min(first + query, cursor.length - 1u);
    let at = group.z * TOKENS + token;
    let seen_from = first_key(cursor.position + token);
    let seen_until = end_key(group.z, cursor.position + token);
    let mine = query * SCORE_PITCH + side * 4u;

    // Each query is scaled so that its largest value is near the top of f16's range.
    var peaks = vec4f(1e-20);
#for i in range(size // 8)
    let q{{ i }} = q_vec4(at, head, side * SLOTS + {{ i }}u);
    peaks = max(peaks, abs(q{{ i }}));
#endfor
    let divisor = largest_of(max(peaks, subgroupShuffleXor(peaks, 1u))) / 16384.0;
#for i in range(size // 16)
    heads[query * HEAD_PITCH + side * SLOTS / 2u + {{ i }}u] = slot_of(q{{ 2 * i }} / divisor, q{{ 2 * i + 1 }} / divisor);
#endfor
    workgroupBarrier();
#for k in range(0, size, unit.k)
    let queries{{ k }} = subgroupMatrixLoad<Left, row_major>(&heads, band * HEAD_PITCH + {{ k // 8 }}u, HEAD_PITCH);
#endfor

    var shift = LOWEST;
    var total = 0.0;
#for n in range(0, size, unit.n)
    var weighted{{ n }} = Sums();
#endfor

    for (var tile = start; tile < end; tile += KEYS) {
        workgroupBarrier();
    #for i in range(fetched)
        let place{{ i }} = ({{ i * 2 * queries }}u + thread) / SLOTS * HEAD_PITCH + ({{ i * 2 * queries }}u + thread) % SLOTS;
        heads[place{{ i }}] = next_keys{{ i }};
        heads[place{{ i }} + VALUES] = next_values{{ i }};
    #endfor
        workgroupBarrier();
{{ fetch("    ", "tile + KEYS") }}

    #for n in range(0, 32, unit.n)
        var dots{{ n }} = Sums();
        #for k in range(0, size, unit.k)
        dots{{ n }} = subgroupMatrixMultiplyAccumulate(
            queries{{ k }}, subgroupMatrixLoad<Right, col_major>(&heads, {{ n }}u * HEAD_PITCH + {{ k // 8 }}u, HEAD_PITCH), dots{{ n }});
        #endfor
    #endfor
    #for n in range(0, 32, unit.n)
        subgroupMatrixStore<row_major>(&scores, band * SCORE_PITCH + {{ n // 4 }}u, dots{{ n }}, SCORE_PITCH);
    #endfor
        workgroupBarrier();

    #for i in range(4)
        let key{{ i }} = tile + side * 16u + {{ 4 * i }}u + vec4u(0u, 1u, 2u, 3u);
        let seen{{ i }} = (key{{ i }} >= vec4u(seen_from)) & (key{{ i }} < vec4u(seen_until));
        let score{{ i }} = select(vec4f(LOWEST), bitcast<vec4f>(scores[mine + {{ i }}u]) * (divisor * {{ scale }}), seen{{ i }});
    #endfor
        var largest = largest_of(max(max(score0, score1), max(score2, score3)));
        largest = max(largest, subgroupShuffleXor(largest, 1u));
        var rescale = 1.0;
        if largest > shift + HEADROOM {
            rescale = shifted_exp(vec4f(shift), vec4f(largest)).x;
            if shift > LOWEST { atomicStore(&stale_until, tile + KEYS); }
            shift = largest;
        }
    #for i in range(4)
        let prob{{ i }} = select(vec4f(), shifted_exp(score{{ i }}, vec4f(shift)), seen{{ i }});
    #endfor
        total = total * rescale + dot(prob0 + prob1 + prob2 + prob3, vec4f(1.0));
        probs[query * PROB_PITCH + side * 2u] = slot_of(prob0, prob1);
        probs[query * PROB_PITCH + side * 2u + 1u] = slot_of(prob2, prob3);

        if workgroupUniformLoad(&stale_until) > tile {
        #for first in range(0, size, 32)
{{ spill(first) | indent(8, true) }}
            for (var i = mine; i < mine + 4u; i++) { scores[i] = bitcast<vec4u>(bitcast<vec4f>(scores[i]) * rescale); }
{{ restore(first) | indent(8, true) }}
        #endfor
        }

    #for k in range(0, 32, unit.k)
        let probs{{ k }} = subgroupMatrixLoad<Left, row_major>(&probs, band * PROB_PITCH + {{ k // 8 }}u, PROB_PITCH);
        #for n in range(0, size, unit.n)
        weighted{{ n }} = subgroupMatrixMultiplyAccumulate(
            probs{{ k }}, subgroupMatrixLoad<Right, row_major>(&heads, VALUES + {{ k }}u * HEAD_PITCH + {{ n // 8 }}u, HEAD_PITCH), weighted{{ n }});
        #endfor
    #endfor
    }

    total += subgroupShuffleXor(total, 1u);
#for first in range(0, size, 32)
{{ spill(first) }}
    for (var i = 0u; i < 4u && first + query < cursor.length; i++) {
        set_out_vec4(at, head, {{ first // 4 }}u + side * 4u + i, bitcast<vec4f>(scores[mine + i]) / total);
    }
    workgroupBarrier();
#endfor
}
