// Each warp multiplies TURNS times, in CHAINS that do not wait for each other.

struct Params {
    float factor;
};
#define BINDINGS(READ, WRITE) WRITE(1, float, out)
struct Buffers {
    FIELDS
};
typedef Exchange Shared;

FUNCTION void run(Params p, Buffers b, SHARED Shared& shared, uint3 group, uint tid) {
    uint pair = pack_halves(p.factor, p.factor);
    InputPart inputs[LANE_PARTS] = {};
    float sums[CHAINS][4], total = 0.0f;
    UNROLL for (uint i = 0; i < LANE_PARTS; i++) { inputs[i].x = inputs[i].y = pair; }
    UNROLL for (uint i = 0; i < 4 * CHAINS; i++) { sums[i / 4][i % 4] = float(i); }
    ROLLED for (uint turn = 0; turn < TURNS; turn++) {
        UNROLL for (uint chain = 0; chain < CHAINS; chain++) {
            multiply_add(sums[chain], make_uint2(pair, pair), make_uint2(pair, pair), inputs, 0);
        }
    }
    UNROLL for (uint i = 0; i < 4 * CHAINS; i++) { total += sums[i / 4][i % 4]; }
    if (total < 0.0f) { b.out[1] = total; }
}
