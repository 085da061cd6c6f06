// Attention for one new token, from the raw projections to partial softmaxes. merge.wgsl finishes it.
//
// A workgroup takes one split of the context and up to four query heads that share a key head, so the cache
// is read once for all four. Those heads are the lanes of every vec4f below that is not a quad.
// The workgroups of partial 0 see only the new token and write it to the cache, where no other looks for it.

#include "parts/bindings.wgsl"
#include "parts/softmax.wgsl"
#include "parts/partials.wgsl"
#from "parts/prepare.wgsl" import keep, prepare
#for name in "qkv"
{{ prepare(name, size, *steps[loop.index0]) }}
#endfor
{{ keep("k", "keys", bindings[0].encoding) }}
{{ keep("v", "values", bindings[1].encoding) }}

const THREADS = 128u;
const GROUP = {{ group }}u;
const CREWS = (GROUP + 3u) / 4u;  // the workgroups that serve one key head
const STRANDS = min(THREADS / QUADS, TILE);  // the threads that share a quad of the output

var<workgroup> queries: array<vec4f, QUADS * 4u>;  // [quad][head]
var<workgroup> dots: array<vec4f, THREADS>;
var<workgroup> mixes: array<mat4x4f, THREADS / 2u>;

fn query_quads(quad: u32) -> mat4x4f {
    return mat4x4f(queries[quad * 4u], queries[quad * 4u + 1u], queries[quad * 4u + 2u], queries[quad * 4u + 3u]);
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let batch = group.z;
    let position = cursors[batch].position;
    let start = (max(group.y, 1u) - 1u) * split_size(position);
    let end = min(start + split_size(position), position);
    if group.y > 0u && start >= end { return; }
    let kv_head = group.x / CREWS;
    let first_head = kv_head * GROUP + group.x % CREWS * 4u;
    let heads = min((kv_head + 1u) * GROUP - first_head, 4u);
    let base = batch * {{ context }}u;

    for (var i = thread; i < QUADS * heads; i += THREADS) {
        queries[i % QUADS * 4u + i / QUADS] = prepared_q(batch, first_head + i / QUADS, i % QUADS, position) * {{ scale }};
    }
    workgroupBarrier();

    let quad = thread % QUADS;
    let strand = thread / QUADS;
    var largest = vec4f(LOWEST);
    var total = vec4f();
    var mixed = mat4x4f();  // a column for each head

    if group.y == 0u {
        if strand == 0u {
            let key = keep_k(batch, kv_head, quad, position, base + position, group.x % CREWS == 0u);
            let value = keep_v(batch, kv_head, quad, position, base + position, group.x % CREWS == 0u);
            dots[quad] = key * query_quads(quad);
            mixed = mat4x4f(value, value, value, value);
        }
        workgroupBarrier();
        largest = vec4f();
        for (var i = 0u; i < QUADS; i++) { largest += dots[i]; }
        total = vec4f(1.0);
    } else {
        for (var tile = start; tile < end; tile += TILE) {
            // Four threads share the dot products of a key.
            let key = base + min(tile + thread / 4u, end - 1u);
            var part = vec4f();
            for (var i = thread % 4u; i < QUADS; i += 4u) { part += keys_quad(key, kv_head, i) * query_quads(i); }
            dots[thread] = part;
            workgroupBarrier();

            // Each strand runs its own softmax over every STRANDS-th key.
            for (var j = select(TILE, strand, strand < STRANDS); j < min(TILE, end - tile); j += STRANDS) {
                let value = values_quad(base + tile + j, kv_head, quad);
                let score = dots[j * 4u] + dots[j * 4u + 1u] + dots[j * 4u + 2u] + dots[j * 4u + 3u];
                let peak = max(largest, score);
                let fade = relative(largest, peak);
                let share = relative(score, peak);
                largest = peak;
                total = total * fade + share;
            #for h in range(4)
                mixed[{{ h }}] = mixed[{{ h }}] * fade[{{ h }}] + value * share[{{ h }}];
            #endfor
            }
            workgroupBarrier();
        }

        // The strands fold in half until one is left.
        for (var left = STRANDS; left > 1u; left = (left + 1u) / 2u) {
            let kept = (left + 1u) / 2u;
            if strand >= kept && strand < left {
                mixes[(strand - kept) * QUADS + quad] = mixed;
                if quad == 0u {
                    dots[(strand - kept) * 2u] = largest;
                    dots[(strand - kept) * 2u + 1u] = total;
                }
            }
            workgroupBarrier();
            if strand + kept < left {
                let peak = max(largest, dots[strand * 2u]);
                let fade = relative(largest, peak);
                let share = relative(dots[strand * 2u], peak);
                largest = peak;
                total = total * fade + dots[strand * 2u + 1u] * share;
            #for h in range(4)
                mixed[{{ h }}] = mixed[{{ h }}] * fade[{{ h }}] + mixes[thread][{{ h }}] * share[{{ h }}];
            #endfor
            }
            workgroupBarrier();
        }
    }

#for h in range(4)
    if strand == 0u && {{ h }}u < heads {
        let at = partial(batch, first_head + {{ h }}u, group.y);
        partials[at + quad] = mixed[{{ h }}];
        if quad == 0u { partials[at + QUADS] = vec4f(largest[{{ h }}], total[{{ h }}], 0.0, 0.0); }
    }
#endfor
}
