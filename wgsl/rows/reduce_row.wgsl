// The sum of a token's row, or its `softmax`. A workgroup takes one token.

#include "common/bindings.wgsl"
#include "common/epilogue.wgsl"
#include "common/reduce.wgsl"

const WIDTH = {{ width }}u;
const VEC4S = (WIDTH + 3u) / 4u;

#if softmax
// Past the row's end, the last value is repeated.
fn scores(at: u32, col4: u32) -> vec4f {
    return select(vec4f(x_at(at, WIDTH - 1u)), x_vec4(at, 0u, col4), inside(col4));
}

fn inside(col4: u32) -> vec4<bool> { return col4 * 4u + vec4u(0u, 1u, 2u, 3u) < vec4u(WIDTH); }

fn powers(at: u32, col4: u32, largest: f32) -> vec4f {
    return select(vec4f(), exp(max(scores(at, col4) - largest, vec4f(-87.0))), inside(col4));
}
#endif

@compute @workgroup_size(LANES)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) lane: u32) {
    if group.y >= live_tokens(group.z) { return; }
    let at = group.z * TOKENS + group.y;
#if softmax
    var most = scores(at, 0u);
    for (var col4 = lane; col4 < VEC4S; col4 += LANES) { most = max(most, scores(at, col4)); }
    most = reduce_max(most, lane);
    let largest = max(max(most.x, most.y), max(most.z, most.w));
#endif
    var sums = vec4f();
    for (var col4 = lane; col4 < VEC4S; col4 += LANES) {
        sums += {{ "powers(at, col4, largest)" if softmax else "x_vec4(at, 0u, col4)" }};
    }
    let total = dot(reduce_sum(sums, lane), vec4f(1.0));
#if softmax
    for (var col4 = lane; col4 < VEC4S; col4 += LANES) {
        set_out_vec4(at, 0u, col4, epilogue_vec4(at, col4 * 4u, powers(at, col4, largest) / total));
    }
#else
    if lane == 0u { set_out(at, 0u, epilogue(at, 0u, total, 0.0)); }
#endif
}
