// RMS norm or layer norm, a workgroup for each row. Rows and weights are padded with zeros.
// With `adds`, the output becomes its sum with the norm, times `sum_scale`.

struct Params {
    uint width, quads;
    float epsilon;
    uint is_layer_norm, adds;
    float sum_scale;
};
#define BINDINGS(READ, WRITE) READ(1, float4, x) READ(2, float4, weight) READ(3, float4, bias) WRITE(4, float4, out)
struct Buffers {
    FIELDS
};
typedef Exchange Shared;

// Loads that a thread has under way at once: all of a row of the 27B.
#define BATCH 10u
#define RESIDENT_GROUPS 2

// The padding stays zeros.
FUNCTION float4 centred(Params p, float4 values, uint quad, float mean) {
    float each[4];
    UNROLL for (uint i = 0; i < 4; i++) { each[i] = 4 * quad + i < p.width ? value_of(values, i) - mean : 0.0f; }
    return make_float4(each[0], each[1], each[2], each[3]);
}

FUNCTION void run(Params p, Buffers b, SHARED Shared& shared, uint3 group, uint tid) {
    DEVICE const float4* x = b.x + group.x * p.quads;
    DEVICE float4* out = b.out + group.x * p.quads;
    float mean = 0.0f, squares = 0.0f;
    if (p.is_layer_norm == 1) {
        for (uint quad = tid; quad < p.quads; quad += THREADS) {
            mean = add_dot(mean, x[quad], make_float4(1.0f, 1.0f, 1.0f, 1.0f));
        }
        mean = workgroup_sum(mean, shared, tid) / float(p.width);
    }
    for (uint start = tid; start < p.quads; start += BATCH * THREADS) {
        UNROLL for (uint i = 0; i < BATCH; i++) {
            float4 values = centred(p, quad_within(x, start + i * THREADS, p.quads), start + i * THREADS, mean);
            squares = add_dot(squares, values, values);
        }
    }
    float scale = 1.0f / sqrt(workgroup_sum(squares, shared, tid) / float(p.width) + p.epsilon);
    for (uint start = tid; start < p.quads; start += BATCH * THREADS) {
        float4 values[BATCH], weights[BATCH];
        UNROLL for (uint i = 0; i < BATCH; i++) {
            values[i] = quad_within(x, start + i * THREADS, p.quads);
            weights[i] = quad_within(b.weight, start + i * THREADS, p.quads);
        }
        UNROLL for (uint i = 0; i < BATCH; i++) {
            uint quad = start + i * THREADS;
            if (quad >= p.quads) { break; }
            float4 own = centred(p, values[i], quad, mean),
                   biases = quad_within(b.bias, quad, p.is_layer_norm * p.quads);
            float4 old = quad_within(out, quad, p.adds * p.quads);
            float normed[4];
            UNROLL for (uint j = 0; j < 4; j++) {
                normed[j] = value_of(own, j) * scale * value_of(weights[i], j) + value_of(biases, j);
                if (p.adds == 1) { normed[j] = (value_of(old, j) + normed[j]) * p.sum_scale; }
            }
            out[quad] = centred(p, make_float4(normed[0], normed[1], normed[2], normed[3]), quad, 0.0f);
        }
    }
}
