// A view of f32 or f16 values. Where strides allow it, a quad is a single load.

#if not half
fn {{ name }}_at(row: u32, column: u32) -> f32 {
    let i = {{ element }};
    return {{ buffer }}{{ "[i / 4u][i % 4u]" if binding.quads else "[i]" }};
}
#elif not binding.quads
fn {{ name }}_at(row: u32, column: u32) -> f32 {
    let i = {{ element }};
    return unpack2x16float({{ buffer }}[i / 2u])[i % 2u];
}
#endif

fn {{ name }}_quad(row: u32, part: u32, quad: u32) -> vec4f {
#if binding.quads
    #if span % 32
    if quad >= {{ span // 4 }}u { return vec4f(); }
    #endif
    let stored = {{ buffer }}[{{ whole_quad }}];
    return {{ "vec4f(unpack2x16float(stored.x), unpack2x16float(stored.y))" if half else "stored" }};
#else
    var values = vec4f();
    for (var i = quad * 4u; i < min(quad * 4u + 4u, {{ span }}u); i++) {
        values[i % 4u] = {{ name }}_at(row, part * {{ span }}u + i);
    }
    return values;
#endif
}

#if binding.writable
#if not binding.quads and not half
fn set_{{ name }}(row: u32, column: u32, value: f32) {
    {{ buffer }}[{{ element }}] = value;
}
#endif

fn set_{{ name }}_quad(row: u32, part: u32, quad: u32, values: vec4f) {
#if binding.quads
    {{ buffer }}[{{ whole_quad }}] =
        {{ "vec2u(pack_halves(values.xy), pack_halves(values.zw))" if half else "values" }};
#else
    for (var i = quad * 4u; i < min(quad * 4u + 4u, {{ span }}u); i += {{ 2 if half else 1 }}u) {
        let column = part * {{ span }}u + i;
    #if half
        {{ buffer }}[({{ element }}) / 2u] = pack_halves(vec2f(values[i % 4u], values[i % 4u + 1u]));
    #else
        set_{{ name }}(row, column, values[i % 4u]);
    #endif
    }
#endif
}
#endif
