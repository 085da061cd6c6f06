// The functions of py/jird/graph/tensor.py, from which fused formulas are built.

fn add(a: f32, b: f32) -> f32 { return a + b; }

fn mul(a: f32, b: f32) -> f32 { return a * b; }

// On Metal an overflowing exp gives NaN, hence the clamp.
fn silu(x: f32) -> f32 { return x / (1.0 + exp(min(-x, 80.0))); }
