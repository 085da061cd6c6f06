// What matmul_gradient.wgsl computes, where the GPU has subgroup matrices.

#set unit = tile.unit
#include "linear/subgroup_features.wgsl"
#include "common/bindings.wgsl"
#include "common/epilogue.wgsl"

#set m, n, k = sizes
#set stages = -(-k // (splits * tile.depth))
#set packed = "weights" in bind
#set a_by_depth, b_by_depth, b_run = not transposed, false, format.vec4s_per_load if packed else 1
#include "linear/subgroup_product.wgsl"

// Loads are clamped to what exists. Past the end of the depth a is zero, so what b gives there has no effect.
fn load_a(row: u32, col4: u32) -> vec4f {
    #set stored_rows, stored_width = (k, m) if transposed else (m, k)
    #set within = "row < %du" % k if transposed else "col4 * 4u < %du" % k
    let values = a_vec4(min(row, {{ stored_rows - 1 }}u), 0u, min(col4, {{ (stored_width - 1) // 4 }}u));
    return {{ "values" if stages * splits * tile.depth == k else "select(vec4f(), values, %s)" % within }};
}

#if packed
#include "linear/weights.wgsl"

fn fetch_b(row: u32, block: u32, col4: u32) -> Fetched {
    return fetch(min(row, ROWS - 1u), min(block + col4 / 8u, BLOCKS - 1u), col4 % 8u);
}

fn b_of(fetched: Fetched, col4: u32) -> vec4f { return weights_of(fetched, col4 % 8u); }
#else
fn fetch_b(row: u32, block: u32, col4: u32) -> vec4f {
    return b_vec4(min(row, {{ k - 1 }}u), 0u, min(block * 8u + col4, {{ (n - 1) // 4 }}u));
}

fn b_of(fetched: vec4f, col4: u32) -> vec4f { return fetched; }
#endif

var<private> base: u32;  // the first row of this split's results

fn finish(row: u32, column: u32, sums: vec4f) -> vec4f { return epilogue_vec4(base + row, column, sums); }

fn put(row: u32, column: u32, values: vec4f) {
    if row < {{ m }}u && column < {{ n }}u { set_out_vec4(base + row, 0u, column / 4u, values); }
}

@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) group: vec3u,
    @builtin(local_invocation_index) thread: u32,
    @builtin(subgroup_id) subgroup: u32,
) {
    base = ({{ first_split }}u + group.z) * {{ m }}u;
    let begin = group.z * {{ stages }}u * DEPTH;
    multiply_tile(group.y * {{ tile.height }}u, group.x * {{ tile.width }}u, begin, {{ stages }}u, thread, subgroup);
}
