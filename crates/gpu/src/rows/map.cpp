// Multiplies every value by `number`, or caps it softly there. Multiplying by 0 clears even a NaN.

struct Params {
    uint width, stride, is_cap;
    float number;
};
#define BINDINGS(READ, WRITE) WRITE(1, float, rows)
struct Buffers {
    FIELDS
};
typedef Exchange Shared;

FUNCTION void run(Params p, Buffers b, SHARED Shared& shared, uint3 group, uint tid) {
    uint column = group.x * THREADS + tid, at = group.y * p.stride + column;
    if (column >= p.width) { return; }
    float x = p.is_cap == 1 ? 2.0f * logistic(2.0f * b.rows[at] / p.number) - 1.0f : b.rows[at];
    b.rows[at] = p.number == 0.0f ? 0.0f : x * p.number;
}
