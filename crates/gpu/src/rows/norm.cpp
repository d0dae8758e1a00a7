// RMS norm or layer norm, a workgroup for each row. With `adds`, the output becomes its sum with the norm,
// times `sum_scale`.

struct Params { uint width, quads; float epsilon; uint is_layer_norm, adds; float sum_scale; };
#define BINDINGS(READ, WRITE) READ(1, float, x) READ(2, float, weight) READ(3, float, bias) WRITE(4, float, out)
struct Buffers { FIELDS };
typedef Exchange Shared;

FUNCTION void run(Params p, Buffers b, SHARED Shared& shared, uint3 group, uint tid) {
    uint start = group.x * p.quads * 4;
    float mean = 0.0f, squares = 0.0f;
    if (p.is_layer_norm == 1) {
        for (uint i = tid; i < p.width; i += THREADS) { mean += b.x[start + i]; }
        mean = workgroup_sum(mean, shared, tid) / float(p.width);
    }
    for (uint i = tid; i < p.width; i += THREADS) { squares = fma(b.x[start + i] - mean, b.x[start + i] - mean, squares); }
    float scale = 1.0f / sqrt(workgroup_sum(squares, shared, tid) / float(p.width) + p.epsilon);
    for (uint i = tid; i < p.width; i += THREADS) {
        float normed = (b.x[start + i] - mean) * scale * b.weight[i] + (p.is_layer_norm == 1 ? b.bias[i] : 0.0f);
        b.out[start + i] = p.adds == 1 ? (b.out[start + i] + normed) * p.sum_scale : normed;
    }
}
