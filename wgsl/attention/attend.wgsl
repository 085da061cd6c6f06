// Attention for one new token, from the raw projections on. If the context is split, merge_splits.wgsl follows.
//
// A workgroup takes one split and up to four query heads that share a key head, so the cache is read once
// for all four. Scores and their sums are vec4f, with a component for each of those heads.
// Unless they are there already, the last split prepares the new key and value and writes them to the cache.

#include "common/bindings.wgsl"
#include "attention/softmax.wgsl"
#include "attention/splits.wgsl"
#include "attention/new_token.wgsl"

#set vec4s = (size + 3) // 4
#set key_lanes = [256 // vec4s, tile_keys] | min
#set keys_per_lane = (tile_keys + key_lanes - 1) // key_lanes
#set dot_lanes = 256 // tile_keys
#set head_count = [group, 4] | min
const THREADS = 256u;
const GROUP = {{ group }}u;
const PER_KV_HEAD = (GROUP + 3u) / 4u;  // the workgroups that serve one key head
const KEY_LANES = {{ key_lanes }}u;  // the threads that share a vec4 of the output
const DOT_LANES = {{ dot_lanes }}u;  // the threads that share the dot products of a key

var<workgroup> queries: array<vec4f, VEC4S * {{ head_count }}u>;  // [head][vec4]
var<workgroup> dots: array<vec4f, THREADS>;
var<workgroup> scores: array<vec4f, TILE>;

// Dropping the components that no head uses lets the compiler drop all the work on them.
fn in_use(by_head: vec4f) -> vec4f {
    return vec4f(by_head.{{ "xyzw"[:head_count] }}{{ ", 0.0" * (4 - head_count) }});
}

fn dot_queries(key: vec4f, col4: u32) -> vec4f {
    return vec4f(
    #for h in range(4)
        {{ "dot(key, queries[%du * VEC4S + col4])" % h if h < head_count else "0.0" }},
    #endfor
    );
}

// Waiting for loads is most of what a tile costs, so they all start together, a tile ahead.
// Their rows are looked up in the page table a tile before that.
#macro look_up(declare, tile)
    {{ declare }}key_at = key_row(batch, min({{ tile }} + thread / DOT_LANES, last));
    #for j in range(keys_per_lane)
    {{ declare }}value_at{{ j }} = key_row(batch, min({{ tile }} + key_lane + {{ j }}u * KEY_LANES, last));
    #endfor
#endmacro
#macro fetch(declare, tile)
    #for i in range(0, vec4s, dot_lanes)
    {{ declare }}next_key{{ i }} = keys_vec4(key_at, kv_head, {{ i }}u + thread % DOT_LANES);
    #endfor
    #for j in range(keys_per_lane)
    {{ declare }}next_value{{ j }} = values_vec4(value_at{{ j }}, kv_head, col4);
    #endfor
{{ look_up("", tile ~ " + TILE") }}
#endmacro

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let batch = group.z;
    let position = cursor_of(batch).position;
    let keys = cached_keys(batch);
    if group.y >= split_count(keys) || live_tokens(batch) == 0u { return; }
    let start = first_key(position) + split_start(keys, group.y);
    let end = first_key(position) + split_start(keys, group.y + 1u);
    let kv_head = group.x / PER_KV_HEAD;
    let first_head = kv_head * GROUP + group.x % PER_KV_HEAD * 4u;
    let heads = min((kv_head + 1u) * GROUP - first_head, 4u);
    let col4 = thread % VEC4S;
    let key_lane = thread / VEC4S;
    let last = max(end, 1u) - 1u;
{{ look_up("var ", "start") }}
{{ fetch("var ", "start") }}

    for (var i = thread; i < VEC4S * heads; i += THREADS) {
        queries[i] = prepared_q(batch, first_head + i / VEC4S, i % VEC4S, position) * {{ scale }};
    }

    // Each key lane runs its own softmax, over every KEY_LANES-th key.
    var largest = vec4f(LOWEST);
    var total = vec4f();
    var weighted = mat4x4f();
#if steps[1:]
    // The last two key lanes are the likeliest to have had no query to prepare.
    let has_new = group.y + 1u == split_count(keys);
    var fresh = vec4f();
    if has_new && key_lane == KEY_LANES - 2u {
        fresh = cache_k(batch, kv_head, col4, position, inverse_rms_k(batch, kv_head), key_row(batch, position), group.x % PER_KV_HEAD == 0u);
    } else if has_new && key_lane == KEY_LANES - 1u {
        fresh = cache_v(batch, kv_head, col4, position, inverse_rms_v(batch, kv_head), key_row(batch, position), group.x % PER_KV_HEAD == 0u);
    }
    workgroupBarrier();
    if key_lane == KEY_LANES - 2u { dots[col4] = dot_queries(fresh, col4); }
    workgroupBarrier();
    if has_new && key_lane == KEY_LANES - 1u {
        largest = vec4f();
        for (var i = 0u; i < VEC4S; i++) { largest += dots[i]; }
        total = vec4f(1.0);
        weighted = mat4x4f(fresh, fresh, fresh, fresh);
    }
#endif
    workgroupBarrier();

    for (var tile = start; tile < end; tile += TILE) {
        var part = vec4f();
    #for i in range(0, vec4s, dot_lanes)
        if {{ i }}u + thread % DOT_LANES < VEC4S { part += dot_queries(next_key{{ i }}, {{ i }}u + thread % DOT_LANES); }
    #endfor
    #for j in range(keys_per_lane)
        let key{{ j }} = key_lane + {{ j }}u * KEY_LANES;
        let value{{ j }} = next_value{{ j }};
    #endfor
        dots[thread] = part;
        workgroupBarrier();
        if thread < TILE {
            scores[thread] = {% for i in range(dot_lanes) %}{{ " + " if i }}dots[thread * DOT_LANES + {{ i }}u]{% endfor %};
        }
        workgroupBarrier();
{{ fetch("    ", "tile + TILE") }}

        let before = largest;
    #for j in range(keys_per_lane)
        let seen{{ j }} = key_lane < KEY_LANES && key{{ j }} < min(TILE, end - tile);
        let score{{ j }} = select(vec4f(LOWEST), scores[key{{ j }} % TILE], seen{{ j }});
        largest = max(largest, score{{ j }});
    #endfor
        total *= shifted_exp(before, largest);
        weighted = rescaled(weighted, shifted_exp(before, largest));
    #for j in range(keys_per_lane)
        let prob{{ j }} = select(vec4f(), shifted_exp(score{{ j }}, largest), seen{{ j }});
        total += prob{{ j }};
        weighted = add_weighted(weighted, value{{ j }}, prob{{ j }});
    #endfor
    }

    // The key lanes agree on the largest score, and then add up.
    workgroupBarrier();
    if col4 == 0u && key_lane < KEY_LANES {
        scores[key_lane] = in_use(largest);
        dots[key_lane] = in_use(total);
    }
    workgroupBarrier();
    let mine = largest;
    total = vec4f();
    for (var i = 0u; i < KEY_LANES; i++) { largest = max(largest, scores[i]); }
    for (var i = 0u; i < KEY_LANES; i++) { total += dots[i] * shifted_exp(scores[i], largest); }
    weighted = rescaled(weighted, shifted_exp(mine, largest));
#for h in range(head_count)
    workgroupBarrier();
    dots[thread] = weighted[{{ h }}];
    workgroupBarrier();
    if key_lane == 0u && {{ h }}u < heads {
        var sum = vec4f();
        for (var i = 0u; i < KEY_LANES; i++) { sum += dots[i * VEC4S + col4]; }
    #if splits > 1
        let at = partial(batch, first_head + {{ h }}u, group.y);
        partials[at + col4] = sum;
        if col4 == 0u { partials[at + VEC4S] = vec4f(largest[{{ h }}], total[{{ h }}], 0.0, 0.0); }
    #else
        set_out_vec4(batch, first_head + {{ h }}u, col4, sum / total[{{ h }}]);
    #endif
    }
#endfor
}
