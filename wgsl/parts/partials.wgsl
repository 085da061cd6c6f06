// While decoding, a long context is split over workgroups. Each leaves a partial softmax for each head:
// the quads of its unnormalised output, then (largest score, sum of shares, 0, 0).

#include "parts/reach.wgsl"

#if splits > 1
{{ bind.partials }} partials: array<vec4f>;
#endif

const QUADS = {{ (size + 3) // 4 }}u;
const SPLITS = {{ splits }}u;
const TILE = 64u;

// How many keys are read from the cache. A new one that the kernel itself prepares is not among them.
fn cached_keys(batch: u32) -> u32 {
    let position = cursors[batch].position;
    return {{ "position" if steps[1:] else "end_key(batch, position)" }} - first_key(position);
}

// The keys in each split: whole tiles, and as few as cover them all.
fn split_size(keys: u32) -> u32 {
    return max((keys + SPLITS * TILE - 1u) / (SPLITS * TILE), 1u) * TILE;
}

// The splits in use. The last also has the new token.
fn split_count(keys: u32) -> u32 {
    return min(keys / split_size(keys) + 1u, SPLITS);
}

fn partial(batch: u32, head: u32, split: u32) -> u32 {
    return ((batch * {{ heads }}u + head) * SPLITS + split) * (QUADS + 1u);
}
