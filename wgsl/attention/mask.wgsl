// Which keys a query sees.

#if "extents" in bind
{{ bind.extents }} extents: array<Cursor>;
#endif

#if "bounds" in bind
{{ bind.bounds }} bounds: array<vec2u>;  // in a packed sequence, the start and the end of each token's text
#endif

fn first_key(position: u32) -> u32 {
    let start = {{ "bounds[position].x" if "bounds" in bind else "0u" }};
    return {{ "max(position + 1u, start + %du) - %du" % (window, window) if window else "start" }};
}

// One past the last key.
fn end_key(batch: u32, position: u32) -> u32 {
#if causal
    return position + 1u;
#elif "bounds" in bind
    return min(bounds[position].y, {{ "position + %du" % window if window else "0xffffffffu" }});
#else
    let extent = {{ "extents[batch]" if "extents" in bind else "cursor_of(batch)" }};
    return min(extent.position + extent.length, {{ "position + %du" % window if window else "0xffffffffu" }});
#endif
}

#if "bias" in bind
{{ bind.bias }} bias: array<f32>;  // added to the scores, by the distance from the query to the key

fn score_bias(head: u32, position: u32, key: u32) -> f32 {
    return bias[u32(clamp(i32(key) - i32(position) + {{ reach }}, 0, {{ 2 * reach }})) * {{ heads }}u + head];
}
#endif

#set ring = window
#include "attention/key_row.wgsl"
