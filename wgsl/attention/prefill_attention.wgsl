// Attention for a step of many tokens. The scores never leave the workgroup.
//
// A workgroup takes 32 or 64 queries of one head, and walks the keys in tiles of 64. Its threads stand in 8 rows
// of 16. A row shares four of every 32 queries, and scores and their sums are vec4f with a component for each.
// A thread scores four keys of the tile, then mixes all of the tile's values into every 16th vec4.

#include "common/bindings.wgsl"
#include "attention/softmax.wgsl"
#include "attention/mask.wgsl"

#set vec4s = (size + 3) // 4
#set owned = (vec4s + 15) // 16
#set fours = range(queries // 32)
#set run = (64, 32, 16, 8, 4) | select("le", 512 // vec4s) | first
#set fetched = (run * vec4s + 127) // 128
const VEC4S = {{ vec4s }}u;
const QUERIES = {{ queries }}u;
const STAGES = (VEC4S + 7u) / 8u;
const RUN = {{ run }}u;  // the keys whose values are staged together

var<workgroup> by_key: array<vec4f, 16u * QUERIES>;  // eight vec4s of each key, and later the probabilities
var<workgroup> by_query: array<vec4f, 512>;  // eight vec4s of each query, then the largest scores, then a run of values

// A thread fetches a stage ahead: one vec4 of four keys and of a few queries, or its part of a run of values.
#macro fetch(declare, tile, stage)
    #for j in range(4)
    {{ declare }}next_key{{ j }} =
        keys_vec4(key_row(group.z, min({{ tile }} + {{ j * 16 }}u + line, end - 1u)), kv_head, {{ stage }} * 8u + staged);
    #endfor
    #for j in range(queries // 16)
    {{ declare }}next_query{{ j }} =
        q_vec4(group.z * TOKENS + min(first + {{ j * 16 }}u + line, cursor.length - 1u), head, {{ stage }} * 8u + staged);
    #endfor
#endmacro
#macro fetch_values(declare, key)
    #for i in range(0, fetched * 128, 128)
    {{ declare }}next_value{{ i }} =
        values_vec4(key_row(group.z, min({{ key }} + ({{ i }}u + thread) / VEC4S, end - 1u)), kv_head, ({{ i }}u + thread) % VEC4S);
    #endfor
#endmacro

@compute @workgroup_size(128)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let cursor = cursor_of(group.z);
    let first = ((TOKENS - 1u) / QUERIES - group.y) * QUERIES;  // the longest walks start first
    if first >= cursor.length { return; }
    let head = group.x;
    let kv_head = head / {{ group }}u;
    let across = thread % 32u / 4u * 2u + thread % 2u;
    let down = thread / 32u * 2u + thread / 2u % 2u;
    let start = first_key(cursor.position + first);
    let end = end_key(group.z, cursor.position + min(first + QUERIES, cursor.length) - 1u);
#for f in fours
    let tokens{{ f }} = first + {{ f * 32 }}u + down * 4u + vec4u(0u, 1u, 2u, 3u);
    var largest{{ f }} = vec4f(LOWEST);
    var total{{ f }} = vec4f();
    #for i in range(owned)
    var weighted{{ f }}_{{ i }} = mat4x4f();  // a column for each query
    #endfor
#endfor

    let staged = thread % 8u;
    let line = thread / 8u;
{{ fetch("var ", "start", "0u") }}

    for (var tile = start; tile < end; tile += 64u) {
    #for f in fours
        #for j in range(4)
        var score{{ f }}_{{ j }} = vec4f();
        #endfor
    #endfor
        for (var stage = 1u; stage <= STAGES; stage++) {
        #for j in range(4)
            by_key[staged * 64u + {{ j * 16 }}u + (line ^ staged)] = next_key{{ j }};
        #endfor
        #for j in range(queries // 16)
            by_query[staged * QUERIES + {{ j * 16 }}u + (line ^ staged)] = next_query{{ j }};
        #endfor
            workgroupBarrier();
{{ fetch("        ", "tile + stage / STAGES * 64u", "stage % STAGES") }}
        #for col4 in range([vec4s, 8] | min)
            {
            #for j in range(4)
                let key{{ j }} = by_key[{{ col4 * 64 + j * 16 }}u + (across ^ {{ col4 }}u)];
            #endfor
            #for f in fours
                let q{{ f }} = transpose(mat4x4f(
                #for t in range(4)
                    by_query[{{ col4 * queries + f * 32 }}u + ((down * 4u + {{ t }}u) ^ {{ col4 }}u)],
                #endfor
                ));
                #for j in range(4)
                score{{ f }}_{{ j }} = multiply_add(q{{ f }}, key{{ j }}, score{{ f }}_{{ j }});
                #endfor
            #endfor
            }
        #endfor
            workgroupBarrier();
        }
{{ fetch_values("    var ", "tile") }}
    #for f in fours
        let positions{{ f }} = cursor.position + min(tokens{{ f }}, vec4u(cursor.length - 1u));
        let starts{{ f }} = vec4u({% for t in range(4) %}first_key(positions{{ f }}[{{ t }}]), {% endfor %});
        let ends{{ f }} = vec4u({% for t in range(4) %}end_key(group.z, positions{{ f }}[{{ t }}]), {% endfor %});
        #for j in range(4)
        #set key, score = "tile + %du + across" % (j * 16), "score%d_%d" % (f, j)
        let seen{{ f }}_{{ j }} = (vec4u({{ key }}) >= starts{{ f }}) & (vec4u({{ key }}) < ends{{ f }});
        {{ score }} = select(vec4f(LOWEST), {{ score }} * {{ scale }}, seen{{ f }}_{{ j }});
            #if "bias" in bind
        for (var t = 0u; t < 4u; t++) { {{ score }}[t] += score_bias(head, positions{{ f }}[t], {{ key }}); }
            #endif
        #endfor
        by_query[{{ f * 128 }}u + across * 8u + down] = max(max(score{{ f }}_0, score{{ f }}_1), max(score{{ f }}_2, score{{ f }}_3));
    #endfor
        workgroupBarrier();

    #for f in fours
        let before{{ f }} = largest{{ f }};
        for (var i = 0u; i < 16u; i++) { largest{{ f }} = max(largest{{ f }}, by_query[{{ f * 128 }}u + i * 8u + down]); }
        let rescale{{ f }} = shifted_exp(before{{ f }}, largest{{ f }});
        total{{ f }} *= rescale{{ f }};
        #for i in range(owned)
        weighted{{ f }}_{{ i }} = rescaled(weighted{{ f }}_{{ i }}, rescale{{ f }});
        #endfor
        #for j in range(4)
        let prob{{ f }}_{{ j }} = select(vec4f(), shifted_exp(score{{ f }}_{{ j }}, largest{{ f }}), seen{{ f }}_{{ j }});
        by_key[{{ f * 512 + j * 128 }}u + across * 8u + down] = prob{{ f }}_{{ j }};
        total{{ f }} += prob{{ f }}_{{ j }};
        #endfor
    #endfor
        workgroupBarrier();

        for (var run = 0u; run < min(64u, end - tile); run += RUN) {
        #for i in range(0, fetched * 128, 128)
            by_query[{{ i }}u + thread] = next_value{{ i }};
        #endfor
            workgroupBarrier();
{{ fetch_values("        ", "tile + run + RUN") }}
            let probs = min(run, 64u - RUN) * 8u + down;  // none past the end
            for (var key = 0u; key < RUN; key += {{ [run, 8] | min }}u) {
            #for j in range([run, 8] | min)
                {
                #for i in range(owned)
                    let value{{ i }} = by_query[(key + {{ j }}u) * VEC4S + min({{ i * 16 }}u + across, VEC4S - 1u)];
                #endfor
                #for f in fours
                    let prob{{ f }} = by_key[probs + key * 8u + {{ f * 512 + j * 8 }}u];
                    #for i in range(owned)
                    weighted{{ f }}_{{ i }} = add_weighted(weighted{{ f }}_{{ i }}, value{{ i }}, prob{{ f }});
                    #endfor
                #endfor
                }
            #endfor
            }
            workgroupBarrier();
        }
    }

    // Each thread has summed the probabilities of its own keys.
#for f in fours
    by_query[{{ f * 128 }}u + across * 8u + down] = total{{ f }};
#endfor
    workgroupBarrier();
#for f in fours
    total{{ f }} = vec4f();
    for (var i = 0u; i < 16u; i++) { total{{ f }} += by_query[{{ f * 128 }}u + i * 8u + down]; }
    #for i in range(owned)
        #for t in range(4)
    if tokens{{ f }}[{{ t }}] < cursor.length && {{ i * 16 }}u + across < VEC4S {
        set_out_vec4(group.z * TOKENS + tokens{{ f }}[{{ t }}], head, {{ i * 16 }}u + across, weighted{{ f }}_{{ i }}[{{ t }}] / total{{ f }}[{{ t }}]);
    }
        #endfor
    #endfor
#endfor
}
