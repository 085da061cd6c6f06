// The type of the values that a matmul keeps in workgroup memory. Its sums are f32 either way.
//
// Activations may be too large for f16, and gradients too small. That is rare, so a workgroup first takes them as they
// are, and notes the largest. If that did not fit, it multiplies again with all of them scaled by a power of two.

#if half
alias Staged = vec4h;

var<private> scale = 1.0;  // the sums come out multiplied by this
var<private> peak: vec4f;
var<workgroup> shared_peak: atomic<u32>;
var<workgroup> repeats: u32;

fn stage_scaled(values: vec4f) -> Staged {
    peak = max(peak, abs(values));
    return Staged(values * scale);
}

// Whether the workgroup has to multiply again. All of its threads must call this.
fn rescale(thread: u32) -> bool {
    if thread == 0u { atomicStore(&shared_peak, 0u); }
    workgroupBarrier();
    atomicMax(&shared_peak, bitcast<u32>(max(max(peak.x, peak.y), max(peak.z, peak.w))));
    workgroupBarrier();
    let exponent = i32(atomicLoad(&shared_peak) >> 23u) - 127;
    let fits = scale != 1.0 || exponent == -127 || (exponent >= -8 && exponent <= 14);
    if !fits { scale = bitcast<f32>((min(14 - exponent, 126) + 127) << 23u); }
    if thread == 0u { repeats = u32(!fits); }
    return workgroupUniformLoad(&repeats) == 1u;
}
#else
alias Staged = vec4f;

const scale = 1.0;

fn stage_scaled(values: vec4f) -> Staged { return values; }

fn rescale(thread: u32) -> bool { return false; }
#endif
