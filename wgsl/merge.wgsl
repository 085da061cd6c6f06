// Joins the partial softmaxes that attend.wgsl left. A workgroup takes a head, and a thread a quad.

#include "parts/bindings.wgsl"
#include "parts/softmax.wgsl"
#include "parts/partials.wgsl"

@compute @workgroup_size(QUADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) quad: u32) {
    let position = cursors[group.z].position;
    let count = 1u + (position + split_size(position) - 1u) / split_size(position);
    var largest = vec4f(LOWEST);
    var total = vec4f();
    var mixed = vec4f();
    for (var i = 0u; i < count; i++) {
        let at = partial(group.z, group.x, i);
        let summary = partials[at + QUADS];
        let peak = max(largest, summary.xxxx);
        let fade = relative(largest, peak);
        let share = relative(summary.xxxx, peak);
        largest = peak;
        total = total * fade + summary.y * share;
        mixed = mixed * fade + partials[at + quad] * share;
    }
    set_out_quad(group.z, group.x, quad, mixed / total);
}
