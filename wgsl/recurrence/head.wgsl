// Where a head of the delta rule finds its keys and its state.

const VEC4S = {{ (key_size + 3) // 4 }}u;
const VALUES = {{ value_size }}u;

{{ bind.state ~ " state: array<vec4f>;" if "state" in bind }}

fn key_head_of(head: u32) -> u32 { return head / {{ group }}u; }

fn state_start(batch: u32, head: u32) -> u32 { return (state_slot(batch) * {{ heads }}u + head) * VEC4S * VALUES; }
