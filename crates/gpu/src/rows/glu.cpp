// `gate = activation(gate) * up`. `scores_stride` is 0 if the rows have no gate of their own.

struct Params {
    uint width, stride, scores_stride, activation;
};
#define BINDINGS(READ, WRITE) READ(1, float, up) READ(2, float, scores) WRITE(3, float, gate)
struct Buffers {
    FIELDS
};
typedef Exchange Shared;

FUNCTION void run(Params p, Buffers b, SHARED Shared& shared, uint3 group, uint tid) {
    uint column = group.x * THREADS + tid, at = group.y * p.stride + column;
    float scale = p.scores_stride > 0 ? logistic(b.scores[group.y * p.scores_stride]) : 1.0f;
    if (column < p.width) { b.gate[at] = activate(p.activation, b.gate[at]) * b.up[at] * scale; }
}
