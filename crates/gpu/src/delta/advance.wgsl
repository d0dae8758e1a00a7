// Takes a span's (`group.y`) records into its slot. The memory stays in registers from the first row to
// the last, and no row needs a barrier: TEAM neighbouring threads hold all that one value dimension has.
// The last workgroups move the convolution's history on. READS is 0 in a commit, which has no readings.

struct Params { spans: u32, out_stride: u32 }

const TEAM = LEAST_LANES;
const OWN_QUADS = KEY_PADDED / 4u / TEAM;
const HEAD_THREADS = VALUE_DIM * TEAM;
const HEAD_GROUPS = (HEAD_THREADS + THREADS - 1u) / THREADS;

var<immediate> p: Params;
@group(0) @binding(1) var<storage, read> records: array<vec4<f32>>;
@group(0) @binding(2) var<storage, read_write> slots: array<vec4<f32>>;
@group(0) @binding(3) var<storage, read_write> out: array<f32>;

fn recorded(row: u32, offset: u32) -> f32 {
    return records[(row * RECORD + offset) / 4u][offset % 4u];
}

fn key_head(head: u32) -> u32 {
    return select(head / max(VALUE_HEADS / KEY_HEADS, 1u), head % KEY_HEADS, IS_TILED == 1u);
}

// A head's memory is `[key quad / 4, value dimension, key quad % 4]`, whatever the size of a team.
fn own_quad(i: u32) -> u32 {
    return i * TEAM / 4u * 4u * VALUE_DIM + i * TEAM % 4u;
}

fn advance_memory(span: Span, head: u32, index: u32) {
    // Spare threads follow the last team, so that subgroup operations find every lane active.
    let is_spare = index >= HEAD_THREADS;
    let dim = min(index / TEAM, VALUE_DIM - 1u);
    let member = index % TEAM;
    let home = span.slot * (SLOT / 4u) + head * (KEY_PADDED / 4u) * VALUE_DIM + 4u * dim + member;
    var memory: array<vec4<f32>, OWN_QUADS>;
    for (var i = 0u; i < OWN_QUADS; i++) {
        if !span.is_fresh {
            memory[i] = slots[home + own_quad(i)];
        } else if span.is_speculative {
            slots[home + own_quad(i)] = vec4(0.0);
        }
    }

    for (var row = span.first_row; row < span.first_row + span.rows; row++) {
        let queries = (row * RECORD + key_head(head) * KEY_PADDED) / 4u + member;
        let keys = queries + KEY_HEADS * KEY_PADDED / 4u;
        let decay = recorded(row, DECAYS + head);
        var key: array<vec4<f32>, OWN_QUADS>;
        var recalled = vec4(0.0);
        for (var i = 0u; i < OWN_QUADS; i++) {
            key[i] = records[keys + i * TEAM];
            memory[i] *= decay;
            recalled = fma(memory[i], key[i], recalled);
        }
        let value = recorded(row, VALUES + head * VALUE_DIM + dim);
        let change = recorded(row, STRENGTHS + head) * (value - team_sum(recalled));
        var readings = vec4(0.0);
        for (var i = 0u; i < OWN_QUADS; i++) {
            memory[i] = fma(vec4(change), key[i], memory[i]);
            readings = fma(memory[i], records[queries + i * TEAM], readings);
        }
        let reading = team_sum(readings) / sqrt(f32(KEY_DIM));
        if READS == 1u && member == 0u && !is_spare {
            out[row * p.out_stride + head * VALUE_DIM + dim] = reading;
        }
    }

    if !span.is_speculative && !is_spare {
        for (var i = 0u; i < OWN_QUADS; i++) {
            slots[home + own_quad(i)] = memory[i];
        }
    }
}

fn team_sum(x: vec4<f32>) -> f32 {
    return butterfly_sum((x.x + x.y) + (x.z + x.w), 1u, TEAM);
}

fn advance_history(span: Span, quad: u32) {
    let home = (span.slot * SLOT + HISTORY) / 4u + quad;
    let taken = select(span.rows, 0u, span.is_speculative);
    for (var tap = 0u; tap + 1u < TAPS; tap++) {
        let index = tap + taken;
        var input = vec4(0.0);
        if index + 1u >= TAPS {
            input = records[((span.first_row + index + 1u - TAPS) * RECORD + INPUTS) / 4u + quad];
        } else if !span.is_fresh {
            input = slots[home + index * (HISTORY_ROW / 4u)];
        }
        slots[home + tap * (HISTORY_ROW / 4u)] = input;
    }
}

fn run(group: vec3<u32>) {
    let span = span_at(p.spans + 5u * group.y);
    if group.x < VALUE_HEADS * HEAD_GROUPS {
        advance_memory(span, group.x / HEAD_GROUPS, group.x % HEAD_GROUPS * THREADS + thread);
        return;
    }
    let quad = (group.x - VALUE_HEADS * HEAD_GROUPS) * THREADS + thread;
    if quad < HISTORY_ROW / 4u {
        advance_history(span, quad);
    }
}
