// Adds a bias to each row, and applies an activation.

struct Params {
    uint width, stride, activation;
};
#define BINDINGS(READ, WRITE) READ(1, float, bias) WRITE(2, float, rows)
struct Buffers {
    FIELDS
};
typedef Exchange Shared;

FUNCTION void run(Params p, Buffers b, SHARED Shared& shared, uint3 group, uint tid) {
    uint column = group.x * THREADS + tid, at = group.y * p.stride + column;
    if (column < p.width) { b.rows[at] = activate(p.activation, b.rows[at] + b.bias[column]); }
}
