// While decoding, a long context is split over workgroups. Each leaves a partial softmax for each head:
// the vec4s of its unnormalised output, then (largest score, sum of probabilities, 0, 0).

#include "attention/mask.wgsl"

#if splits > 1
{{ bind.partials }} partials: array<vec4f>;
#endif

const VEC4S = {{ (size + 3) // 4 }}u;
const SPLITS = {{ splits }}u;
const TILE = {{ tile_keys }}u;

// How many keys are read from the cache. A new one that the kernel itself prepares is not among them.
fn cached_keys(batch: u32) -> u32 {
    let position = cursor_of(batch).position;
    return {{ "position" if steps[1:] else "end_key(batch, position)" }} - first_key(position);
}

// The splits in use: one for each tile, up to SPLITS. The last also has the new token, if this kernel prepares it.
// Tuning.splits_for must launch at least as many.
fn split_count(keys: u32) -> u32 {
    return {{ "min(keys / TILE + 1u, SPLITS)" if steps[1:] else "clamp((keys + TILE - 1u) / TILE, 1u, SPLITS)" }};
}

// Where a split starts among the keys. The tiles are divided evenly, so that every split has some.
fn split_start(keys: u32, split: u32) -> u32 {
    let tiles = max((keys + TILE - 1u) / TILE, SPLITS);
    return min(split * tiles / SPLITS * TILE, keys);
}

fn partial(batch: u32, head: u32, split: u32) -> u32 {
    return ((batch * {{ heads }}u + head) * SPLITS + split) * (VEC4S + 1u);
}
