// What delta_chunks.wgsl leaves for delta_scan.wgsl. A chunk's rows are its keys and then its queries.

const CHUNK = {{ chunk }}u;

struct Chunk {
    of_errors: array<array<f32, 2u * CHUNK>, CHUNK>,  // [token][row]: that error's part in a key's update, or an output
    of_state: array<f32, 2u * CHUNK>,  // what a row's product with the state is multiplied by
    decay: f32,  // over the whole chunk
}

fn chunk_index(batch: u32, head: u32, token: u32) -> u32 {
    return (batch * {{ heads }}u + head) * ((TOKENS + CHUNK - 1u) / CHUNK) + token / CHUNK;
}
