// Decodes a group's entry, from the low bits of a word. py/jird/graph/formats.py lists the kinds.

// Checkpoints have scales below the least normal f16, which `unpack2x16float` may read as zero.
fn exact_halves(word: u32) -> vec2f {
    let halves = vec2u(word, word >> 16u);
    let small = vec2f(halves & vec2u(0x3ffu)) * 0x1p-24f;
    let subnormal = select(small, -small, (halves & vec2u(0x8000u)) != vec2u());
    return select(unpack2x16float(word), subnormal, (halves & vec2u(0x7c00u)) == vec2u());
}

#if format.affine != "f32"
// (scale, offset). Those of a nested entry are yet to be multiplied by its run's factors.
fn entry_affine(entry: u32) -> vec2f {
    #if format.affine == "f16"
    return exact_halves(entry);
    #elif format.affine == "bf16"
    return bitcast<vec2f>(vec2u(entry << 16u, entry & 0xffff0000u));
    #elif format.affine == "zero"
    return exact_halves(entry).x * vec2f(1.0, -f32(entry >> 16u));
    #elif format.affine == "centred"
    return exact_halves(entry).x * vec2f(1.0, -{{ format.middle }}.0);
    #else
    return vec2f(bitcast<vec2i>(vec2u(entry << 24u, entry << 16u)) >> vec2u(24u));
    #endif
}
#endif
