// Draws a token and sets up the next step. One workgroup, and no sort.
//
// A token's depth is how far its score lies below the best, after the temperature, as a 24-bit number that
// covers 32 nats. Top-k, top-p and min-p each come down to a limit on depth, and the first two find theirs
// with histograms, 8 bits at a time. A slice whose best token is too deep is never read.

#include "parts/sampling.wgsl"

{{ bind.counts }} counts: array<u32>;
{{ bind.cursor }} cursor: vec2u;  // (position, length)
{{ bind.next_id }} next_id: u32;
{{ bind.drawn }} drawn: array<u32>;

const THREADS = 256u;
const STEPS_PER_NAT = 524288.0;
const TOO_DEEP = 0x1000000u;
const WHOLE_MASS = 2147483648.0;  // a probability of 1, in a histogram
const FAILED = 0xffffffffu;

// What a histogram adds up.
const SLICE_BESTS = 0u;
const TOKEN_COUNT = 1u;
const TOKEN_MASS = 2u;

struct Pick { score: f32, token: u32 }

var<workgroup> picks: array<Pick, THREADS>;
var<workgroup> bins: array<atomic<u32>, THREADS>;
var<private> thread: u32;
var<private> best: f32;
var<private> coldness: f32;  // 1 / temperature

fn nats(score: f32) -> f32 { return min(best - score, 64.0 / coldness) * coldness; }

fn depth(score: f32) -> u32 { return min(u32(nats(score) * STEPS_PER_NAT), TOO_DEEP); }

fn better(a: Pick, b: Pick) -> Pick {
    if b.score > a.score || (b.score == a.score && b.token < a.token) { return b; }
    return a;
}

fn joined(a: Pick, b: Pick, summing: bool) -> Pick {
    if summing { return Pick(a.score + b.score, 0u); }
    return better(a, b);
}

// The best of the threads' picks, or the sum of their scores. Every thread gets it.
fn reduce(mine: Pick, summing: bool) -> Pick {
    workgroupBarrier();
    picks[thread] = mine;
    workgroupBarrier();
    var pick = mine;
    if thread < 16u {
        for (var i = 1u; i < 16u; i++) { pick = joined(pick, picks[i * 16u + thread], summing); }
        picks[thread] = pick;
    }
    workgroupBarrier();
    pick = picks[0];
    for (var i = 1u; i < 16u; i++) { pick = joined(pick, picks[i], summing); }
    return pick;
}

// The least depth within `limit` at which the tokens so far add up to `goal`; `limit` if they never do.
fn cut(limit: u32, goal: u32, measure: u32, unit_mass: f32) -> u32 {
    var low = 0u;
    var high = limit;
    var missing = goal;
    for (var level = 0u; level < select(3u, 1u, measure == SLICE_BESTS); level++) {
        let shift = 16u - 8u * level;
        workgroupBarrier();
        atomicStore(&bins[thread], 0u);
        workgroupBarrier();
        for (var slice = thread; slice < SLICES; slice += THREADS) {
            let least = depth(bests[slice]);
            if least > high { continue; }
            if measure == SLICE_BESTS {
                atomicAdd(&bins[least >> shift], 1u);
                continue;
            }
            for (var i = 0u; i < 32u; i++) {
                let score = scores[slice * 8u + i / 4u][i % 4u];
                let deep = depth(score);
                if deep >= low && deep <= high {
                    let amount = select(1u, u32(exp(-nats(score)) * unit_mass + 0.5), measure == TOKEN_MASS);
                    atomicAdd(&bins[(deep - low) >> shift], amount);
                }
            }
        }
        workgroupBarrier();
        var bin = 0u;
        for (; bin < THREADS - 1u; bin++) {
            let amount = atomicLoad(&bins[bin]);
            if amount >= missing { break; }
            missing -= amount;
        }
        low += bin << shift;
        high = min(high, low + (1u << shift) - 1u);
    }
    return high;
}

fn mass_within(limit: u32) -> f32 {
    var mass = 0.0;
    for (var slice = thread; slice < SLICES; slice += THREADS) {
        if depth(bests[slice]) > limit { continue; }
        for (var i = 0u; i < 32u; i++) {
            let score = scores[slice * 8u + i / 4u][i % 4u];
            if depth(score) <= limit { mass += exp(-nats(score)); }
        }
    }
    return reduce(Pick(mass, 0u), true).score;
}

// PCG's output permutation, as in py/jird/graph/sampling.py.
fn hash(seed: u32) -> u32 {
    var x = seed * 747796405u + 2891336453u;
    x = ((x >> ((x >> 28u) + 4u)) ^ x) * 277803737u;
    return (x >> 22u) ^ x;
}

// -log(-log(1 - u)). The winners have a tiny u, where a GPU's log is coarse and the series is not.
fn gumbel(bits: u32) -> f32 {
    let u = min((f32(bits) + 0.5) / 4294967296.0, 0.9999999);
    return -log(select(-log(1.0 - u), u * (1.0 + u * (0.5 + u * (1.0 / 3.0 + u * 0.25))), u < 0.04));
}

@compute @workgroup_size(THREADS)
fn main(@builtin(local_invocation_index) index: u32) {
    thread = index;
    let position = cursor.x + cursor.y;
    let greedy = settings.temperature == 0.0;
    coldness = 1.0 / select(settings.temperature, 1.0, greedy);

    var pick = Pick(ABSENT, FAILED);
    for (var slice = thread; slice < SLICES; slice += THREADS) { pick.score = max(pick.score, bests[slice]); }
    best = reduce(pick, false).score;

    var limit = 0u;
    if !greedy {
        limit = TOO_DEEP - 1u;
        if settings.top_k > 0u {
            // The k-th best slice bounds the k-th best token, and rules most slices out.
            limit = cut(limit, settings.top_k, SLICE_BESTS, 0.0);
            limit = cut(limit, settings.top_k, TOKEN_COUNT, 0.0);
        }
        if settings.top_p < 1.0 {
            limit = cut(limit, max(u32(settings.top_p * WHOLE_MASS), 1u), TOKEN_MASS, WHOLE_MASS / mass_within(limit));
        }
        if settings.min_p > 0.0 { limit = min(limit, u32(max(-log(settings.min_p), 0.0) * STEPS_PER_NAT)); }
    }

    // Adding Gumbel noise and taking the largest draws from the softmax.
    let stream = hash(hash(settings.seed) ^ position);
    pick = Pick(ABSENT, FAILED);
    for (var slice = thread; slice < SLICES; slice += THREADS) {
        if depth(bests[slice]) > limit { continue; }
        for (var token = slice * 32u; token < slice * 32u + 32u; token++) {
            let score = scores[token / 4u][token % 4u];
            if depth(score) > limit { continue; }
            pick = better(pick, Pick(select(gumbel(hash(hash(token) ^ stream)), 0.0, greedy) - nats(score), token));
        }
    }
    let token = select(reduce(pick, false).token, FAILED, best >= BROKEN);

    storageBarrier();  // every thread has read the cursor
    if thread == 0u {
        if token != FAILED { counts[token] += 2u; }
        next_id = token;
        drawn[position] = token;
        cursor = vec2u(position, 1u);
    }
}
