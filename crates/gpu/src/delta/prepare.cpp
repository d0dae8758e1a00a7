// Makes records, with a workgroup for each head of a row: the queries, then the keys, then the values.

// From `rows`, the table has the offset of each row's span from `spans`.
struct Params {
    Shape s;
    float unit_epsilon;
    uint spans, rows, mixed_stride, heads_stride, speculative_rows;
};
#define BINDINGS(READ, WRITE)                                                                       \
    READ(1, uint, table)                                                                            \
    READ(2, float, mixed)                                                                           \
    READ(3, float, alpha)                                                                           \
    READ(4, float, beta) READ(5, float, conv) READ(6, float, decay_rate) READ(7, float, alpha_bias) \
        READ(8, float, slots) WRITE(9, float, records) WRITE(10, float, rollback)
struct Buffers {
    FIELDS
};
typedef Exchange Shared;

FUNCTION void put(Params p, Buffers b, Span span, uint row, uint offset, float value) {
    b.records[row * p.s.record + offset] = value;
    if (span.is_speculative) {
        b.rollback[(span.slot * p.speculative_rows + row - span.first_row) * p.s.record + offset] = value;
    }
}

// Also keeps the channel's input.
FUNCTION float convolve(Params p, Buffers b, Span span, uint row, uint channel) {
    put(p, b, span, row, p.s.inputs + channel, b.mixed[row * p.mixed_stride + channel]);
    float sum = 0.0f;
    for (uint tap = 0; tap < p.s.taps; tap++) {
        // Counted from the start of the history.
        uint index = row - span.first_row + tap;
        float input = 0.0f;
        if (index + 1 >= p.s.taps) {
            input = b.mixed[(row + tap + 1 - p.s.taps) * p.mixed_stride + channel];
        } else if (!span.is_fresh) {
            input = b.slots[span.slot * p.s.slot + p.s.history + index * p.s.history_row + channel];
        }
        sum = fma(b.conv[tap * p.s.channels + channel], input, sum);
    }
    return silu(sum);
}

// A GPU's logarithm is coarse near 1, and a decay's error compounds, so small values use the series.
FUNCTION float softplus(float x) {
    float e = exp(-abs(x));
    float series = e * (1.0f - e * (1.0f / 2.0f - e * (1.0f / 3.0f - e * (1.0f / 4.0f - e / 5.0f))));
    return max(x, 0.0f) + (e < 0.04f ? series : log(1.0f + e));
}

FUNCTION void run(Params p, Buffers b, SHARED Shared& shared, uint3 group, uint tid) {
    Span span = span_at(b.table + p.spans + b.table[p.rows + group.y]);
    uint row = group.y, head = group.x;
    if (head < 2 * p.s.key_heads) {
        float value = tid < p.s.key_dim ? convolve(p, b, span, row, head * p.s.key_dim + tid) : 0.0f;
        float scale = 1.0f / sqrt(workgroup_sum(value * value, shared, tid) + p.unit_epsilon);
        if (tid < p.s.key_padded) { put(p, b, span, row, head * p.s.key_padded + tid, value * scale); }
        return;
    }
    head -= 2 * p.s.key_heads;
    for (uint dim = head * p.s.value_dim + tid; dim < (head + 1) * p.s.value_dim; dim += THREADS) {
        put(p, b, span, row, p.s.values + dim, convolve(p, b, span, row, 2 * p.s.key_heads * p.s.key_dim + dim));
    }
    if (tid == 0) {
        uint at = row * p.heads_stride + head;
        put(p, b, span, row, p.s.decays + head, exp(b.decay_rate[head] * softplus(b.alpha[at] + b.alpha_bias[head])));
        put(p, b, span, row, p.s.strengths + head, logistic(b.beta[at]));
    }
}
