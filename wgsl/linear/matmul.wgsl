// A projection of many tokens, which is bound by arithmetic.
//
// A workgroup takes 64 tokens by 64 rows, and walks along the columns in stages of 16, 32 or 64. It puts a stage in
// workgroup memory, decoding each weight once, and fetches the next while it multiplies.
// A thread keeps 8 tokens by 4 or 8 rows of sums in registers. Where that leaves threads over, they split the
// columns of a stage (split-k), and add up at the end.

#set row_vecs, depth, half = tile
{{ "enable f16;" if half }}

#include "common/bindings.wgsl"
#include "linear/weights.wgsl"
#include "linear/output.wgsl"
#include "linear/staged.wgsl"

#set split_k = row_vecs * depth // 8
const VEC4S = {{ depth }}u;  // in a stage
const STAGES = BLOCKS * 8u / VEC4S;
const ACROSS = {{ 16 // row_vecs }}u;
const SPLIT_THREADS = 8u * ACROSS;

// [column of the stage][16 vec4s], first of tokens and then of rows.
var<workgroup> tiles: array<Staged, 2u * WEIGHTS>;
const WEIGHTS = VEC4S * 4u * 16u;

// Where the first of four columns is. The xor spreads the writes over the memory's banks.
// The min changes nothing, but shows the compiler that it need not check the bounds of each access.
fn place(col4: u32, row4: u32) -> u32 {
    return min(col4 * 64u + (row4 ^ (col4 % 8u)), WEIGHTS - 49u);
}

// The block of a row that this thread stages, and the vec4 within that block.
#macro block_of(stage)
{{- "%s / 2u" % stage if depth < 8 else "%s * %du + my_col4 / 8u" % (stage, depth // 8) -}}
#endmacro
#macro block_col4(stage)
{{- "%s %% 2u * 4u + my_col4" % stage if depth < 8 else "my_col4 % 8u" -}}
#endmacro

#macro fetch_stage(declare, stage)
    #for i in range(4)
    {{ declare }}next_x{{ i }} = x_vec4(fetched_at[{{ i }}], 0u, {{ stage }} * VEC4S + my_col4);
    {{ declare }}next_w{{ i }} = fetch(fetched_rows[{{ i }}], {{ block_of(stage) }}, {{ block_col4(stage) }});
    #endfor
#endmacro

@compute @workgroup_size(16u * VEC4S)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let live = live_tokens(group.z);
    let token = group.x * 64u;
    if token >= live { return; }
    let row = group.y * 64u;

    // To multiply, four neighbours form a square: NVIDIA is twice as fast when pairs read one address.
    let split = thread / SPLIT_THREADS;
    let split_thread = thread % SPLIT_THREADS;
    let across = split_thread / 4u % (ACROSS / 2u) * 2u + split_thread % 2u;
    let down = split_thread / (2u * ACROSS) * 2u + split_thread / 2u % 2u;
#for t in range(8)
    #for s in range(row_vecs)
    var sums{{ t }}_{{ s }} = vec4f();
    #endfor
#endfor

    // To stage, a thread takes four columns of four tokens and of four rows.
    let my_col4 = thread % VEC4S;
    let my_row4 = thread / VEC4S;
    let four = my_row4 * 4u + vec4u(0u, 1u, 2u, 3u);
    let fetched_at = group.z * TOKENS + min(token + four, vec4u(live - 1u));
    let fetched_rows = min(row + four, vec4u(ROWS - 1u));

    loop {
{{ fetch_stage("    var ", "0u") }}

        for (var stage = 0u; stage < STAGES; stage++) {
            let xs = transpose(mat4x4f(next_x0, next_x1, next_x2, next_x3));
            let ws = transpose(mat4x4f(
            #for i in range(4)
                weights_of(next_w{{ i }}, {{ block_col4("stage") }}),
            #endfor
            ));
        #for k in range(4)
            tiles[place(my_col4, my_row4) + {{ 16 * k }}u] = stage_scaled(xs[{{ k }}]);
            tiles[place(my_col4, my_row4) + {{ 16 * k }}u + WEIGHTS] = Staged(ws[{{ k }}]);
        #endfor
            workgroupBarrier();
{{ fetch_stage("        ", "min(stage + 1u, STAGES - 1u)") }}

        #for first in range(0, depth, split_k)
            let x_place{{ first }} = min(place({{ first }}u + split, down), WEIGHTS - 57u);
            let w_place{{ first }} = min(place({{ first }}u + split, across), WEIGHTS - {{ 41 + 8 * row_vecs }}u) + WEIGHTS;
            #for k in range(4)
            {
                #for s in range(row_vecs)
                let w{{ s }} = vec4f(tiles[w_place{{ first }} + {{ 16 * k + 8 * s }}u]);
                #endfor
                #for i in range(2)
                let x{{ i }} = vec4f(tiles[x_place{{ first }} + {{ 16 * k + 8 * i }}u]);
                #endfor
                #for t in range(8)
                    #for s in range(row_vecs)
                sums{{ t }}_{{ s }} = fma(w{{ s }}, vec4f(x{{ t // 4 }}[{{ t % 4 }}]), sums{{ t }}_{{ s }});
                    #endfor
                #endfor
            }
            #endfor
        #endfor
            workgroupBarrier();
        }
        if !rescale(thread) { break; }
    #for t in range(8)
        #for s in range(row_vecs)
        sums{{ t }}_{{ s }} = vec4f();
        #endfor
    #endfor
    }

#if split_k > 1
    // From the last split to the first, each adds what the one before it left.
    for (var pending = {{ split_k }}u; pending > 0u; pending--) {
        if split == pending - 1u {
        #for t in range(8)
            #for s in range(row_vecs)
            if pending < {{ split_k }}u { sums{{ t }}_{{ s }} += tiles[{{ t * row_vecs + s }}u * SPLIT_THREADS + split_thread]; }
            tiles[{{ t * row_vecs + s }}u * SPLIT_THREADS + split_thread] = sums{{ t }}_{{ s }};
            #endfor
        #endfor
        }
        workgroupBarrier();
    }
    if split > 0u { return; }
#endif

    // The whole epilogue comes before the first store, or else each of its loads would wait for the store before it.
    let mine = token + down * 4u;
#for storing in (false, true)
    #for t in range(8)
    #set offset = t // 4 * 32 + t % 4
        #for s in range(row_vecs)
        #set arguments = "group.z * TOKENS + mine + %du, row + across * 4u + %du, sums%d_%d" % (offset, 32 * s, t, s)
        #if storing
    if mine + {{ offset }}u < live { store({{ arguments }}); }
        #else
    sums{{ t }}_{{ s }} = apply_epilogue({{ arguments }} / scale);
        #endif
        #endfor
    #endfor
#endfor
}
