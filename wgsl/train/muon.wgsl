// The two ends of Muon's update, for one matrix. A thread takes a block of 4 by 4.
// The first advances the momentum, and puts the update in the stacks. The second applies it, now orthogonal.

#include "train/state.wgsl"

#set straight, transposed = stacks
#set beta, decay, scale = numbers
#for name in bind if name in ("weight", "gradient", "momentum", "wide", "tall")
{{ bind[name] }} {{ name }}: array<vec4f>;
#endfor
{{ bind.place }} place: f32;  // of this matrix in the stacks

const ROWS = {{ rows }}u;
const STRIDE = {{ stride }}u;  // vec4s in a row of the weight
const BLOCKS = vec2u({{ padded[1] // 4 }}u, {{ padded[0] // 4 }}u);  // in the stacks, whose padding is zeros

@compute @workgroup_size(8, 8)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if feed.step == 0.0 || any(id.xy >= BLOCKS) { return; }
    let base = u32(place) * 4u * BLOCKS.x * BLOCKS.y;
    var block = mat4x4f();
#for r in range(4)
    if id.y * 4u + {{ r }}u < ROWS && id.x < STRIDE {
        let i = (id.y * 4u + {{ r }}u) * STRIDE + id.x;
        if state.factor > 0.0 {
    #if "weight" in bind
            let update = {{ straight }}[base + (id.y * 4u + {{ r }}u) * BLOCKS.x + id.x];
            weight[i] -= feed.rate * ({{ decay | float }} * weight[i] + {{ scale }} * update);
    #else
            let g = gradient[i] * state.factor;
            let m = momentum[i] + (g - momentum[i]) * {{ 1.0 - beta }};
            momentum[i] = m;
            block[{{ r }}] = g + (m - g) * {{ beta | float }};
    #endif
        }
        {{ "gradient[i] = vec4f();" if "gradient" in bind }}
    }
#endfor
#if "gradient" in bind
    #for r in range(4)
    {{ straight }}[base + (id.y * 4u + {{ r }}u) * BLOCKS.x + id.x] = block[{{ r }}];
    {{ transposed }}[base + (id.x * 4u + {{ r }}u) * BLOCKS.y + id.y] = transpose(block)[{{ r }}];
    #endfor
#endif
}
