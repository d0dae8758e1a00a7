// Makes records, with a workgroup for each head of a row: the queries, then the keys, then the values.

// From `rows`, the table has the offset of each row's span from `spans`.
struct Params { spans: u32, rows: u32, mixed_stride: u32, heads_stride: u32, speculative_rows: u32 }

var<immediate> p: Params;
@group(0) @binding(1) var<storage, read> mixed: array<f32>;
@group(0) @binding(2) var<storage, read> alpha: array<f32>;
@group(0) @binding(3) var<storage, read> beta: array<f32>;
@group(0) @binding(4) var<storage, read> conv: array<f32>;
@group(0) @binding(5) var<storage, read> decay_rate: array<f32>;
@group(0) @binding(6) var<storage, read> alpha_bias: array<f32>;
@group(0) @binding(7) var<storage, read> slots: array<f32>;
@group(0) @binding(8) var<storage, read_write> records: array<f32>;
@group(0) @binding(9) var<storage, read_write> rollback: array<f32>;

var<workgroup> unscaled: array<f32, KEY_PADDED>;

fn put(span: Span, row: u32, offset: u32, value: f32) {
    records[row * RECORD + offset] = value;
    if span.is_speculative {
        rollback[(span.slot * p.speculative_rows + row - span.first_row) * RECORD + offset] = value;
    }
}

// Also keeps the channel's input.
fn convolve(span: Span, row: u32, channel: u32) -> f32 {
    put(span, row, INPUTS + channel, mixed[row * p.mixed_stride + channel]);
    var sum = 0.0;
    for (var tap = 0u; tap < TAPS; tap++) {
        // Counted from the start of the history.
        let index = row - span.first_row + tap;
        var input = 0.0;
        if index + 1u >= TAPS {
            input = mixed[(row + tap + 1u - TAPS) * p.mixed_stride + channel];
        } else if !span.is_fresh {
            input = slots[span.slot * SLOT + HISTORY + index * HISTORY_ROW + channel];
        }
        sum = fma(conv[tap * CHANNELS + channel], input, sum);
    }
    return silu(sum);
}

// A GPU's logarithm is coarse near 1, and a decay's error compounds, so small values use the series.
fn softplus(x: f32) -> f32 {
    let e = exp(-abs(x));
    let series = e * (1.0 - e * (1.0 / 2.0 - e * (1.0 / 3.0 - e * (1.0 / 4.0 - e / 5.0))));
    return max(x, 0.0) + select(log(1.0 + e), series, e < 0.04);
}

fn prepare_direction(span: Span, row: u32, head: u32) {
    var squares = 0.0;
    for (var dim = thread; dim < KEY_PADDED; dim += THREADS) {
        var value = 0.0;
        if dim < KEY_DIM {
            value = convolve(span, row, head * KEY_DIM + dim);
        }
        unscaled[dim] = value;
        squares += value * value;
    }
    let scale = 1.0 / sqrt(workgroup_sum(squares) + UNIT_EPSILON);
    for (var dim = thread; dim < KEY_PADDED; dim += THREADS) {
        put(span, row, head * KEY_PADDED + dim, unscaled[dim] * scale);
    }
}

fn prepare_value(span: Span, row: u32, head: u32) {
    for (var dim = head * VALUE_DIM + thread; dim < (head + 1u) * VALUE_DIM; dim += THREADS) {
        put(span, row, VALUES + dim, convolve(span, row, 2u * KEY_HEADS * KEY_DIM + dim));
    }
    if thread == 0u {
        let at = row * p.heads_stride + head;
        put(span, row, DECAYS + head, exp(decay_rate[head] * softplus(alpha[at] + alpha_bias[head])));
        put(span, row, STRENGTHS + head, logistic(beta[at]));
    }
}

fn run(group: vec3<u32>) {
    let span = span_at(p.spans + table[p.rows + group.y]);
    if group.x < 2u * KEY_HEADS {
        prepare_direction(span, group.y, group.x);
    } else {
        prepare_value(span, group.y, group.x - 2u * KEY_HEADS);
    }
}
