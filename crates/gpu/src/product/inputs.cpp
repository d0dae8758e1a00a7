// Makes the inputs of a row (`group.y`). With few rows, `segments` workgroups share one, and each finds the
// row's peak for itself.

struct Params {
    uint chunks, planes, segments;
};
#define BINDINGS(READ, WRITE) READ(1, float4, x) WRITE(2, uint4, inputs)
struct Buffers {
    FIELDS
};
typedef Exchange Shared;

// Loads that a thread has under way at once.
#define BATCH 12u

FUNCTION void run(Params p, Buffers b, SHARED Shared& shared, uint3 group, uint tid) {
    DEVICE const float4* row = b.x + group.y * p.chunks * 8;
    // Without their signs, floats sort as their bits do.
    uint peak = 0;
    for (uint start = tid; start < p.chunks * 8; start += BATCH * THREADS) {
        UNROLL for (uint i = 0; i < BATCH; i++) {
            float4 quad = quad_within(row, start + i * THREADS, p.chunks * 8);
            UNROLL for (uint j = 0; j < 4; j++) { peak = max(peak, as_uint(value_of(quad, j)) & 0x7fffffffu); }
        }
    }
    // The peak comes between 2^14 and 2^15. Within these limits both the scale and its reciprocal are normal.
    uint exponent = min(max(workgroup_max(peak, shared, tid) >> 23, 16u), 254u), steps = divide_up(p.chunks, 8);
    float scale = as_float((127 + 14 + 127 - exponent) << 23);
    DEVICE uint4* out = b.inputs + group.y * input_quads(steps);
    if (group.x == 0 && tid == 0) { out[reciprocal_quad(steps)] = make_uint4((exponent - 14) << 23, 0, 0, 0); }

    // A warp takes a step, so its lanes all shuffle or none does.
    for (uint quad = group.x * THREADS + tid; quad < first_sum_quad(steps); quad += p.segments * THREADS) {
        float values[8], sum = 0.0f;
        UNROLL for (uint i = 0; i < 8; i++) {
            uint within = input_column(quad % 4 * 8 + i),
                 column = column_of(quad / 4 * 2 + within / 16, within % 16, p.planes);
            values[i] = column < p.chunks * CHUNK ? ((DEVICE const float*)row)[column] * scale : 0.0f;
        }
        uint pairs[4];
        UNROLL for (uint i = 0; i < 4; i++) {
            pairs[i] = pack_halves(values[2 * i], values[2 * i + 1]);
            sum += low_half(pairs[i]) + high_half(pairs[i]);
        }
        out[quad] = make_uint4(pairs[0], pairs[1], pairs[2], pairs[3]);
        sum = butterfly_sum(sum, 1, 4);
        if (quad % 4 == 0) { ((DEVICE float*)(out + first_sum_quad(steps)))[quad / 4] = sum; }
    }
}
