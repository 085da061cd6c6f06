// out = a · b, or aᵀ · b if it is `transposed`: the gradient of a projection's input, or of its weights.
// b is an activation, or a shard of packed weights, which is read along its rows as it lies.
//
// A thread keeps eight rows of one vec4 in registers. A workgroup takes 64 rows by 16 vec4s, and walks the depth
// in stages of 16, which it puts in workgroup memory. It fetches the next while it multiplies. The grid's third
// axis splits the depth. Unless it is `staged`, a workgroup takes eight rows, and threads load what they need.

{{ "enable f16;" if half }}

#include "common/bindings.wgsl"
#include "common/epilogue.wgsl"
#include "linear/staged.wgsl"
#if "weights" in bind
#include "linear/weights.wgsl"
#endif

#set m, n, k = sizes
#set depth, thread_rows = (16, 8) if staged else (4, 1)
#set split_depth = -(-k // (splits * depth)) * depth
const DEPTH = {{ depth }}u;
const SPLIT_DEPTH = {{ split_depth }}u;  // the depth of a split

// Loads are clamped to what exists. Past the end of the depth b is zero, so what a gives there has no effect.
fn load_a(row: u32, col4: u32) -> vec4f {
    #set stored_rows, stored_width = (k, m) if transposed else (m, k)
    return a_vec4(min(row, {{ stored_rows - 1 }}u), 0u, min(col4, {{ (stored_width - 1) // 4 }}u));
}

fn load_b(row: u32, col4: u32) -> vec4f {
    let i = min(vec2u(row, col4), vec2u({{ k - 1 }}u, {{ (n - 1) // 4 }}u));
    let values = {{ "weights_of(fetch(i.x, i.y / 8u, i.y % 8u), i.y % 8u)" if "weights" in bind else "b_vec4(i.x, 0u, i.y)" }};
    return {{ "values" if split_depth * splits == k else "select(vec4f(), values, row < %du)" % k }};
}

#if staged
// a is [depth][vec4s of rows] if it is transposed, and else [vec4s of depth][rows], padded for the memory's banks.
var<workgroup> a_tile: array<Staged, 4 * 66>;
var<workgroup> b_tile: array<Staged, 256>;

#macro fetch_stage(declare, start)
    #for i in range(2)
        #if transposed
    {{ declare }}next_a{{ i }} = load_a({{ start }} + thread / 16u + {{ 8 * i }}u, top / 4u + thread % 16u);
        #else
    {{ declare }}next_a{{ i }} = load_a(top + thread / 4u + {{ 32 * i }}u, {{ start }} / 4u + thread % 4u);
        #endif
    {{ declare }}next_b{{ i }} = load_b({{ start }} + thread / 16u + {{ 8 * i }}u, group.x * 16u + thread % 16u);
    #endfor
#endmacro
#endif

@compute @workgroup_size({{ 16 * thread_rows }})
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let top = group.y * {{ 8 * thread_rows }}u;
    let begin = group.z * SPLIT_DEPTH;
#if staged
    // Four neighbours form a square, as in matmul.wgsl. The mins spare the compiler's own checks of bounds.
    let across = min(thread / 4u % 8u * 2u + thread % 2u, 15u);
    let down = min(thread / 32u * 2u + thread / 2u % 2u, 7u);
#else
    let across = thread;
    let down = 0u;
#endif
    let col4 = group.x * 16u + across;
#for r in range(8)
    let row{{ r }} = top + {{ "down * 4u + %du" % (r // 4 * 4 * thread_rows + r % 4) if transposed else "down + %du" % (r * thread_rows) }};
    var sums{{ r }} = vec4f();
#endfor

    loop {
{{ fetch_stage("    var ", "begin") if staged }}
        for (var start = begin; start < begin + SPLIT_DEPTH; start += DEPTH) {
        #if staged
            #for i in range(2)
            a_tile[{{ "thread + %du" % (128 * i) if transposed else "thread %% 4u * 66u + thread / 4u + %du" % (32 * i) }}] = stage_scaled(next_a{{ i }});
            b_tile[thread + {{ 128 * i }}u] = Staged(next_b{{ i }});
            #endfor
            workgroupBarrier();
            let next = min(start + DEPTH, begin + SPLIT_DEPTH - DEPTH);
{{ fetch_stage("        ", "next") }}
        #endif
        #for d in range(depth)
            #if transposed
                #for h in range(2)
            let a{{ d }}_{{ h }} = {{ "vec4f(a_tile[down + %du])" % (16 * d + 8 * h) if staged else "load_a(start + %du, top / 4u + %du)" % (d, h) }};
                #endfor
            #elif d % 4 == 0
                #for r in range(8)
            let a{{ d }}_{{ r }} = {{ "vec4f(a_tile[down + %du])" % (d // 4 * 66 + 8 * r) if staged else "load_a(row%d, start / 4u)" % r }};
                #endfor
            #endif
            let b{{ d }} = {{ "vec4f(b_tile[across + %du])" % (16 * d) if staged else "load_b(start + %du, col4)" % d }};
            #for r in range(8)
            #set a = "a%d_%d[%d]" % ((d, r // 4, r % 4) if transposed else (d // 4 * 4, r, d % 4))
            sums{{ r }} = fma(b{{ d }}, vec4f({{ a }}), sums{{ r }});
            #endfor
        #endfor
            {{ "workgroupBarrier();" if staged }}
        }
        if !rescale(thread) { break; }
    #for r in range(8)
        sums{{ r }} = vec4f();
    #endfor
    }

    if col4 * 4u >= {{ n }}u { return; }
    // The whole epilogue comes before the first store. Otherwise each of its loads waits for the store before it.
    let base = ({{ first_split }}u + group.z) * {{ m }}u;
#for r in range(8)
    sums{{ r }} = epilogue_vec4(base + row{{ r }}, col4 * 4u, sums{{ r }} / scale);
#endfor
#for r in range(8)
    if row{{ r }} < {{ m }}u { set_out_vec4(base + row{{ r }}, 0u, col4, sums{{ r }}); }
#endfor
}
