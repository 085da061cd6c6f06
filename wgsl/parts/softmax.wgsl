// An online softmax keeps the largest score so far, and rescales its sums when that grows.

const LOWEST = -1e30;  // stands for minus infinity, which WGSL may not assume

// exp(score - largest), with the argument clamped for Metal's sake.
fn relative(score: vec4f, largest: vec4f) -> vec4f {
    return exp(max(score - largest, vec4f(-80.0)));
}
