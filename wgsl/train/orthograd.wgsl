// OrthoGrad on a shard of a matrix. One pass is `summing`, to a vec4 for each workgroup, and the next projects.

#include "train/state.wgsl"
#include "common/reduce.wgsl"

{{ bind.weight }} weight: array<vec4f>;
{{ bind.gradient }} gradient: array<vec4f>;
{{ bind.sums }} sums: array<vec4f>;  // of w · g, w · w and g · g

@compute @workgroup_size(LANES)
fn main(@builtin(global_invocation_id) id: vec3u, @builtin(num_workgroups) groups: vec3u) {
    if state.factor == 0.0 { return; }
    var total = vec4f();
#if summing
    for (var i = id.x; i < arrayLength(&weight); i += groups.x * LANES) {
        total += vec4f(dot(weight[i], gradient[i]), dot(weight[i], weight[i]), dot(gradient[i], gradient[i]), 0.0);
    }
    total = reduce_sum(total, id.x % LANES);
    if id.x % LANES == 0u { sums[{{ first }}u + id.x / LANES] = total; }
#else
    for (var i = 0u; i < {{ count }}u; i++) { total += sums[i]; }
    let along = total.x / (total.y + {{ tiny }});
    // What is left of the squared norm. Below a millionth of it, the difference is rounding.
    let left = max(total.z - along * total.x, 1e-6 * total.z + {{ tiny }});
    let factor = sqrt(total.z / left);
    for (var i = id.x; i < arrayLength(&weight); i += groups.x * LANES) {
        gradient[i] = (gradient[i] - along * weight[i]) * factor;
    }
#endif
}
