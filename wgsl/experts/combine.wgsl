// Adds up the results of each token's slots, by their routing weights. A thread takes a vec4.

#include "common/bindings.wgsl"
#include "common/epilogue.wgsl"
#include "experts/routes.wgsl"

const TOP_K = {{ top_k }}u;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x * 4u >= {{ width }}u || id.y >= live_tokens(id.z) { return; }
    let at = id.z * TOKENS + id.y;
    var sums = vec4f();
    for (var slot = at * TOP_K; slot < (at + 1u) * TOP_K; slot++) {
        sums += results_vec4(slot, 0u, id.x) * routing_weight(slot);
    }
    set_out_vec4(at, 0u, id.x, epilogue_vec4(at, id.x * 4u, sums));
}
