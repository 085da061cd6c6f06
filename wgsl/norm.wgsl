// An RMSNorm that was not folded into its reader. A workgroup takes one stretch of one token.

#include "parts/bindings.wgsl"

const TEAM = {{ team }}u;
const QUADS = {{ (size + 3) // 4 }}u;

#if team > 1
var<workgroup> shares: array<f32, TEAM>;
#endif

@compute @workgroup_size(TEAM)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) lane: u32) {
    if group.y >= live_tokens(group.z) { return; }
    let at = group.z * TOKENS + group.y;
    var squares = 0.0;
    for (var quad = lane; quad < QUADS; quad += TEAM) {
        let x = x_quad(at, group.x, quad);
        squares += dot(x, x);
    }
#if team > 1
    shares[lane] = squares;
    workgroupBarrier();
    squares = 0.0;
    for (var i = 0u; i < TEAM; i++) { squares += shares[i]; }
#endif
    let factor = inverseSqrt(squares / {{ size }}.0 + {{ eps }});
    for (var quad = lane; quad < QUADS; quad += TEAM) {
        set_out_quad(at, group.x, quad, x_quad(at, group.x, quad) * factor * gain_quad(0u, 0u, quad));
    }
}
