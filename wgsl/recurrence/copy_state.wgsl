// Copies one sequence's state over another's, within their pool.

{{ bind.slots }} slots: vec2u;  // (source, target)
{{ bind.pool }} pool: array<u32>;

const WORDS = {{ words }}u;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u, @builtin(num_workgroups) groups: vec3u) {
    for (var i = id.x; i < WORDS; i += groups.x * 64u) { pool[slots.y * WORDS + i] = pool[slots.x * WORDS + i]; }
}
