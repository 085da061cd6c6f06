// Functions for each view that the kernel was given. For a view `x`:
//
//   x_at(row, column)          one value
//   x_quad(row, part, quad)    four values of the row's part-th stretch, such as a head; zeros past its end
//   set_x, set_x_quad          the same, to write; set_x only if the view is `scalar` or not aligned
//
// A row is batch * tokens + token. Where strides allow it, a quad is a single load.

#for binding in bindings
#if not binding.name
#set element = ("vec2u" if binding.quads else "u32") if binding.half else ("vec4f" if binding.quads else "f32")
@group(0) @binding({{ loop.index0 }})
var<storage, {{ "read_write" if binding.writable else "read" }}> buffer{{ loop.index0 }}: array<{{ element }}>;
#endif
#endfor

fn pack_halves(pair: vec2f) -> u32 {
    return pack2x16float(clamp(pair, vec2f(-65504.0), vec2f(65504.0)));
}

#for name, index, stride, offset, span in accesses
#set binding = bindings[index]
#set buffer = "buffer" ~ index
#set element = "row * %du + %du + column" % (stride, offset)
#set whole_quad = "row * %du + %du + part * %du + quad" % (stride // 4, offset // 4, span // 4)

#if not binding.half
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
    return {{ "vec4f(unpack2x16float(stored.x), unpack2x16float(stored.y))" if binding.half else "stored" }};
#else
    var values = vec4f();
    for (var i = quad * 4u; i < min(quad * 4u + 4u, {{ span }}u); i++) {
        values[i % 4u] = {{ name }}_at(row, part * {{ span }}u + i);
    }
    return values;
#endif
}

#if binding.writable
#if not binding.quads and not binding.half
fn set_{{ name }}(row: u32, column: u32, value: f32) {
    {{ buffer }}[{{ element }}] = value;
}
#endif

fn set_{{ name }}_quad(row: u32, part: u32, quad: u32, values: vec4f) {
#if binding.quads
    {{ buffer }}[{{ whole_quad }}] =
        {{ "vec2u(pack_halves(values.xy), pack_halves(values.zw))" if binding.half else "values" }};
#else
    for (var i = quad * 4u; i < min(quad * 4u + 4u, {{ span }}u); i += {{ 2 if binding.half else 1 }}u) {
        let column = part * {{ span }}u + i;
    #if binding.half
        {{ buffer }}[({{ element }}) / 2u] = pack_halves(vec2f(values[i % 4u], values[i % 4u + 1u]));
    #else
        set_{{ name }}(row, column, values[i % 4u]);
    #endif
    }
#endif
}
#endif
#endfor

const TOKENS = {{ tokens }}u;

#if "cursors" in bind
struct Cursor { position: u32, length: u32 }
{{ bind.cursors }} cursors: array<Cursor>;

// A program is built for TOKENS tokens. This many of them are in use.
fn live_tokens(batch: u32) -> u32 { return cursors[batch].length; }
#else
fn live_tokens(batch: u32) -> u32 { return TOKENS; }
#endif
