// The input of a matvec, where that is a formula of a normalised branch and the residual, as in Gemma.
//
// Each workgroup works it out for itself, which spares a dispatch. The first also stores it, for later layers.

const BRANCH_VEC4S = {{ width // 4 }}u;

var<private> branch_factor: f32;
var<workgroup> branch_squares: array<f32, {{ threads }}>;

fn input_of(at: u32, column: u32, y0: f32, y1: f32) -> f32 { return {{ prologue.formula }}; }

fn x_vec4(at: u32, part: u32, col4: u32) -> vec4f {
    let normed = branch_vec4(at, 0u, col4) * branch_factor * branch_gain_vec4(0u, 0u, col4);
    let residual = residual_vec4(at, 0u, col4);
    return vec4f(
    #for i in range(4)
        input_of(at, col4 * 4u + {{ i }}u, normed[{{ i }}], residual[{{ i }}]),
    #endfor
    );
}

// All of a workgroup's threads must call this before x_vec4.
fn prologue(thread: u32, storing: bool) {
    var squares = vec4f();
#for first in range(0, width // 4, threads)
    let branch{{ first }} = branch_vec4(0u, 0u, min({{ first }}u + thread, BRANCH_VEC4S - 1u));
    if {{ first }}u + thread < BRANCH_VEC4S { squares += branch{{ first }} * branch{{ first }}; }
#endfor
    branch_squares[thread] = dot(squares, vec4f(1.0));
    workgroupBarrier();
    var totals = vec4f();
#for i in range(0, threads, 4)
    totals += vec4f({% for j in range(i, i + 4) %}branch_squares[{{ j }}], {% endfor %});
#endfor
    branch_factor = inverseSqrt(dot(totals, vec4f(1.0)) / {{ width }}.0 + {{ prologue.eps }});
    if storing {
        for (var col4 = thread; col4 < BRANCH_VEC4S; col4 += {{ threads }}u) {
            set_input_vec4(0u, 0u, col4, x_vec4(0u, 0u, col4));
        }
    }
}
