// Replaces the beams with the best of their alternatives. See SelectBeams in py/jird/graph/beams.py.
//
// One thread chooses, and then all of them move the page tables.

#include "common/bindings.wgsl"

const PLACES = {{ batch }}u;
const PLACE_WORDS = {{ place_words }}u;
const STEPS = {{ steps }}u;
const STOP_IDS = {{ stop_ids }}u;
const THREADS = 64u;

struct State { shared_tokens: u32, stop_ids: array<u32, STOP_IDS>, scores: array<f32, PLACES> }

{{ bind.results }} results: array<vec2u>;  // [plane][place][step]
{{ bind.places }} places: array<u32>;
{{ bind.next_ids }} next_ids: array<u32>;
{{ bind.state }} state: State;

var<workgroup> parents: array<u32, PLACES>;

fn result_at(plane: u32, place: u32) -> u32 { return (plane * PLACES + place) * STEPS + places[0] % STEPS; }

fn row_at(place: u32, key: u32) -> u32 { return place * PLACE_WORDS + 3u + key; }

// The first plane, from this one on, in which a beam's alternative is no stop token.
fn next_plane(beam: u32, first: u32) -> u32 {
    for (var plane = first; plane < first + STOP_IDS; plane++) {
        var stops = false;
        for (var i = 0u; i < STOP_IDS; i++) { stops |= state.stop_ids[i] == results[result_at(plane, beam)].x; }
        if !stops { return plane; }
    }
    return first + STOP_IDS;
}

// Each beam's alternatives are in order, so this is a merge of sorted lists.
fn choose(width: u32) {
    let scores = state.scores;
    var planes: array<u32, PLACES>;
    for (var beam = 0u; beam < width; beam++) { planes[beam] = next_plane(beam, 2u); }
    for (var place = 0u; place < width; place++) {
        var parent = 0u;
        var best = 0.0;
        for (var beam = 0u; beam < width; beam++) {
            let score = scores[beam] + bitcast<f32>(results[result_at(planes[beam], beam)].y);
            if beam == 0u || score > best {
                parent = beam;
                best = score;
            }
        }
        let token = results[result_at(planes[parent], parent)].x;
        planes[parent] = next_plane(parent, planes[parent] + 1u);
        parents[place] = parent;
        state.scores[place] = best;
        next_ids[place] = token;
        results[result_at(1u, place)] = vec2u(token, bitcast<u32>(f32(parent)));
    }
}

@compute @workgroup_size(THREADS)
fn main(@builtin(local_invocation_index) thread: u32) {
    var width = 0u;
    for (var place = 0u; place < PLACES; place++) { width += places[place * PLACE_WORDS + 1u]; }
    if thread == 0u { choose(width); }
    workgroupBarrier();
    for (var key = state.shared_tokens + thread; key < places[0]; key += THREADS) {
        var rows: array<u32, PLACES>;
        for (var place = 0u; place < width; place++) { rows[place] = places[row_at(parents[place], key)]; }
        for (var place = 0u; place < width; place++) { places[row_at(place, key)] = rows[place]; }
    }
}
