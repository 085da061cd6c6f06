// Towards the gradient's norm: each thread adds its part of a shard's squares to a sum of its own.

#include "train/state.wgsl"

{{ bind.gradient }} gradient: array<vec4f>;
{{ bind.out }} out: array<f32>;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u, @builtin(num_workgroups) groups: vec3u) {
    if feed.step == 0.0 { return; }
    var sum = 0.0;
    for (var i = id.x; i < arrayLength(&gradient); i += groups.x * 64u) { sum += dot(gradient[i], gradient[i]); }
    out[id.x] += sum;
}
