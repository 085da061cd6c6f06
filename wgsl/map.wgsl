// An elementwise formula that found no producer to join. A thread takes a quad.

#include "parts/bindings.wgsl"
#include "parts/elementwise.wgsl"

fn formula(at: u32, column: u32) -> f32 {
    return {{ formula }};
}

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let column = id.x * 4u;
    if column >= {{ width }}u || id.y >= live_tokens(id.z) { return; }
    let at = id.z * TOKENS + id.y;
    let values = vec4f(formula(at, column), formula(at, column + 1u), formula(at, column + 2u), formula(at, column + 3u));
    set_out_quad(at, 0u, id.x, values);
}
