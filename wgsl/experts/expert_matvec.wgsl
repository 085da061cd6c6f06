// A projection of one token or a few through their experts. It reads the rows of those experts alone.
//
// LANES threads share four rows, and take their blocks in turn. For gate and up, a workgroup serves one slot.
// For down it serves a token, as if the rows of all its experts were one long row, so the sum is the layer's result.
// If down has several shards, each adds its part to the `earlier` ones.
// A folded RMSNorm multiplies x by the gain on the way in, and the sums by 1/rms on the way out.

#include "common/bindings.wgsl"
#include "common/epilogue.wgsl"
#include "common/reduce.wgsl"
#include "experts/routes.wgsl"
#include "experts/expert_rows.wgsl"

#set normed = eps is not none
const THREADS = max(LANES, 64u);
const CHOICES = {{ 1 if paired else top_k }}u;  // in one output

var<private> squares: vec4f;  // of the x that this thread has read

// The products of a block of x with that of four rows. A group's scale and offset come in once, through the sum of its x.
fn block_products(rows: vec4u, x_row: u32, block: u32) -> vec4f {
    var sums = vec4f();
#for r in range(4)
    var words{{ r }}: vec4u;
#endfor
#for vec4s in range(8) | batch([format.group // 4 or 8, 8] | min)
    {
        var dots = vec4f();
        var x_sum = vec4f();
    #for col4 in vec4s
        {
        #for r in range(4) if col4 % format.vec4s_per_load == 0
            words{{ r }} = load_words(rows[{{ r }}], block, {{ col4 }}u);
        #endfor
            let w = transpose(mat4x4f(
            #for r in range(4)
                decode(words{{ r }}, {{ col4 }}u),
            #endfor
            ));
            var x = x_vec4(x_row, 0u, block * 8u + {{ col4 }}u);
        #if normed
            squares += x * x;
            x *= gain_vec4(0u, 0u, block * 8u + {{ col4 }}u);
        #endif
            dots = multiply_add(w, x, dots);
            x_sum += x;
        }
    #endfor
    #if format.group
        let affines = transpose(mat4x2f(
        #for r in range(4)
            load_dequant(rows[{{ r }}], block, {{ vec4s[0] }}u),
        #endfor
        ));
        sums += dots * affines[0] + dot(x_sum, vec4f(1.0)) * affines[1];
    #else
        sums += dots;
    #endif
    }
#endfor
    return sums;
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    if group.x * CHOICES / TOP_K >= live_tokens(group.z) { return; }
    let first_slot = group.z * TOKENS * TOP_K + group.x * CHOICES;
    let at = first_slot / TOP_K;
    let row = (group.y * (THREADS / LANES) + thread / LANES) * 4u;

    var sums = vec4f();
    for (var task = thread % LANES; task < CHOICES * BLOCKS; task += LANES) {
        let slot = first_slot + task / BLOCKS;
        let rows = shard_rows(expert_of(slot), row);
        let held = rows < vec4u(ROWS);
        if !any(held) { continue; }
        let products = block_products(min(rows, vec4u(ROWS - 1u)), {{ "at" if paired else "slot" }}, task % BLOCKS);
        sums += select(vec4f(), products, held){{ "" if paired else " * routing_weight(slot)" }};
    }
    sums = reduce_sum(sums, thread);
#if normed
    sums *= inverseSqrt(dot(reduce_sum(squares, thread), vec4f(1.0)) / {{ width }}.0 + {{ eps }}f);
#endif

    if thread % LANES > 0u || row >= EXPERT_ROWS { return; }
#if paired
    store(first_slot, expert_of(first_slot), row, sums);
#else
    set_out_vec4(at, 0u, row / 4u, epilogue_vec4(at, row, sums{{ " + earlier_vec4(at, 0u, row / 4u)" if continued }}));
#endif
}
