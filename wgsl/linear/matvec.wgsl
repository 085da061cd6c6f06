// A projection of one token or a few, which is bound by reading the weights.
//
// LANES threads share a tile of tokens and 4 * ROW_VECS rows. They take the blocks of those rows in turn, and add up
// their sums once, at the end: by shuffles within a subgroup, and then through workgroup memory. One lane per row
// needs neither.
// Codes are multiplied as they are. A group's scale and offset come in once, through the sum of its x.
// A folded RMSNorm multiplies x by the gain on the way in, and the sums by 1/rms on the way out.

#if subgroup > 1
enable subgroups;
#endif

#include "common/bindings.wgsl"
#include "linear/weights.wgsl"
#include "linear/output.wgsl"
#if prologue
#include "linear/prologue.wgsl"
#endif

#set normed = eps is not none
#set vec4s_per_load = format.vec4s_per_load
#set vec4s_per_group = [format.group // 4 or 8, 8] | min
const THREADS = {{ threads }}u;
const LANES = {{ lanes }}u;
const SUBGROUP = {{ subgroup }}u;
const TILE = {{ tile }}u;
const ROW_VECS = {{ row_vecs }}u;

#if lanes > subgroup
var<workgroup> shared_sums: array<array<vec4f, THREADS / SUBGROUP>, TILE * ROW_VECS>;
var<workgroup> shared_squares: array<array<f32, THREADS / SUBGROUP>, TILE>;
#endif

#macro total(entries, first, count, step)
{%- for i in range(0, count, step) %}{{ " + " if i }}{{ entries }}[{{ first }} + {{ i }}u]{% endfor -%}
#endmacro

fn inverse_rms(squares: f32) -> f32 {
    return {{ "inverseSqrt(squares / %d.0 + %r)" % (width, eps) if normed else "1.0" }};
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) index: u32) {
    // With several tokens, loading x costs more than loading the weights. So only ADJACENT lanes of a row are
    // neighbours. The next threads take other rows, and read the same x.
    const ADJACENT = {{ adjacent }}u;
    const ROW_GROUPS = THREADS / LANES;
    let thread = index / ADJACENT % ROW_GROUPS * LANES + index / (ADJACENT * ROW_GROUPS) * ADJACENT + index % ADJACENT;
    let live = live_tokens(group.z);
    let token = group.x * TILE;
    if token >= live { return; }
    {{ "prologue(thread, group.y == 0u);" if prologue }}
    let lane = thread % LANES;
    let row = (group.y * (THREADS / LANES) + thread / LANES) * 4u * ROW_VECS;
#for r in range(4 * row_vecs)
    let row{{ r }} = min(row + {{ r }}u, ROWS - 1u);
    var words{{ r }}: vec4u;
#endfor
#for t in range(tile)
    let at{{ t }} = group.z * TOKENS + min(token + {{ t }}u, live - 1u);
    var squares{{ t }} = 0.0;
    #for s in range(row_vecs)
    var sums{{ t }}_{{ s }} = vec4f();
    #endfor
#endfor

    for (var block = lane; block < BLOCKS; block += LANES) {
    #for vec4s in range(8) | batch(vec4s_per_group)
        {
        #for t in range(tile)
            var x_sum{{ t }} = vec4f();
            #for s in range(row_vecs)
            var dots{{ t }}_{{ s }} = vec4f();
            #endfor
        #endfor
        #for col4 in vec4s
            {
            #for r in range(4 * row_vecs) if col4 % vec4s_per_load == 0
                words{{ r }} = load_words(row{{ r }}, block, {{ col4 }}u);
            #endfor
            #for s in range(row_vecs)
                let w{{ s }} = transpose(mat4x4f(
                #for r in range(4 * s, 4 * s + 4)
                    decode(words{{ r }}, {{ col4 }}u),
                #endfor
                ));
            #endfor
            #for t in range(tile)
                var x{{ t }} = x_vec4(at{{ t }}, 0u, block * 8u + {{ col4 }}u);
                #if normed
                squares{{ t }} += dot(x{{ t }}, x{{ t }});
                x{{ t }} *= gain_vec4(0u, 0u, block * 8u + {{ col4 }}u);
                #endif
                x_sum{{ t }} += x{{ t }};
                #for s in range(row_vecs)
                dots{{ t }}_{{ s }} = multiply_add(w{{ s }}, x{{ t }}, dots{{ t }}_{{ s }});
                #endfor
            #endfor
            }
        #endfor
        #for s in range(row_vecs)
            #if format.group
            let affines{{ s }} = transpose(mat4x2f(
                #for r in range(4 * s, 4 * s + 4)
                load_dequant(row{{ r }}, block, {{ vec4s[0] }}u),
                #endfor
            ));
            #endif
            #for t in range(tile)
                #if format.group
            sums{{ t }}_{{ s }} += dots{{ t }}_{{ s }} * affines{{ s }}[0] + dot(x_sum{{ t }}, vec4f(1.0)) * affines{{ s }}[1];
                #else
            sums{{ t }}_{{ s }} += dots{{ t }}_{{ s }};
                #endif
            #endfor
        #endfor
        }
    #endfor
    }

#for t in range(tile)
    #for distance in (1, 2, 4, 8, 16, 32, 64) if distance < subgroup
        #if normed
    squares{{ t }} += subgroupShuffleXor(squares{{ t }}, {{ distance }}u);
        #endif
        #for s in range(row_vecs)
    sums{{ t }}_{{ s }} += subgroupShuffleXor(sums{{ t }}_{{ s }}, {{ distance }}u);
        #endfor
    #endfor
    if lane % SUBGROUP == 0u && token + {{ t }}u < live {
    #if lanes > subgroup
        shared_squares[{{ t }}][thread / SUBGROUP] = squares{{ t }};
        #for s in range(row_vecs)
        shared_sums[{{ t * row_vecs + s }}][thread / SUBGROUP] = sums{{ t }}_{{ s }};
        #endfor
    #else
        #for s in range(row_vecs)
        write_output(at{{ t }}, row + {{ 4 * s }}u, sums{{ t }}_{{ s }} * inverse_rms(squares{{ t }}));
        #endfor
    #endif
    }
#endfor

#if lanes > subgroup
    let mine = (thread - lane) / SUBGROUP;  // the first entry of these rows' lanes
    workgroupBarrier();
    #if lanes // subgroup > 8
    // Eight lanes each add up an eighth, since one alone would take as long as the rest of the kernel.
    if lane < 8u {
        for (var task = 0u; task < TILE * ROW_VECS; task++) {
            shared_sums[task][mine + lane] = {{ total("shared_sums[task]", "mine + lane", lanes // subgroup, 8) }};
        }
        for (var t = 0u; t < TILE; t++) {
            shared_squares[t][mine + lane] = {{ total("shared_squares[t]", "mine + lane", lanes // subgroup, 8) }};
        }
    }
    workgroupBarrier();
    #endif
    #set left = [lanes // subgroup, 8] | min
    for (var task = lane; task < min(TILE, live - token) * ROW_VECS; task += LANES) {
        let sums = {{ total("shared_sums[task]", "mine", left, 1) }};
        let squares = {{ total("shared_squares[task / ROW_VECS]", "mine", left, 1) }};
        write_output(at0 + task / ROW_VECS, row + task % ROW_VECS * 4u, sums * inverse_rms(squares));
    }
#endif
}
