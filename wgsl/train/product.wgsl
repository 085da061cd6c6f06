// out = a · b, or aᵀ · b if it is `turned`: the gradient of a projection's input, or of its weights.
// b is an activation, or a shard of packed weights, which is read along its rows as it lies.
//
// A thread keeps some rows by some quads of sums in registers. A workgroup walks the depth in stages, which
// it puts in workgroup memory, and fetches the next while it multiplies. The grid's third axis splits the depth.
// A software adapter has no stages: each thread loads what it needs.

#include "parts/bindings.wgsl"
#include "parts/tail.wgsl"
#if "weights" in bind
#include "parts/weights.wgsl"
#endif

#set m, n, k = sizes
#set depth = tile.depth or 4
#set threads = tile.down * tile.across
#set tall, wide = tile.rows * tile.down, tile.quads * tile.across
#set reach = -(-k // (splits * depth)) * depth
const DEPTH = {{ depth }}u;

// Loads are clamped to what exists. Past the end of the depth b is zero, so what a gives there has no effect.
fn load_a(row: u32, quad: u32) -> vec4f {
    #set stored_rows, stored_width = (k, m) if turned else (m, k)
    return a_quad(min(row, {{ stored_rows - 1 }}u), 0u, min(quad, {{ (stored_width - 1) // 4 }}u));
}

fn load_b(row: u32, quad: u32) -> vec4f {
    let i = min(vec2u(row, quad), vec2u({{ k - 1 }}u, {{ (n - 1) // 4 }}u));
    let values = {{ "weights_of(fetch(i.x, i.y / 8u, i.y % 8u), i.y % 8u)" if "weights" in bind else "b_quad(i.x, 0u, i.y)" }};
    return {{ "values" if reach * splits == k else "select(vec4f(), values, row < %du)" % k }};
}

#if tile.depth
// [depth][quads of rows] if a is turned, else [quads of depth][rows], padded to spread the writes over the banks.
#set pitch = tall // 4 if turned else tall + 32 // depth
#set a_line = tall // 4 if turned else depth // 4
var<workgroup> a_tile: array<vec4f, {{ pitch * (depth if turned else depth // 4) }}>;
var<workgroup> b_tile: array<vec4f, {{ wide * depth }}>;

#macro fetch_stage(declare, start)
    #for i in range(0, tall * depth // 4, threads)
    {{ declare }}next_a{{ i }} = load_a(
        {{ start if turned else "top" }} + thread / {{ a_line }}u + {{ i // a_line }}u,
        {{ "top" if turned else start }} / 4u + thread % {{ a_line }}u,
    );
    #endfor
    #for i in range(0, wide * depth, threads)
    {{ declare }}next_b{{ i }} = load_b({{ start }} + thread / {{ wide }}u + {{ i // wide }}u, left + thread % {{ wide }}u);
    #endfor
#endmacro
#endif

@compute @workgroup_size({{ threads }})
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let top = group.y * {{ tall }}u;
    let left = group.x * {{ wide }}u;
    let begin = group.z * {{ reach }}u;
#if tile.depth
    // Four neighbours form a square, as in matmul.wgsl. The mins spare the compiler's own checks of bounds.
    let across = min(thread / 4u % {{ tile.across // 2 }}u * 2u + thread % 2u, {{ tile.across - 1 }}u);
    let down = min(thread / {{ 2 * tile.across }}u * 2u + thread / 2u % 2u, {{ tile.down - 1 }}u);
{{ fetch_stage("var ", "begin") }}
#else
    let across = thread;
    let down = 0u;
#endif
#for r in range(tile.rows)
    #for q in range(tile.quads)
    var sums{{ r }}_{{ q }} = vec4f();
    #endfor
#endfor

    for (var start = begin; start < begin + {{ reach }}u; start += DEPTH) {
    #if tile.depth
        #for i in range(0, tall * depth // 4, threads)
        a_tile[{{ "thread + %du" % i if turned else "thread %% %du * %du + thread / %du + %du" % (a_line, pitch, a_line, i // a_line) }}] = next_a{{ i }};
        #endfor
        #for i in range(0, wide * depth, threads)
        b_tile[thread + {{ i }}u] = next_b{{ i }};
        #endfor
        workgroupBarrier();
        let next = min(start + DEPTH, begin + {{ reach }}u - DEPTH);
{{ fetch_stage("    ", "next") }}
    #endif
    #for d in range(depth)
        #if turned
            #for h in range(tile.rows // 4)
        let a{{ d }}_{{ h }} = {{ "a_tile[down + %du]" % (d * pitch + h * tile.down) if tile.depth else "load_a(start + %du, top / 4u + %du)" % (d, h) }};
            #endfor
        #elif d % 4 == 0
            #for r in range(tile.rows)
        let a{{ d }}_{{ r }} = {{ "a_tile[down + %du]" % (d // 4 * pitch + r * tile.down) if tile.depth else "load_a(top + %du, start / 4u)" % r }};
            #endfor
        #endif
        #for q in range(tile.quads)
        let b{{ d }}_{{ q }} = {{ "b_tile[across + %du]" % (d * wide + q * tile.across) if tile.depth else "load_b(start + %du, left + across)" % d }};
            #for r in range(tile.rows)
            #set a = "a%d_%d[%d]" % ((d, r // 4, r % 4) if turned else (d // 4 * 4, r, d % 4))
        sums{{ r }}_{{ q }} = fma(b{{ d }}_{{ q }}, vec4f({{ a }}), sums{{ r }}_{{ q }});
            #endfor
        #endfor
    #endfor
        {{ "workgroupBarrier();" if tile.depth }}
    }

#for r in range(tile.rows)
    #for q in range(tile.quads)
    finish(
        top + {{ "(down + %du) * 4u + %du" % (r // 4 * tile.down, r % 4) if turned else "down + %du" % (r * tile.down) }},
        left + across + {{ q * tile.across }}u, group.z, sums{{ r }}_{{ q }},
    );
    #endfor
#endfor
}

fn finish(row: u32, quad: u32, split: u32, sums: vec4f) {
    let at = ({{ first_split }}u + split) * {{ m }}u + row;
    if row < {{ m }}u && quad * 4u < {{ n }}u { set_out_quad(at, 0u, quad, tail_quad(at, quad * 4u, sums)); }
}
