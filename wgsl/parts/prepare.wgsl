// prepared_x(row, head, quad, position): a quad of a head of `x`, after its RMSNorm and its RoPE, if any.
// Each thread sums the head's squares for itself. A head is short, and that spares a barrier.

#macro prepare(x, size, eps, turned)
fn gained_{{ x }}(row: u32, head: u32, i: u32) -> f32 {
    return {{ x }}_at(row, head * {{ size }}u + i){{ " * %s_gain_at(0u, i)" % x if eps is not none }};
}

fn prepared_{{ x }}(row: u32, head: u32, quad: u32, position: u32) -> vec4f {
#if turned
    const HALF = {{ size // 2 }}u;
    var values = vec4f();
    #for lane in range(4)
    if quad * 4u + {{ lane }}u < {{ size }}u {
        let i = (quad * 4u + {{ lane }}u) % HALF;
        let turn = vec2f(rope_at(position, i), rope_at(position, HALF + i));
        let pair = vec2f(gained_{{ x }}(row, head, i), gained_{{ x }}(row, head, HALF + i));
        values[{{ lane }}] = dot(pair, select(turn.yx, vec2f(turn.x, -turn.y), quad * 4u + {{ lane }}u < HALF));
    }
    #endfor
    #if eps is not none
    var squares = 0.0;
    for (var i = 0u; i < {{ (size + 3) // 4 }}u; i++) {
        let x = {{ x }}_quad(row, head, i);
        squares += dot(x, x);
    }
    values *= inverseSqrt(squares / {{ size }}.0 + {{ eps }});
    #endif
    return values;
#else
    return {{ x }}_quad(row, head, quad);
#endif
}
#endmacro
