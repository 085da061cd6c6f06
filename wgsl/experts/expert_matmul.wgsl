// A projection of many tokens through their experts. It gives a row for each slot.
//
// A workgroup takes one tile of slots by 64 rows of their expert, and walks along the columns a block at a time. It puts
// the block in workgroup memory, decoding each weight once, and fetches the next while it multiplies.
// A thread keeps 4 slots by 4 rows of sums. Most tiles are not full, and threads beyond the last slot skip the arithmetic.

#include "common/bindings.wgsl"
#include "common/elementwise.wgsl"
#include "experts/tile.wgsl"
#include "experts/expert_rows.wgsl"

// [row][vec4 of the block]: 64 rows of weights, and then the tile's rows of x.
var<workgroup> staged: array<vec4f, (64u + TILE_SLOTS) * 8u>;

// The xor spreads the reads of neighbouring threads over the memory's banks.
// The min changes nothing, but shows the compiler that it need not check the bounds of each access.
fn place(row: u32, col4: u32) -> u32 {
    return min(row * 8u + (col4 ^ (row / 4u % 8u)), (64u + TILE_SLOTS) * 8u - 1u);
}

#if not paired
fn store(slot: u32, expert: u32, row: u32, sums: vec4f) {
    let held = shard_rows(expert, row) < vec4u(ROWS);
    #for i in range(4)
    if held[{{ i }}] { set_out(slot, row + {{ i }}u, sums[{{ i }}]); }
    #endfor
}
#endif

#macro fetch_block(declare, block)
    #for i in range(2)
    {{ declare }}next_x{{ i }} = x_vec4(x_row{{ i }}, 0u, {{ block }} * 8u + my_col4);
    #endfor
    #for i in range(4)
    {{ declare }}next_w{{ i }} = fetch(my_rows[{{ i }}], {{ block }}, my_col4);
    #endfor
#endmacro

@compute @workgroup_size(128)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let count = tiles[group.x].count;
    let expert = tiles[group.x].expert;
    let row = group.y * 64u;
    let first_row = expert * EXPERT_ROWS + row;
    if count == 0u || first_row >= FIRST + ROWS || first_row + 64u <= FIRST { return; }

    // To stage, a thread takes four columns of four rows and of two slots.
    let my_col4 = thread % 8u;
    let mine = thread / 8u;
    let my_rows = min(shard_rows(expert, row + mine * 4u), vec4u(ROWS - 1u));
#for i in range(2)
    let x_row{{ i }} = tiles[group.x].slots[min(mine * 2u + {{ i }}u, count - 1u)]{{ " / TOP_K" if paired }};
#endfor
{{ fetch_block("var ", "0u") }}

    let across = thread % 16u * 4u;
    let down = thread / 16u * 4u;
#for t in range(4)
    var sums{{ t }} = vec4f();
#endfor
    for (var block = 0u; block < BLOCKS; block++) {
    #for i in range(2)
        staged[place(64u + mine * 2u + {{ i }}u, my_col4)] = next_x{{ i }};
    #endfor
    #for i in range(4)
        staged[place(mine * 4u + {{ i }}u, my_col4)] = weights_of(next_w{{ i }}, my_col4);
    #endfor
        workgroupBarrier();
{{ fetch_block("    ", "min(block + 1u, BLOCKS - 1u)") }}

        if down < count {
        #for col4 in range(8)
            let w{{ col4 }} = transpose(mat4x4f(
            #for i in range(4)
                staged[place(across + {{ i }}u, {{ col4 }}u)],
            #endfor
            ));
            #for t in range(4)
            sums{{ t }} = multiply_add(w{{ col4 }}, staged[place(down + {{ 64 + t }}u, {{ col4 }}u)], sums{{ t }});
            #endfor
        #endfor
        }
        workgroupBarrier();
    }

#for t in range(4)
    if down + {{ t }}u < count { store(tiles[group.x].slots[down + {{ t }}u], expert, row + across, sums{{ t }}); }
#endfor
}
