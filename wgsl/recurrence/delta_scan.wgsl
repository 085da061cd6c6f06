// The second half of the chunked delta rule: the state moves on a chunk at a time. delta_chunks.wgsl has the algebra.
//
// The columns of a head's matrix do not depend on each other, so a workgroup takes a few, and keeps them in workgroup
// memory. A thread takes four of those columns, for one key or one query of the chunk.

#include "common/bindings.wgsl"
#include "recurrence/head.wgsl"
#include "recurrence/chunk.wgsl"

const ACROSS = {{ columns // 4 }}u;
const KEY_HEADS = {{ heads // group }}u;  // in `qk`, the keys come after so many queries

{{ bind.chunks }} chunks: array<Chunk>;

var<workgroup> matrix: array<array<vec4f, 4u * ACROSS>, VEC4S>;  // four of its rows in each element
var<workgroup> errors: array<array<vec4f, ACROSS>, CHUNK>;
var<workgroup> updates: array<array<vec4f, ACROSS>, CHUNK>;

fn rows_at(i: u32, across: u32) -> mat4x4f {
    return mat4x4f({% for r in range(4) %}matrix[i][{{ r }}u * ACROSS + across], {% endfor %});
}

fn set_rows(i: u32, across: u32, rows: mat4x4f) {
#for r in range(4)
    matrix[i][{{ r }}u * ACROSS + across] = rows[{{ r }}];
#endfor
}

@compute @workgroup_size(2u * CHUNK * ACROSS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let cursor = cursor_of(group.z);
    let head = group.y;
    let key_head = key_head_of(head);
    let across = thread % ACROSS;
    let row = min(thread / ACROSS, 2u * CHUNK - 1u);
    let token = row % CHUNK;
    let col4 = group.x * ACROSS + across;
    let columns = min(col4 * 4u + vec4u(0u, 1u, 2u, 3u), vec4u(VALUES - 1u));
    let base = state_start(group.z, head);
    for (var i = row; i < VEC4S; i += 2u * CHUNK) {
        var stored = mat4x4f();
        if cursor.position > 0u {
            stored = mat4x4f({% for c in range(4) %}state[base + i * VALUES + columns[{{ c }}]], {% endfor %});
        }
        set_rows(i, across, transpose(stored));
    }

    for (var first = 0u; first < cursor.length; first += CHUNK) {
        let chunk = &chunks[chunk_index(group.z, head, first)];
        let last = group.z * TOKENS + cursor.length - 1u;
        let at = group.z * TOKENS + first;
        let mine = min(at + token, last);

        // These loads do not wait for the state, so they start before the barrier.
        let qk_head = key_head + select(0u, KEY_HEADS, row < CHUNK);
        let value = v_vec4(mine, head, min(col4, (VALUES - 1u) / 4u));
    #for t in range(chunk)
        let of_error{{ t }} = (*chunk).of_errors[{{ t }}][row];
    #endfor
        workgroupBarrier();

        var sums = vec4f();
    #for i in range((key_size + 3) // 4)
        sums = multiply_add(rows_at({{ i }}u, across), qk_vec4(mine, qk_head, {{ i }}u), sums);
    #endfor
        sums *= (*chunk).of_state[row];
        if row < CHUNK {
            errors[token][across] = value - sums;
            sums = vec4f();
        }
        workgroupBarrier();

    #for t in range(chunk)
        sums += of_error{{ t }} * errors[{{ t }}][across];
    #endfor
        if row < CHUNK {
            updates[token][across] = sums;
        } else if at + token <= last && col4 * 4u < VALUES {
            set_out_vec4(mine, head, col4, sums);
        }
        workgroupBarrier();

        for (var i = row; i < VEC4S; i += 2u * CHUNK) {
            var rows = rows_at(i, across) * (*chunk).decay;
        #for t in range(chunk)
            rows += outer(updates[{{ t }}][across], qk_vec4(min(at + {{ t }}u, last), key_head + KEY_HEADS, i));
        #endfor
            set_rows(i, across, rows);
        }
    }

    for (var i = row; i < VEC4S; i += 2u * CHUNK) {
        let stored = transpose(rows_at(i, across));
    #for c in range(4)
        if col4 * 4u + {{ c }}u < VALUES { state[base + i * VALUES + columns[{{ c }}]] = stored[{{ c }}]; }
    #endfor
    }
}

fn outer(update: vec4f, key: vec4f) -> mat4x4f {
    return mat4x4f(update * key.x, update * key.y, update * key.z, update * key.w);
}
