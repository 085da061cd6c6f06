// A third of a Newton-Schulz iteration on a stack of matrices X. Each `kind` is a product aᵀ · b:
//
//   gram         G = X Xᵀ, from the transposed stack
//   polynomial   P = c0 I + c1 G + c2 G². The `first` also scales X to a norm of 1, whose square is G's trace.
//   update       X = P X, which is also written transposed
//
// A thread keeps a block of 8 by 8 in registers. G and P are symmetric, so only half of them is computed.

#include "train/state.wgsl"

#for name in bind if name != "state"
{{ bind[name] }} {{ name }}: array<vec4f>;
#endfor

#set symmetric = kind != "update"
#set b, transposed = ("a", "out") if symmetric else ("b", "transposed")
#set c0, c1, c2 = coefficients
#set quarters = ((0, 0), (0, 1), (1, 0), (1, 1))
const ROW4S = {{ sizes[0] // 4 }}u;
const COL4S = {{ sizes[1] // 4 }}u;
const DEPTH = {{ sizes[2] }}u;

fn add_outer(sums: mat4x4f, rows: vec4f, columns: vec4f) -> mat4x4f {
    return mat4x4f({% for r in range(4) %}fma(columns, vec4f(rows[{{ r }}]), sums[{{ r }}]), {% endfor %});
}

fn store(matrix: u32, row4: u32, col4: u32, sums: mat4x4f, trace: f32) {
    let base = matrix * 4u * ROW4S * COL4S;
    var block = sums;
#if kind in ("first", "polynomial")
    #for r in range(4)
    {
        let identity = vec4f({% for c in range(4) %}{{ "f32(row4 == col4)" if c == r else "0.0" }}, {% endfor %});
        let gram = a[base + (row4 * 4u + {{ r }}u) * COL4S + col4];
        block[{{ r }}] = ({{ c0 }} * identity + ({{ c1 }} * gram + {{ c2 }} * sums[{{ r }}] / trace) / trace) * inverseSqrt(trace);
    }
    #endfor
#endif
#for r in range(4)
    out[base + (row4 * 4u + {{ r }}u) * COL4S + col4] = block[{{ r }}];
    {{ transposed }}[base + (col4 * 4u + {{ r }}u) * ROW4S + row4] = transpose(block)[{{ r }}];
#endfor
}

@compute @workgroup_size(8, 8)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let row4 = id.y * 2u;
    let col4 = id.x * 2u;
    if state.factor == 0.0 || row4 >= ROW4S || col4 >= COL4S{{ " || col4 < row4" if symmetric }} { return; }
#for y, x in quarters
    var sums{{ y }}{{ x }} = mat4x4f();
#endfor
    var trace = {{ "0.0" if kind == "first" else "1.0" }};
    for (var k = 0u; k < DEPTH; k += 4u) {
        let line = id.z * DEPTH + k;
    #for d in range(4)
        #for half in range(2)
        let a{{ d }}{{ half }} = a[(line + {{ d }}u) * ROW4S + row4 + {{ half }}u];
        let b{{ d }}{{ half }} = {{ b }}[(line + {{ d }}u) * COL4S + col4 + {{ half }}u];
        #endfor
        {{ "trace += a[(line + %du) * ROW4S + k / 4u][%d];" % (d, d) if kind == "first" }}
    #endfor
    #for d in range(4)
        #for y, x in quarters
        sums{{ y }}{{ x }} = add_outer(sums{{ y }}{{ x }}, a{{ d }}{{ y }}, b{{ d }}{{ x }});
        #endfor
    #endfor
    }
#for y, x in quarters
    store(id.z, row4 + {{ y }}u, col4 + {{ x }}u, sums{{ y }}{{ x }}, max(trace, {{ least }}));
#endfor
}
