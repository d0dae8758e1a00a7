// Reads a buffer once. The sum is stored only if it has a value that zeros never give.

struct Params {
    uint unused;
};
#define BINDINGS(READ, WRITE) READ(1, uint4, quads) WRITE(2, uint, out)
struct Buffers {
    FIELDS
};
typedef Exchange Shared;

FUNCTION void run(Params p, Buffers b, SHARED Shared& shared, uint3 group, uint tid) {
    uint sum = 0;
    UNROLL for (uint i = 0; i < EACH; i++) {
        uint4 quad = load_once(b.quads + (group.x * EACH + i) * THREADS + tid);
        sum += quad.x ^ quad.y ^ quad.z ^ quad.w;
    }
    if (sum == NONE) { b.out[0] = sum; }
}
