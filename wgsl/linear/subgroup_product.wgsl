// A tile of a product a · b, on the GPU's matrix units. The kernel that includes this says what a and b are:
//
//   load_a(row, col4)                                 four values of a row, as the matrix is stored
//   fetch_b(row, block, col4), b_of(fetched, col4)    the same in two steps, with col4 counted from a block of 32
//   finish(row, column, sums), put(row, column, y)    the epilogue and the store, of four columns
//   a_by_depth, b_by_depth                            whether a stored row runs along the depth
//   b_run                                             the vec4s of b that one load brings
//
// The workgroup walks the depth in stages. It puts a stage of both factors in workgroup memory as they are stored,
// and fetches the next while it multiplies. Each subgroup keeps a block of the tile's sums in subgroup matrices.

#set half = unit.half
#include "linear/staged.wgsl"

#set per_slot = 2 if half else 1
#set down, across = tile.height // tile.down // unit.m, tile.width // tile.across // unit.n
#set a_rows, a_vec4s = (tile.height, tile.depth // 4) if a_by_depth else (tile.depth, tile.height // 4)
#set b_rows, b_vec4s = (tile.width, tile.depth // 4) if b_by_depth else (tile.depth, tile.width // 4)
#set a_count, b_count = a_rows * a_vec4s // tile.threads, b_rows * b_vec4s // tile.threads
#set a_run, b_run = per_slot, [[b_run, per_slot] | max, b_count] | min
alias Left = subgroup_matrix_left<{{ "f16" if half else "f32" }}, {{ unit.k }}, {{ unit.m }}>;
alias Right = subgroup_matrix_right<{{ "f16" if half else "f32" }}, {{ unit.n }}, {{ unit.k }}>;
alias Sums = subgroup_matrix_result<f32, {{ unit.n }}, {{ unit.m }}>;

const THREADS = {{ tile.threads }}u;
const DEPTH = {{ tile.depth }}u;
const SLOT = {{ 4 * per_slot }}u;  // the values in an element of `tiles`

// Rows are a slot longer than they need be, which spreads them over the memory's banks.
const A_PITCH = {{ a_vec4s // per_slot + 1 }}u;
const B_PITCH = {{ b_vec4s // per_slot + 1 }}u;
const SUMS_PITCH = {{ tile.width // 4 + 1 }}u;
const B_START = {{ a_rows }}u * A_PITCH;
var<workgroup> tiles: array<vec4u, max(B_START + {{ b_rows }}u * B_PITCH, {{ tile.down * unit.m }}u * SUMS_PITCH)>;

// A thread stages runs of vec4s that lie side by side. These are the row and the column of its i-th.
#macro row_of(i, run, vec4s)
{{- "(thread / %du + %du)" % (vec4s // run, i // run * tile.threads * run // vec4s) -}}
#endmacro
#macro col4_of(i, run, vec4s)
{{- "(thread %% %du * %du + %du)" % (vec4s // run, run, i % run) -}}
#endmacro

#macro fetch_stage(declare, start)
    #set row, column = ("top", start) if a_by_depth else (start, "top")
    #for i in range(a_count)
    {{ declare }}next_a{{ i }} = load_a({{ row }} + {{ row_of(i, a_run, a_vec4s) }}, {{ column }} / 4u + {{ col4_of(i, a_run, a_vec4s) }});
    #endfor
    #set row, column = ("left", start) if b_by_depth else (start, "left")
    #for i in range(b_count)
    {{ declare }}next_b{{ i }} = fetch_b({{ row }} + {{ row_of(i, b_run, b_vec4s) }}, {{ column }} / 32u, {{ col4_of(i, b_run, b_vec4s) }});
    #endfor
#endmacro

#macro slot(name, i)
{{- "vec4u(bitcast<vec2u>(%s%d), bitcast<vec2u>(%s%d))" % (name, i, name, i + 1) if half else "bitcast<vec4u>(%s%d)" % (name, i) -}}
#endmacro

// The tile whose first sum is at (top, left), over so many stages of the depth from `begin` on.
fn multiply_tile(top: u32, left: u32, begin: u32, stages: u32, thread: u32, subgroup: u32) {
    // A GPU may choose narrower subgroups than its widest. The extra ones then repeat the work of others.
    let my_down = subgroup % {{ tile.down }}u;
    let my_across = subgroup / {{ tile.down }}u % {{ tile.across }}u;
#for m in range(down)
    #for n in range(across)
    var sums{{ m }}_{{ n }} = Sums();
    #endfor
#endfor

    loop {
{{ fetch_stage("    var ", "begin") }}
        for (var stage = 0u; stage < stages; stage++) {
        #for i in range(a_count)
            let a{{ i }} = stage_scaled(next_a{{ i }});
        #endfor
        #for i in range(b_count)
            let b{{ i }} = Staged(b_of(next_b{{ i }}, {{ col4_of(i, b_run, b_vec4s) }}));
        #endfor
        #for i in range(0, a_count, per_slot)
            tiles[{{ row_of(i, a_run, a_vec4s) }} * A_PITCH + {{ col4_of(i, a_run, a_vec4s) }} / {{ per_slot }}u] = {{ slot("a", i) }};
        #endfor
        #for i in range(0, b_count, per_slot)
            tiles[B_START + {{ row_of(i, b_run, b_vec4s) }} * B_PITCH + {{ col4_of(i, b_run, b_vec4s) }} / {{ per_slot }}u] = {{ slot("b", i) }};
        #endfor
            workgroupBarrier();
            let next = begin + min(stage + 1u, stages - 1u) * DEPTH;
{{ fetch_stage("        ", "next") }}

        #for k in range(0, tile.depth, unit.k)
            {
            #for n in range(across)
                #set column = "(my_across * %du + %du)" % (across * unit.n, n * unit.n)
                let right{{ n }} = subgroupMatrixLoad<Right, {{ "col_major" if b_by_depth else "row_major" }}>(
                    &tiles, B_START + {{ "%s * B_PITCH + %du" % (column, k) if b_by_depth else "%du * B_PITCH + %s" % (k, column) }} / SLOT, B_PITCH);
            #endfor
            #for m in range(down)
                #set row = "(my_down * %du + %du)" % (unit.m, m * tile.down * unit.m)
                let left{{ m }} = subgroupMatrixLoad<Left, {{ "row_major" if a_by_depth else "col_major" }}>(
                    &tiles, {{ "%s * A_PITCH + %du" % (row, k) if a_by_depth else "%du * A_PITCH + %s" % (k, row) }} / SLOT, A_PITCH);
                #for n in range(across)
                sums{{ m }}_{{ n }} = subgroupMatrixMultiplyAccumulate(left{{ m }}, right{{ n }}, sums{{ m }}_{{ n }});
                #endfor
            #endfor
            }
        #endfor
            workgroupBarrier();
        }
        if !rescale(thread) { break; }
    #for m in range(down)
        #for n in range(across)
        sums{{ m }}_{{ n }} = Sums();
        #endfor
    #endfor
    }

    // Threads cannot look into a subgroup matrix, so the sums reach them through workgroup memory, a band at a time.
#set band, vec4s = tile.down * unit.m, tile.width // 4
#set count = band * vec4s // tile.threads
    let column = left + thread % {{ vec4s }}u * 4u;
#for m in range(down)
    {
    #for n in range(across)
        subgroupMatrixStore<row_major>(
            &tiles, my_down * {{ unit.m }}u * SUMS_PITCH + my_across * {{ across * unit.n // 4 }}u + {{ n * unit.n // 4 }}u, sums{{ m }}_{{ n }}, SUMS_PITCH);
    #endfor
        workgroupBarrier();
    #for i in range(count)
        let row{{ i }} = top + {{ m * band }}u + {{ row_of(i, 1, vec4s) }};
        let sums{{ i }} = bitcast<vec4f>(tiles[{{ row_of(i, 1, vec4s) }} * SUMS_PITCH + thread % {{ vec4s }}u]);
        let values{{ i }} = finish(row{{ i }}, column, sums{{ i }} / scale);
    #endfor
    #for i in range(count)
        put(row{{ i }}, column, values{{ i }});
    #endfor
        workgroupBarrier();
    }
#endfor
}
