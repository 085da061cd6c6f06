// Samples a token and sets up the next step. One workgroup for each sequence, and no sort.
//
// A token's depth is how far its score lies below the best, after the temperature, as a 24-bit number that
// covers 32 nats. Top-k, top-p and min-p each come down to a limit on depth, and the first two find theirs
// with histograms, 8 bits at a time. A slice whose best token is too deep is never read.

#include "common/bindings.wgsl"
#include "common/hash.wgsl"
#include "sampling/scores.wgsl"

{{ bind.counts }} counts: array<u32>;
{{ bind.places }} places: array<u32>;  // the cursors, which this kernel moves
{{ bind.next_ids }} next_ids: array<u32>;
{{ bind.results }} results: array<vec2u>;  // see Sampler in py/jird/graph/sampling.py

const STEPS = {{ steps }}u;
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
var<workgroup> sixteens: array<atomic<u32>, 16>;  // the sums of so many bins, to find one in 32 steps
var<private> thread: u32;
var<private> best: f32;
var<private> my_best: f32;  // among this thread's slices
var<private> inverse_temperature: f32;

fn best_of(slice: u32) -> f32 { return summaries[summary_at(BEST_SCORE, slice)]; }

fn nats(score: vec4f) -> vec4f { return min(best - score, vec4f(64.0 / inverse_temperature)) * inverse_temperature; }

fn depths(score: vec4f) -> vec4u { return min(vec4u(nats(score) * STEPS_PER_NAT), vec4u(TOO_DEEP)); }

fn depth(score: f32) -> u32 { return depths(vec4f(score)).x; }

// The first of this thread's slices, from `start` on, that has a token within `limit`. Threads look for theirs
// before any reads one, so that those of a subgroup read together rather than in turn.
fn next_slice(start: u32, limit: u32) -> u32 {
    var slice = select(SLICES, start, depth(my_best) <= limit);
    for (; slice < SLICES && depth(best_of(slice)) > limit; slice += THREADS) {}
    return slice;
}

fn add_to_bin(bin: u32, amount: u32) {
    atomicAdd(&bins[bin], amount);
    atomicAdd(&sixteens[bin / 16u], amount);
}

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
fn find_limit(limit: u32, goal: u32, measure: u32, unit_mass: f32) -> u32 {
    var low = 0u;
    var high = limit;
    var missing = goal;
    for (var level = 0u; level < select(3u, 1u, measure == SLICE_BESTS); level++) {
        let shift = 16u - 8u * level;
        workgroupBarrier();
        atomicStore(&bins[thread], 0u);
        atomicStore(&sixteens[thread % 16u], 0u);
        workgroupBarrier();
        for (var slice = next_slice(thread, high); slice < SLICES; slice = next_slice(slice + THREADS, high)) {
            if measure == SLICE_BESTS {
                add_to_bin(depth(best_of(slice)) >> shift, 1u);
                continue;
            }
            for (var col4 = slice * 8u; col4 < slice * 8u + 8u; col4++) {
                let deep = depths(scores[tokens_at(col4)]);
                if all(deep > vec4u(high)) { continue; }
                let mass = vec4u(exp(-nats(scores[tokens_at(col4)])) * unit_mass + 0.5);
            #for lane in "xyzw"
                if deep.{{ lane }} >= low && deep.{{ lane }} <= high {
                    add_to_bin((deep.{{ lane }} - low) >> shift, select(1u, mass.{{ lane }}, measure == TOKEN_MASS));
                }
            #endfor
            }
        }
        workgroupBarrier();
        var bin = 0u;
        for (; bin < 240u && atomicLoad(&sixteens[bin / 16u]) < missing; bin += 16u) {
            missing -= atomicLoad(&sixteens[bin / 16u]);
        }
        for (; bin < 255u && atomicLoad(&bins[bin]) < missing; bin++) { missing -= atomicLoad(&bins[bin]); }
        low += bin << shift;
        high = min(high, low + (1u << shift) - 1u);
    }
    return high;
}

fn mass_within(limit: u32) -> f32 {
    var mass = 0.0;
    for (var slice = next_slice(thread, limit); slice < SLICES; slice = next_slice(slice + THREADS, limit)) {
        for (var col4 = slice * 8u; col4 < slice * 8u + 8u; col4++) {
            mass += dot(exp(-nats(scores[tokens_at(col4)])), vec4f(depths(scores[tokens_at(col4)]) <= vec4u(limit)));
        }
    }
    return reduce(Pick(mass, 0u), true).score;
}

// -log(-log(1 - u)). The winners have a tiny u, where a GPU's log is coarse and the series is not.
fn gumbel(bits: u32) -> f32 {
    let u = min((f32(bits) + 0.5) / 4294967296.0, 0.9999999);
    return -log(select(-log(1.0 - u), u * (1.0 + u * (0.5 + u * (1.0 / 3.0 + u * 0.25))), u < 0.04));
}

// The likeliest token of a slice that is less likely than `after`.
fn likeliest_in(slice: u32, after: Pick) -> Pick {
    var pick = Pick(ABSENT, FAILED);
#for i in range(8)
    let logits{{ i }} = raw_logits(slice * 8u + {{ i }}u);
#endfor
#for i in range(32)
    let candidate{{ i }} = Pick(logits{{ i // 4 }}[{{ i % 4 }}], slice * 32u + {{ i }}u);
    if better(candidate{{ i }}, after).token != candidate{{ i }}.token { pick = better(pick, candidate{{ i }}); }
#endfor
    return pick;
}

// The same among this thread's slices. Of those that lie wholly below `after`, only the best is read.
fn next_likeliest(after: Pick) -> Pick {
    var pick = Pick(ABSENT, FAILED);
    var unread = Pick(ABSENT, FAILED);  // a slice, in place of a token
    for (var slice = thread; slice < SLICES; slice += THREADS) {
        let top = summaries[summary_at(TOP_LOGIT, slice)];
        if top >= after.score { pick = better(pick, likeliest_in(slice, after)); } else { unread = better(unread, Pick(top, slice)); }
    }
    if unread.token == FAILED { return pick; }
    return better(pick, likeliest_in(unread.token, after));
}

// Writes the log-probabilities of `token` and of the likeliest tokens to the results, `plane` apart from `at` on.
fn report_logprobs(token: u32, alternatives: i32, at: u32, plane: u32) {
    var mine = next_likeliest(Pick(BROKEN, FAILED));
    let top = reduce(mine, false).score;
    var sum = 0.0;
    for (var slice = thread; slice < SLICES; slice += THREADS) {
        sum += summaries[summary_at(EXP_SUM, slice)] * exp(max(summaries[summary_at(TOP_LOGIT, slice)] - top, -80.0));
    }
    let log_sum = log(reduce(Pick(sum, 0u), true).score);
    if thread == 0u { results[at] = vec2u(token, bitcast<u32>(logits_at(sequence, min(token, VOCABULARY - 1u)) - top - log_sum)); }
    for (var rank = 1; rank <= alternatives; rank++) {
        let pick = reduce(mine, false);
        if thread == 0u { results[at + u32(rank) * plane] = vec2u(pick.token, bitcast<u32>(pick.score - top - log_sum)); }
        if pick.token == mine.token { mine = next_likeliest(pick); }
    }
}

@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) groups: vec3u, @builtin(local_invocation_index) index: u32,
) {
    thread = index;
    sequence = group.z;
    let settings = all_settings[group.z];
    let place = sequence * {{ place_words }}u;
    let cursor = Cursor(places[place], places[place + 1u]);
    let position = cursor.position + cursor.length;
    let greedy = settings.temperature == 0.0;
    inverse_temperature = 1.0 / select(settings.temperature, 1.0, greedy);

    my_best = ABSENT;
    for (var slice = thread; slice < SLICES; slice += THREADS) { my_best = max(my_best, best_of(slice)); }
    best = reduce(Pick(my_best, FAILED), false).score;

    var limit = 0u;
    if !greedy {
        limit = TOO_DEEP - 1u;
        if settings.top_k > 0u {
            // The k-th best slice bounds the k-th best token, and rules most slices out.
            limit = find_limit(limit, settings.top_k, SLICE_BESTS, 0.0);
            limit = find_limit(limit, settings.top_k, TOKEN_COUNT, 0.0);
        }
        if settings.top_p < 1.0 {
            limit = find_limit(limit, max(u32(settings.top_p * WHOLE_MASS), 1u), TOKEN_MASS, WHOLE_MASS / mass_within(limit));
        }
        if settings.min_p > 0.0 { limit = min(limit, u32(max(-log(settings.min_p), 0.0) * STEPS_PER_NAT)); }
    }

    // Adding Gumbel noise and taking the largest samples from the softmax.
    let stream = scramble(scramble(settings.seed) ^ position);
    var pick = Pick(ABSENT, FAILED);
    for (var slice = next_slice(thread, limit); slice < SLICES; slice = next_slice(slice + THREADS, limit)) {
        for (var col4 = slice * 8u; col4 < slice * 8u + 8u; col4++) {
            let deep = depths(scores[tokens_at(col4)]);
            if all(deep > vec4u(limit)) { continue; }
            for (var i = 0u; i < 4u; i++) {
                let noise = select(gumbel(scramble(scramble(col4 * 4u + i) ^ stream)), 0.0, greedy);
                if deep[i] <= limit { pick = better(pick, Pick(noise - nats(scores[tokens_at(col4)])[i], col4 * 4u + i)); }
            }
        }
    }
    let token = select(reduce(pick, false).token, FAILED, best >= BROKEN);
    let result = sequence * STEPS + position % STEPS;
    if settings.alternatives >= 0 { report_logprobs(token, settings.alternatives, groups.z * STEPS + result, groups.z * STEPS); }

    storageBarrier();  // every thread has read the cursor
    if thread == 0u && cursor.length > 0u {
        if token != FAILED { counts[tokens_at(0u) * 4u + token] += 2u; }
        next_ids[sequence] = token;
        results[result] = vec2u(position, token);
        places[place] = position;
        places[place + 1u] = 1u;
    }
}
