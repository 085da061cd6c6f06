// While decoding, the context is split over workgroups. Each leaves a partial softmax for each head:
// the quads of its unnormalised output, then (largest score, sum of shares, 0, 0).
// Partial 0 is the new token's own. Partial s + 1 covers split s of the tokens before it.

{{ bind.partials }} partials: array<vec4f>;

const QUADS = {{ (size + 3) // 4 }}u;
const SPLITS = {{ splits }}u;
const TILE = 32u;

// The keys in each split: whole tiles, and as few as cover the context so far.
fn split_size(position: u32) -> u32 {
    return max((position + SPLITS * TILE - 1u) / (SPLITS * TILE), 1u) * TILE;
}

fn partial(batch: u32, head: u32, index: u32) -> u32 {
    return ((batch * {{ heads }}u + head) * (SPLITS + 1u) + index) * (QUADS + 1u);
}
