// A draft's dynamic convolution. From `taps`, the table says how many taps each row has.

struct Params {
    uint width, stride, adjustments_stride, first_adjustment, sharing, adds, taps;
};
#define BINDINGS(READ, WRITE) \
    READ(1, uint, table) READ(2, float, x) READ(3, float, base) READ(4, float, adjustments) WRITE(5, float, out)
struct Buffers {
    FIELDS
};
typedef Exchange Shared;

FUNCTION void run(Params p, Buffers b, SHARED Shared& shared, uint3 group, uint tid) {
    uint column = group.x * THREADS + tid, at = group.y * p.stride + column;
    if (column >= p.width) { return; }
    uint adjusted = group.y * p.adjustments_stride + p.first_adjustment;
    float sum = p.adds == 1 ? b.out[at] : 0.0f;
    for (uint tap = 0; tap < b.table[p.taps + group.y]; tap++) {
        uint index = tap * p.width + column;
        sum = fma(b.base[index] + b.adjustments[adjusted + index / p.sharing], b.x[at - tap * p.stride], sum);
    }
    b.out[at] = sum;
}
