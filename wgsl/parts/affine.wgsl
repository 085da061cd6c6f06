// The scale and offset of the group that a quad belongs to: weight = code * scale + offset.
fn load_affine(row: u32, block: u32, quad: u32) -> vec2f {
#if format.group
    let group = (block * 32u + quad * 4u) / {{ format.group }}u;
    return unpack2x16float(weights[row * ROW_LOADS + {{ format.code_words(width) // 4 }}u + group / 4u][group % 4u]);
#else
    return vec2f(1.0, 0.0);
#endif
}
