// Sorts a batch's tokens by id, and then by place. Each thread counts the tokens that come before its own.

{{ bind.ids }} ids: array<vec4u>;
{{ bind.order }} order: array<u32>;

const COUNT = {{ count }}u;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= COUNT { return; }
    let mine = vec4u(ids[id.x / 4u][id.x % 4u]);
    var before = vec4u();
    for (var quad = 0u; quad < (COUNT + 3u) / 4u; quad++) {
        let places = quad * 4u + vec4u(0u, 1u, 2u, 3u);
        before += vec4u(ids[quad] < mine + vec4u(places < vec4u(id.x))) * vec4u(places < vec4u(COUNT));
    }
    order[before.x + before.y + before.z + before.w] = id.x;
}
