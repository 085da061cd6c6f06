// Updates a shard of a weight and of its moments, and clears its gradient. The rows' padding stays zero.

#include "train/state.wgsl"

#for name in ("weight", "gradient", "first", "second")
{{ bind[name] }} {{ name }}: array<vec4f>;
#endfor

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u, @builtin(num_workgroups) groups: vec3u) {
    if feed.step == 0.0 { return; }
    for (var i = id.x; i < arrayLength(&weight); i += groups.x * 64u) {
        if state.factor > 0.0 {
            let g = gradient[i] * state.factor;
            let m = first[i] + (g - first[i]) * {{ 1.0 - adam.beta1 }};
            let v = second[i] + (g * g - second[i]) * {{ 1.0 - adam.beta2 }};
            first[i] = m;
            second[i] = v;
            weight[i] -= feed.rate * ({{ adam.decay | float }} * weight[i] + m / state.first / (sqrt(v / state.second) + {{ adam.epsilon | float }}));
        }
        gradient[i] = vec4f();
    }
}
