// Prepares the heads of a step's tokens, and writes them to the cache if there is one. A thread takes a vec4.

#include "common/bindings.wgsl"
#from "attention/head_ops.wgsl" import cache_write, prepare
{{ prepare("x", size, *steps) }}
{{ cache_write("x", "out", bindings[0].encoding) }}
#if context
#set ring = true
#include "attention/key_row.wgsl"
#endif

const VEC4S = {{ (size + 3) // 4 }}u;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let head = id.x / VEC4S;
    let col4 = id.x % VEC4S;
    if head >= {{ heads }}u || id.y >= live_tokens(id.z) { return; }
    let at = id.z * TOKENS + id.y;
    let position = cursor_of(id.z).position + id.y;
    cache_x(at, head, col4, position, inverse_rms_x(at, head), {{ "key_row(id.z, position)" if context else "at" }}, true);
}
