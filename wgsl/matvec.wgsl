// A projection of one token or a few, which is bound by reading the weights.
//
// A team of threads takes four rows and a tile of tokens. Its lanes take the blocks of those rows in turn,
// and add up their sums once, at the end. A team of one needs no barrier.
// A folded RMSNorm multiplies x by the gain on the way in, and the sums by 1/rms on the way out.

#include "parts/bindings.wgsl"
#include "parts/weights.wgsl"
#include "parts/finish.wgsl"

const THREADS = 64u;
const TEAM = {{ team }}u;
const TILE = {{ tile }}u;

struct Total { sums: vec4f, squares: f32 }

#if team > 1
var<workgroup> totals: array<array<Total, THREADS>, TILE>;
#endif

fn normalised(total: Total) -> vec4f {
    return total.sums{{ " * inverseSqrt(total.squares / %d.0 + %r)" % (width, eps) if eps is not none }};
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let live = live_tokens(group.z);
    let token = group.x * TILE;
    if token >= live { return; }
    let lane = thread % TEAM;
    let row = (group.y * (THREADS / TEAM) + thread / TEAM) * 4u;
    let rows = min(row + vec4u(0u, 1u, 2u, 3u), vec4u(ROWS - 1u));
#for t in range(tile)
    let at{{ t }} = group.z * TOKENS + min(token + {{ t }}u, live - 1u);
    var total{{ t }} = Total();
#endfor

    for (var block = lane; block < BLOCKS; block += TEAM) {
    #for r in range(4)
        var affine{{ r }}: vec2f;
        var words{{ r }}: vec4u;
    #endfor
    #for quad in range(8)
        {
        #for r in range(4) if quad * 4 % (format.group or 32) == 0
            affine{{ r }} = load_affine(rows[{{ r }}], block, {{ quad }}u);
        #endfor
        #for r in range(4) if quad % (32 // format.bits) == 0
            words{{ r }} = load_words(rows[{{ r }}], block, {{ quad }}u);
        #endfor
            let w = mat4x4f(
            #for r in range(4)
                decode(words{{ r }}, {{ quad }}u, affine{{ r }}),
            #endfor
            );
        #if eps is not none
            let gain = gain_quad(0u, 0u, block * 8u + {{ quad }}u);
        #endif
        #for t in range(tile)
            let x{{ t }} = x_quad(at{{ t }}, 0u, block * 8u + {{ quad }}u);
            #if eps is none
            total{{ t }}.sums += x{{ t }} * w;
            #else
            total{{ t }}.sums += (x{{ t }} * gain) * w;
            total{{ t }}.squares += dot(x{{ t }}, x{{ t }});
            #endif
        #endfor
        }
    #endfor
    }

#if team == 1
    #for t in range(tile)
    if token + {{ t }}u < live { finish(at{{ t }}, row, normalised(total{{ t }})); }
    #endfor
#else
    #for t in range(tile)
    totals[{{ t }}][thread] = total{{ t }};
    #endfor
    workgroupBarrier();
    for (var t = lane; t < min(TILE, live - token); t += TEAM) {
        var total = Total();
        for (var i = 0u; i < TEAM; i++) {
            total.sums += totals[t][thread - lane + i].sums;
        #if eps is not none
            total.squares += totals[t][thread - lane + i].squares;
        #endif
        }
        finish(at0 + t, row, normalised(total));
    }
#endif
}
