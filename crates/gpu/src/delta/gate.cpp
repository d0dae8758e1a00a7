// Norms and gates one head's readings for one row, in place.

struct Params {
    Shape s;
    uint stride;
    float epsilon;
};
#define BINDINGS(READ, WRITE) READ(1, float, gate) READ(2, float, weight) WRITE(3, float, out)
struct Buffers {
    FIELDS
};
typedef Exchange Shared;

FUNCTION void run(Params p, Buffers b, SHARED Shared& shared, uint3 group, uint tid) {
    uint start = group.y * p.stride + group.x * p.s.value_dim;
    float squares = 0.0f;
    for (uint dim = tid; dim < p.s.value_dim; dim += THREADS) {
        squares = fma(b.out[start + dim], b.out[start + dim], squares);
    }
    float scale = 1.0f / sqrt(workgroup_sum(squares, shared, tid) / float(p.s.value_dim) + p.epsilon);
    for (uint dim = tid; dim < p.s.value_dim; dim += THREADS) {
        b.out[start + dim] *= scale * b.weight[dim] * silu(b.gate[start + dim]);
    }
}
