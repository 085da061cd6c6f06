// The scale and offset of the group that a vec4 belongs to: weight = level * scale + offset.

#if format.name == "codes"
#include "linear/entries.wgsl"
#endif

fn load_affine(row: u32, block: u32, col4: u32) -> vec2f {
#if format.group
    let group = (block * 32u + col4 * 4u) / {{ format.group }}u;
    let start = row * ROW_LOADS + {{ format.code_words(width) // 4 }}u;
    #if format.name != "codes"
    return unpack2x16float(weights[start + group / 4u][group % 4u]);
    #elif format.affine == "f32"
    let entries = weights[start + group / 2u];
    return bitcast<vec2f>(select(entries.xy, entries.zw, group % 2u == 1u));
    #elif format.entry_bytes == 4
    return entry_affine(weights[start + group / 4u][group % 4u]);
    #else
    let affine = entry_affine(weights[start + group / 8u][group / 2u % 4u] >> (group % 2u * 16u));
        #if format.affine == "nested"
    let factors = weights[start + {{ format.entry_words(width) // 4 }}u + block / 16u];
    return affine * bitcast<vec2f>(select(factors.xy, factors.zw, block / 8u % 2u == 1u));
        #else
    return affine;
        #endif
    #endif
#else
    return vec2f(1.0, 0.0);
#endif
}
