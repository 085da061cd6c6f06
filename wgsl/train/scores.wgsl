// What attention's backward kernels share. The scores never leave the workgroup.
//
// A workgroup owns 32 tokens of one head, and walks the others in tiles of 32. Its threads stand in 8 rows of 8.
// A row shares four of the own tokens, which are the lanes of a vec4f, and a thread takes four of the others.

#include "parts/bindings.wgsl"
#include "parts/softmax.wgsl"

// For each query and head: the log of its softmax's divisor, and dy · y.
{{ bind.totals }} totals: array<vec2f>;

const QUADS = {{ (size + 3) // 4 }}u;
const HEADS = {{ heads }}u;
const GROUP = {{ heads // kv_heads }}u;

// The rows of four tokens. Those past the end read the last, and are masked.
fn rows_of(batch: u32, tokens: vec4u) -> vec4u {
    return batch * TOKENS + min(tokens, vec4u(TOKENS - 1u));
}

// dots_a_b(...)[j] is the dot products of the own tokens' heads of `a` with the j-th other token's head of `b`.
#macro dots(a, b)
fn dots_{{ a }}_{{ b }}(own: vec4u, own_head: u32, others: vec4u, other_head: u32) -> mat4x4f {
    var sums = mat4x4f();
    for (var quad = 0u; quad < QUADS; quad++) {
        let mine = transpose(mat4x4f(
        #for t in range(4)
            {{ a }}_quad(own[{{ t }}], own_head, quad),
        #endfor
        ));
    #for j in range(4)
        sums[{{ j }}] = multiply_add(mine, {{ b }}_quad(others[{{ j }}], other_head, quad), sums[{{ j }}]);
    #endfor
    }
    return sums;
}
#endmacro

#block main scoped
#endblock
