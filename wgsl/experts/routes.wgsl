// Reads what route.wgsl wrote. A slot is one of a token's choices: token * TOP_K + choice.

fn expert_of(slot: u32) -> u32 { return u32(routes_at(slot / {{ top_k }}u, slot % {{ top_k }}u)); }

fn routing_weight(slot: u32) -> f32 { return routes_at(slot / {{ top_k }}u, {{ top_k }}u + slot % {{ top_k }}u); }
