// Attention for software adapters, on which barriers are dear and large kernels take minutes to compile.
// A thread takes one head of one token. It can also prepare a new token, as attend.wgsl does.

#include "parts/bindings.wgsl"
#include "parts/softmax.wgsl"
#include "parts/reach.wgsl"
#include "parts/new_token.wgsl"

const QUADS = {{ (size + 3) // 4 }}u;
const GROUP = {{ group }}u;

@compute @workgroup_size(8)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let head = id.x;
    if head >= {{ heads }}u || id.y >= cursors[id.z].length { return; }
    let at = id.z * TOKENS + id.y;
    let position = cursors[id.z].position + id.y;
    let kv_head = head / GROUP;

    // The softmax starts from the last key and value.
    let last = end_key(id.z, position) - 1u;
    var query: array<vec4f, QUADS>;
    var mixed: array<vec4f, QUADS>;
    var largest = 0.0;
    var total = 1.0;
    for (var i = 0u; i < QUADS; i++) {
        query[i] = prepared_q(at, head, i, position) * {{ scale }};
    #if steps[1:]
        largest += dot(query[i], keep_k(at, kv_head, i, position, key_row(id.z, last), head % GROUP == 0u));
        mixed[i] = keep_v(at, kv_head, i, position, key_row(id.z, last), head % GROUP == 0u);
    #else
        largest += dot(query[i], keys_quad(key_row(id.z, last), kv_head, i));
        mixed[i] = values_quad(key_row(id.z, last), kv_head, i);
    #endif
    }

    for (var key = first_key(position); key < last; key++) {
        let row = key_row(id.z, key);
        var score = 0.0;
        for (var i = 0u; i < QUADS; i++) { score += dot(query[i], keys_quad(row, kv_head, i)); }
        let shares = relative(vec4f(largest, score, 0.0, 0.0), vec4f(max(largest, score))).xy;
        largest = max(largest, score);
        total = total * shares.x + shares.y;
        for (var i = 0u; i < QUADS; i++) { mixed[i] = mixed[i] * shares.x + values_quad(row, kv_head, i) * shares.y; }
    }
    for (var i = 0u; i < QUADS; i++) { set_out_quad(at, head, i, mixed[i] / total); }
}
