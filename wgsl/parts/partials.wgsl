// While decoding, a long context is split over workgroups. Each leaves a partial softmax for each head:
// the quads of its unnormalised output, then (largest score, sum of shares, 0, 0).

#if splits > 1
{{ bind.partials }} partials: array<vec4f>;
#endif

const QUADS = {{ (size + 3) // 4 }}u;
const SPLITS = {{ splits }}u;
const TILE = 64u;

// The keys in each split: whole tiles, and as few as cover the context so far.
fn split_size(position: u32) -> u32 {
    return max((position + SPLITS * TILE - 1u) / (SPLITS * TILE), 1u) * TILE;
}

// The splits in use. The last also has the new token.
fn split_count(position: u32) -> u32 {
    return min(position / split_size(position) + 1u, SPLITS);
}

fn partial(batch: u32, head: u32, split: u32) -> u32 {
    return ((batch * {{ heads }}u + head) * SPLITS + split) * (QUADS + 1u);
}
