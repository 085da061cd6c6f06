// Causal attention for a step of many tokens. The scores never leave the workgroup.
//
// A workgroup takes 32 queries of one head, and walks the keys in tiles of 64. Its threads stand in 8 rows
// of 16. A row shares four queries, which are the lanes of every vec4f below that is not a quad.
// A thread scores four keys of the tile, then mixes all of the tile's values into every 16th quad.

#include "parts/bindings.wgsl"
#include "parts/softmax.wgsl"

#set quads = (size + 3) // 4
#set owned = (quads + 15) // 16
const QUADS = {{ quads }}u;

var<workgroup> peaks: array<array<vec4f, 16>, 8>;
var<workgroup> shares: array<array<vec4f, 64>, 8>;

@compute @workgroup_size(128)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let cursor = cursors[group.z];
    let first = group.y * 32u;
    if first >= cursor.length { return; }
    let head = group.x;
    let kv_head = head / {{ group }}u;
    let across = thread % 16u;
    let down = thread / 16u;
    let tokens = first + down * 4u + vec4u(0u, 1u, 2u, 3u);
    let clamped = min(tokens, vec4u(cursor.length - 1u));
    let at = group.z * TOKENS + clamped;
    let base = group.z * {{ context }}u;
    let end = cursor.position + min(first + 32u, cursor.length);

    var largest = vec4f(LOWEST);
    var total = vec4f();
#for i in range(owned)
    var mixed{{ i }} = mat4x4f();  // a column for each query
#endfor

    for (var tile = 0u; tile < end; tile += 64u) {
    #for j in range(4)
        let key{{ j }} = tile + {{ j * 16 }}u + across;
        var score{{ j }} = vec4f();
    #endfor
        for (var quad = 0u; quad < QUADS; quad++) {
            let q = transpose(mat4x4f(
                q_quad(at.x, head, quad), q_quad(at.y, head, quad), q_quad(at.z, head, quad), q_quad(at.w, head, quad),
            ));
        #for j in range(4)
            score{{ j }} += q * keys_quad(base + min(key{{ j }}, end - 1u), kv_head, quad);
        #endfor
        }
    #for j in range(4)
        let seen{{ j }} = vec4u(key{{ j }}) <= cursor.position + clamped;
        score{{ j }} = select(vec4f(LOWEST), score{{ j }} * {{ scale }}, seen{{ j }});
    #endfor
        peaks[down][across] = max(max(score0, score1), max(score2, score3));
        workgroupBarrier();

        let before = largest;
        for (var i = 0u; i < 16u; i++) { largest = max(largest, peaks[down][i]); }
    #for j in range(4)
        shares[down][{{ j * 16 }}u + across] = select(vec4f(), relative(score{{ j }}, largest), seen{{ j }});
    #endfor
        workgroupBarrier();

        let fade = relative(before, largest);
        total *= fade;
    #for i in range(owned)
        #for t in range(4)
        mixed{{ i }}[{{ t }}] *= fade[{{ t }}];
        #endfor
    #endfor
        for (var j = 0u; j < min(64u, end - tile); j++) {
            let share = shares[down][j];
            total += share;
        #for i in range(owned)
            let value{{ i }} = values_quad(base + tile + j, kv_head, min({{ i * 16 }}u + across, QUADS - 1u));
            #for t in range(4)
            mixed{{ i }}[{{ t }}] += value{{ i }} * share[{{ t }}];
            #endfor
        #endfor
        }
    }

#for i in range(owned)
    #for t in range(4)
    if tokens[{{ t }}] < cursor.length && {{ i * 16 }}u + across < QUADS {
        set_out_quad(at[{{ t }}], head, {{ i * 16 }}u + across, mixed{{ i }}[{{ t }}] / total[{{ t }}]);
    }
    #endfor
#endfor
}
