// Takes a span's (`group.y`) records into its slot. The state stays in registers from the first row to the
// last, and TEAM lanes hold all that one value dimension has. Records are staged BLOCK rows at a time, while
// the next are fetched. The last workgroups move the convolution's history on.

// `out_stride` is 0 in a commit, which has no readings.
struct Params {
    Shape s;
    uint spans, out_stride;
};
#define BINDINGS(READ, WRITE) READ(1, uint, table) READ(2, float, records) WRITE(3, float4, slots) WRITE(4, float, out)
struct Buffers {
    FIELDS
};

#define BLOCK TEAM
#define KEY_QUADS (MOST_KEY_DIM / 4)
#define OWN_QUADS (KEY_QUADS / TEAM)
#define GROUP_DIMS (THREADS / TEAM)

struct Stage {
    float4 queries[BLOCK][KEY_QUADS], keys[BLOCK][KEY_QUADS];
    float values[BLOCK][GROUP_DIMS], decays[BLOCK], strengths[BLOCK];
};
struct Shared {
    Stage stages[2];
};

// Rows beyond the span's end repeat its last.
FUNCTION void fill_stage(Params p, Buffers b, SHARED Stage& stage, Span span, uint first, uint head, uint first_dim,
                         uint tid) {
    uint key_head = p.s.is_tiled == 1 ? head % p.s.key_heads : head / max(p.s.value_heads / p.s.key_heads, 1u);
    uint row = tid / GROUP_DIMS, member = tid % GROUP_DIMS;
    DEVICE const float* record = b.records + (span.first_row + min(first + row, span.rows - 1)) * p.s.record;
    DEVICE const float4* queries = (DEVICE const float4*)(record + key_head * p.s.key_padded);
    UNROLL for (uint i = 0; i < KEY_QUADS / GROUP_DIMS; i++) {
        uint quad = i * GROUP_DIMS + member;
        if (4 * quad < p.s.key_padded) {
            start_copy(&stage.queries[row][quad], queries + quad);
            start_copy(&stage.keys[row][quad], queries + p.s.key_heads * p.s.key_padded / 4 + quad);
        } else {
            stage.queries[row][quad] = zeros();
            stage.keys[row][quad] = zeros();
        }
    }
    start_copy(&stage.values[row][member],
               record + p.s.values + head * p.s.value_dim + min(first_dim + member, p.s.value_dim - 1));
    if (member == 0) {
        start_copy(&stage.decays[row], record + p.s.decays + head);
        start_copy(&stage.strengths[row], record + p.s.strengths + head);
    }
}

// Gives the row's reading.
FUNCTION float advance_row(PRIVATE float4* state, SHARED Stage& stage, uint row, uint tid) {
    float decay = stage.decays[row], recalled[2] = {0.0f, 0.0f}, read[2] = {0.0f, 0.0f};
    float4 keys[OWN_QUADS];
    UNROLL for (uint i = 0; i < OWN_QUADS; i++) {
        keys[i] = stage.keys[row][i * TEAM + tid % TEAM];
        state[i] = make_float4(state[i].x * decay, state[i].y * decay, state[i].z * decay, state[i].w * decay);
        recalled[i % 2] = add_dot(recalled[i % 2], state[i], keys[i]);
    }
    float change =
        stage.strengths[row] * (stage.values[row][tid / TEAM] - butterfly_sum(recalled[0] + recalled[1], 1, TEAM));
    UNROLL for (uint i = 0; i < OWN_QUADS; i++) {
        float4 key = keys[i], old = state[i];
        state[i] = make_float4(fma(change, key.x, old.x), fma(change, key.y, old.y), fma(change, key.z, old.z),
                               fma(change, key.w, old.w));
        read[i % 2] = add_dot(read[i % 2], state[i], stage.queries[row][i * TEAM + tid % TEAM]);
    }
    return butterfly_sum(read[0] + read[1], 1, TEAM);
}

FUNCTION void advance_state(Params p, Buffers b, SHARED Shared& shared, Span span, uint head, uint first_dim,
                            uint tid) {
    uint dim = first_dim + tid / TEAM, member = tid % TEAM;
    // A head's state is `[key quad / 4, value dimension, key quad % 4]`.
    uint home = (span.slot * p.s.slot + head * p.s.key_padded * p.s.value_dim) / 4 +
                (member / 4 * p.s.value_dim + dim) * 4 + member % 4;
    uint quads = dim < p.s.value_dim ? divide_up(max(p.s.key_padded / 4, member) - member, TEAM) : 0;
    fill_stage(p, b, shared.stages[0], span, 0, head, first_dim, tid);
    float4 state[OWN_QUADS];
    UNROLL for (uint i = 0; i < OWN_QUADS; i++) {
        state[i] = zeros();
        if (i < quads && !span.is_fresh) { state[i] = b.slots[home + i * TEAM * p.s.value_dim]; }
        if (i < quads && span.is_fresh && span.is_speculative) { b.slots[home + i * TEAM * p.s.value_dim] = zeros(); }
    }

    float scale = 1.0f / sqrt(float(p.s.key_dim));
    for (uint first = 0, turn = 0; first < span.rows; first += BLOCK, turn ^= 1) {
        finish_copies();
        barrier();
        if (first + BLOCK < span.rows) {
            fill_stage(p, b, shared.stages[turn ^ 1], span, first + BLOCK, head, first_dim, tid);
        }
        for (uint row = 0; row < min(BLOCK, span.rows - first); row++) {
            float reading = advance_row(state, shared.stages[turn], row, tid) * scale;
            if (p.out_stride > 0 && member == 0 && dim < p.s.value_dim) {
                b.out[(span.first_row + first + row) * p.out_stride + head * p.s.value_dim + dim] = reading;
            }
        }
    }
    UNROLL for (uint i = 0; i < OWN_QUADS; i++) {
        if (i < quads && !span.is_speculative) { b.slots[home + i * TEAM * p.s.value_dim] = state[i]; }
    }
}

FUNCTION void advance_history(Params p, Buffers b, Span span, uint quad) {
    uint home = (span.slot * p.s.slot + p.s.history) / 4 + quad, taken = span.is_speculative ? 0 : span.rows;
    for (uint tap = 0; tap + 1 < p.s.taps; tap++) {
        uint index = tap + taken;
        float4 input = zeros();
        if (index + 1 >= p.s.taps) {
            input = ((DEVICE const float4*)(b.records + (span.first_row + index + 1 - p.s.taps) * p.s.record +
                                            p.s.inputs))[quad];
        } else if (!span.is_fresh) {
            input = b.slots[home + index * (p.s.history_row / 4)];
        }
        b.slots[home + tap * (p.s.history_row / 4)] = input;
    }
}

FUNCTION void run(Params p, Buffers b, SHARED Shared& shared, uint3 group, uint tid) {
    Span span = span_at(b.table + p.spans + 5 * group.y);
    uint head_groups = divide_up(p.s.value_dim, GROUP_DIMS);
    if (group.x < p.s.value_heads * head_groups) {
        advance_state(p, b, shared, span, group.x / head_groups, group.x % head_groups * GROUP_DIMS, tid);
        return;
    }
    uint quad = (group.x - p.s.value_heads * head_groups) * THREADS + tid;
    if (quad < p.s.history_row / 4) { advance_history(p, b, span, quad); }
}
