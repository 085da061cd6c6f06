// Sorts the slots of a step into tiles by their expert. One workgroup does it all.
// The order within an expert varies from run to run, and no result depends on it.

#include "common/bindings.wgsl"
#include "experts/routes.wgsl"
#include "experts/tile.wgsl"

const THREADS = 256u;
const EXPERTS = {{ experts }}u;
const SLOTS = {{ slots }}u;
const TILES = {{ tile_count }}u;

var<workgroup> counts: array<atomic<u32>, EXPERTS>;
var<workgroup> tiles_of: array<u32, EXPERTS>;
var<workgroup> next_place: array<atomic<u32>, EXPERTS>;  // counted through the slots of all tiles

fn is_live(slot: u32) -> bool {
    let at = slot / {{ top_k }}u;
    return at % TOKENS < live_tokens(at / TOKENS);
}

@compute @workgroup_size(THREADS)
fn main(@builtin(local_invocation_index) thread: u32) {
    for (var tile = thread; tile < TILES; tile += THREADS) { tiles[tile].count = 0u; }
    for (var expert = thread; expert < EXPERTS; expert += THREADS) { atomicStore(&counts[expert], 0u); }
    workgroupBarrier();
    for (var slot = thread; slot < SLOTS; slot += THREADS) {
        if is_live(slot) { atomicAdd(&counts[expert_of(slot)], 1u); }
    }
    workgroupBarrier();
    for (var expert = thread; expert < EXPERTS; expert += THREADS) {
        tiles_of[expert] = (atomicLoad(&counts[expert]) + TILE_SLOTS - 1u) / TILE_SLOTS;
    }
    storageBarrier();
    workgroupBarrier();

    for (var expert = thread; expert < EXPERTS; expert += THREADS) {
        var first = 0u;
        for (var earlier = 0u; earlier < expert; earlier++) { first += tiles_of[earlier]; }
        atomicStore(&next_place[expert], first * TILE_SLOTS);
        for (var i = 0u; i < tiles_of[expert]; i++) {
            tiles[first + i].expert = expert;
            tiles[first + i].count = min(atomicLoad(&counts[expert]) - i * TILE_SLOTS, TILE_SLOTS);
        }
    }
    workgroupBarrier();

    for (var slot = thread; slot < SLOTS; slot += THREADS) {
        if is_live(slot) {
            let place = atomicAdd(&next_place[expert_of(slot)], 1u);
            tiles[place / TILE_SLOTS].slots[place % TILE_SLOTS] = slot;
        }
    }
}
