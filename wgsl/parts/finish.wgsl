// What a projection does with its sums: the bias, the fused elementwise tail, and the store.

#include "parts/tail.wgsl"

// `sums` are the products of token `at` with four rows of this shard, from `row` on.
fn finish(at: u32, row: u32, sums: vec4f) {
    if row >= ROWS { return; }
    let first = FIRST + row;
    let y = sums{{ " + bias_quad(0u, 0u, first / 4u)" if biased }};
#if paired
    // The rows of two matrices alternate, and each pair makes one output.
    set_out(at, first / 2u, tail(at, first / 2u, y.x, y.y));
    if row + 2u < ROWS { set_out(at, first / 2u + 1u, tail(at, first / 2u + 1u, y.z, y.w)); }
#else
    set_out_quad(at, 0u, first / 4u, tail_quad(at, first, y));
#endif
}
