// The gated delta rule, token after token. py/jird/graph/recurrence.py is its meaning.
//
// The columns of a head's matrix do not depend on each other. So a thread keeps one in its registers for the
// whole step, and the workgroup meets only to stage what its threads share for the next chunk of tokens.

#include "common/bindings.wgsl"
#include "common/elementwise.wgsl"
#include "recurrence/head.wgsl"

#set vec4s = (key_size + 3) // 4
const THREADS = 32u;
const CHUNK = {{ chunk }}u;

// Rows are a vec4 longer than they need be, which spreads them over the memory's banks.
var<workgroup> queries: array<array<vec4f, VEC4S + 1u>, CHUNK>;
var<workgroup> keys: array<array<vec4f, VEC4S + 1u>, CHUNK>;
var<workgroup> values: array<array<f32, THREADS>, CHUNK>;
var<workgroup> factors: array<vec4f, CHUNK>;  // of the query and of the key, then decay and beta

// A column stays in registers only if every index into it is a constant.
#macro each_vec4(statement)
    #if unrolled
        #for i in range(vec4s)
    {{ statement.replace("@", "%du" % i) }}
        #endfor
    #else
    for (var i = 0u; i < VEC4S; i++) { {{ statement.replace("@", "i") }} }
    #endif
#endmacro

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let cursor = cursor_of(group.z);
    if cursor.length == 0u { return; }
    let head = group.y;
    let key_head = key_head_of(head);
    let mine = group.x * THREADS + thread;
    let column = min(mine, VALUES - 1u);
    let base = state_start(group.z, head) + column;
    var matrix: array<vec4f, VEC4S>;
    if cursor.position > 0u {
{{ each_vec4("matrix[@] = state[base + @ * VALUES];") }}
    }

    for (var first = 0u; first < cursor.length; first += CHUNK) {
        let count = min(CHUNK, cursor.length - first);
        let at = group.z * TOKENS + first;
        for (var col4 = thread; col4 < VEC4S; col4 += THREADS) {
        #for t in range(chunk)
            queries[{{ t }}][col4] = q_vec4(at + min({{ t }}u, count - 1u), key_head, col4);
            keys[{{ t }}][col4] = k_vec4(at + min({{ t }}u, count - 1u), key_head, col4);
        #endfor
        }
    #for t in range(chunk)
        values[{{ t }}][thread] = v_at(at + min({{ t }}u, count - 1u), head * VALUES + column);
    #endfor
        let a = a_at(at + min(thread, count - 1u), head) + bias_at(0u, head);
        let b = b_at(at + min(thread, count - 1u), head);
        workgroupBarrier();
        if thread < count {
            var squares = vec2f({{ eps }});
            for (var i = 0u; i < VEC4S; i++) {
                squares += vec2f(dot(queries[thread][i], queries[thread][i]), dot(keys[thread][i], keys[thread][i]));
            }
            let decay = exp(max(-exp(log_rate_at(0u, head)) * softplus(a), -80.0));
            factors[thread] = vec4f(inverseSqrt(squares) * vec2f({{ key_size ** -0.5 }}, 1.0), decay, sigmoid(b));
        }
        workgroupBarrier();

        for (var t = 0u; t < count; t++) {
            let factor = factors[t];
            var predicted = vec4f();
{{ each_vec4("predicted = fma(matrix[@], keys[t][@], predicted);") }}
            let error = values[t][thread] - dot(predicted, vec4f(factor.y * factor.z));
            let step = vec4f(error * factor.w * factor.y);
            var read = vec4f();
{{ each_vec4("matrix[@] = fma(keys[t][@], step, matrix[@] * factor.z); read = fma(matrix[@], queries[t][@], read);") }}
            if mine < VALUES { set_out(at + t, head * VALUES + column, dot(read, factor.xxxx)); }
        }
        workgroupBarrier();
    }

    if mine < VALUES {
{{ each_vec4("state[base + @ * VALUES] = matrix[@];") }}
    }
}
