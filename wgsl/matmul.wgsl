// A projection of many tokens, which is bound by arithmetic.
//
// A workgroup takes 64 tokens by 64 rows. For each block it stages both in workgroup memory, decoding each
// weight once. A thread keeps 4 tokens by 4 rows of sums in registers.

#include "parts/bindings.wgsl"
#include "parts/weights.wgsl"
#include "parts/finish.wgsl"

// Both are [quad][i][thread's column or row], where i counts a thread's four: neighbours read neighbours.
var<workgroup> xs: array<vec4f, 8 * 64>;
var<workgroup> ws: array<vec4f, 8 * 64>;

@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let live = live_tokens(group.z);
    let token = group.x * 64u;
    if token >= live { return; }
    let row = group.y * 64u;
    let across = thread % 16u;
    let down = thread / 16u;

    // To stage, a thread fetches two quads of one token and two of one row.
    let place = thread % 64u;
    let member = place % 16u * 4u + place / 16u;
    let staged_at = group.z * TOKENS + min(token + member, live - 1u);
    let staged_row = min(row + member, ROWS - 1u);
    let staged_quad = thread / 64u * 2u;

#for t in range(4)
    var sums{{ t }} = vec4f();
#endfor
    for (var block = 0u; block < BLOCKS; block++) {
    #for i in range(2)
        xs[(staged_quad + {{ i }}u) * 64u + place] = x_quad(staged_at, 0u, block * 8u + staged_quad + {{ i }}u);
        ws[(staged_quad + {{ i }}u) * 64u + place] = weight_quad(staged_row, block, staged_quad + {{ i }}u);
    #endfor
        workgroupBarrier();
        for (var quad = 0u; quad < 8u; quad++) {
            let i = quad * 64u + across;
            let w = transpose(mat4x4f(ws[i], ws[i + 16u], ws[i + 32u], ws[i + 48u]));
        #for t in range(4)
            let x{{ t }} = xs[quad * 64u + {{ t * 16 }}u + down];
            #for k in range(4)
            sums{{ t }} = fma(vec4f(x{{ t }}[{{ k }}]), w[{{ k }}], sums{{ t }});
            #endfor
        #endfor
        }
        workgroupBarrier();
    }

    let mine = token + down * 4u;
#for t in range(4)
    if mine + {{ t }}u < live { finish(group.z * TOKENS + mine + {{ t }}u, row + across * 4u, sums{{ t }}); }
#endfor
}
