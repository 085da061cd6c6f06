// A projection of many tokens, where the GPU has subgroup matrices. a is the tokens, and b the weights.

#set unit = tile.unit
#include "linear/subgroup_features.wgsl"
#include "common/bindings.wgsl"
#include "linear/weights.wgsl"
#include "linear/output.wgsl"

#set a_by_depth, b_by_depth, b_run = true, true, format.vec4s_per_load
#include "linear/subgroup_product.wgsl"

var<private> last_token: u32;

fn load_a(at: u32, col4: u32) -> vec4f { return x_vec4(min(at, last_token), 0u, col4); }

fn fetch_b(row: u32, block: u32, col4: u32) -> Fetched {
    return fetch(min(row, ROWS - 1u), block + col4 / 8u, col4 % 8u);
}

fn b_of(fetched: Fetched, col4: u32) -> vec4f { return weights_of(fetched, col4 % 8u); }

fn finish(at: u32, row: u32, sums: vec4f) -> vec4f { return apply_epilogue(at, row, sums); }

fn put(at: u32, row: u32, values: vec4f) {
    if at <= last_token { store(at, row, values); }
}

@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) group: vec3u,
    @builtin(local_invocation_index) thread: u32,
    @builtin(subgroup_id) subgroup: u32,
) {
    let live = live_tokens(group.z);
    let token = group.x * {{ tile.height }}u;
    if token >= live { return; }
    last_token = group.z * TOKENS + live - 1u;
    multiply_tile(group.z * TOKENS + token, group.y * {{ tile.width }}u, 0u, BLOCKS * 32u / DEPTH, thread, subgroup);
}
