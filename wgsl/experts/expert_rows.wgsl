// Finds an expert's rows in one shard of the stacked matrix. A shard may begin or end within an expert.
// The matrix is either down, or gate and up, which are `paired`: their rows alternate, and no shard parts a pair.

#include "linear/weights.wgsl"

const TOP_K = {{ top_k }}u;
const EXPERT_ROWS = {{ expert_rows }}u;

// The shard's rows for four of an expert's, from `row` on. ROWS stands for one that it does not hold.
fn shard_rows(expert: u32, row: u32) -> vec4u {
    let four = row + vec4u(0u, 1u, 2u, 3u);
    let rows = expert * EXPERT_ROWS + four - FIRST;  // wraps around for a row of an earlier shard
    return select(vec4u(ROWS), min(rows, vec4u(ROWS)), four < vec4u(EXPERT_ROWS));
}

#if paired
fn store(slot: u32, expert: u32, row: u32, sums: vec4f) {
    let held = shard_rows(expert, row) < vec4u(ROWS);
    if held.x { set_out(slot, row / 2u, silu(sums.x) * sums.y); }
    if held.z { set_out(slot, row / 2u + 1u, silu(sums.z) * sums.w); }
}
#endif
