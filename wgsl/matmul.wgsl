// A projection of many tokens, which is bound by arithmetic.
//
// A workgroup takes 64 tokens by 64 rows. For each block it stages both in workgroup memory, decoding each
// weight once, and fetches the next block while it multiplies. A thread keeps `tall` tokens by `wide` rows
// of sums in registers. Larger ones need fewer threads, so several crews may share out the quads of a block.

#include "parts/bindings.wgsl"
#include "parts/weights.wgsl"
#include "parts/finish.wgsl"

#set tall, wide, crews = registers
#set threads = (64 // tall) * (64 // wide) * crews
#set staged = 512 // threads
#set stacks = wide // 4
const DOWN = {{ 64 // tall }}u;
const ACROSS = {{ 64 // wide }}u;
const CREW = DOWN * ACROSS;
const STAGED = {{ staged }}u;  // the quads of x, and of the weights, that a thread fetches

var<workgroup> tiles: array<vec4f, 1024>;

// x is in the first half, by token. The weights follow, with the i-th row of each stack in their i-th quarter.
// Either way neighbours read neighbours, and the xor spreads the writes over the memory's banks.
fn x_place(quad: u32, token: u32) -> u32 { return quad * 64u + (token ^ quad); }
fn w_place(quad: u32, stack: u32, i: u32) -> u32 { return 512u + i * 16u + x_place(quad, stack); }

@compute @workgroup_size({{ threads }})
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let live = live_tokens(group.z);
    let token = group.x * 64u;
    if token >= live { return; }
    let row = group.y * 64u;
    // Four neighbours form a square, so each pair of them reads one address. NVIDIA serves that twice as fast.
    let across = thread / 4u % (ACROSS / 2u) * 2u + thread % 2u;
    let down = thread % CREW / (2u * ACROSS) * 2u + thread / 2u % 2u;
    let crew = thread / CREW;

    let line = thread * STAGED / 8u;
    let first_quad = thread * STAGED % 8u;
    let fetched_at = group.z * TOKENS + min(token + line, live - 1u);
    let fetched_row = min(row + line % 16u * 4u + line / 16u, ROWS - 1u);
#for i in range(staged)
    var next_x{{ i }} = x_quad(fetched_at, 0u, first_quad + {{ i }}u);
    var next_w{{ i }} = fetch(fetched_row, 0u, first_quad + {{ i }}u);
#endfor
#for t in range(tall)
    #for s in range(stacks)
    var sums{{ t }}_{{ s }} = vec4f();
    #endfor
#endfor

    for (var block = 0u; block < BLOCKS; block++) {
    #for i in range(staged)
        tiles[x_place(first_quad + {{ i }}u, line)] = next_x{{ i }};
        tiles[w_place(first_quad + {{ i }}u, line % 16u, line / 16u)] = weights_of(next_w{{ i }}, first_quad + {{ i }}u);
    #endfor
        workgroupBarrier();
        let next = min(block + 1u, BLOCKS - 1u);
    #for i in range(staged)
        next_x{{ i }} = x_quad(fetched_at, 0u, next * 8u + first_quad + {{ i }}u);
        next_w{{ i }} = fetch(fetched_row, next, first_quad + {{ i }}u);
    #endfor
    #for turn in range(8 // crews)
        {
            let quad = {{ turn * crews }}u{{ " + crew" if crews > 1 }};
        #for s in range(stacks)
            let w{{ s }} = transpose(mat4x4f(
            #for i in range(4)
                tiles[w_place(quad, across, {{ i }}u) + {{ s }}u * ACROSS],
            #endfor
            ));
        #endfor
        #for t in range(tall)
            let x{{ t }} = tiles[x_place(quad, down) + {{ t }}u * DOWN];
            #for s in range(stacks)
            sums{{ t }}_{{ s }} = multiply_add(w{{ s }}, x{{ t }}, sums{{ t }}_{{ s }});
            #endfor
        #endfor
        }
    #endfor
        workgroupBarrier();
    }

#if crews > 1
    // Each crew adds its sums to those of the crews after it.
    for (var turn = {{ crews }}u; turn > 0u; turn--) {
        if crew == turn - 1u {
        #for t in range(tall)
            #for s in range(stacks)
            if turn < {{ crews }}u { sums{{ t }}_{{ s }} += tiles[{{ t * stacks + s }}u * CREW + thread % CREW]; }
            tiles[{{ t * stacks + s }}u * CREW + thread % CREW] = sums{{ t }}_{{ s }};
            #endfor
        #endfor
        }
        workgroupBarrier();
    }
    if crew > 0u { return; }
#endif
#for t in range(tall)
    if token + {{ t }}u * DOWN + down < live {
    #for s in range(stacks)
        finish(group.z * TOKENS + token + {{ t }}u * DOWN + down, row + ({{ s }}u * ACROSS + across) * 4u, sums{{ t }}_{{ s }});
    #endfor
    }
#endfor
}
