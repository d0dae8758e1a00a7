// Loads a step of any quantized type. A weight is `step · (code − OFFSET) − min`, and unpack.h finds those.
//
// Of the CODE_QUADS from FIRST_CODE_QUAD, a lane needs the word of its quarter. It needs all of the other
// quads, and of the heads. Beyond the row's end all are zeros.

#define STEP_QUADS (STEP_BLOCKS * BODY_QUADS)
#define WHOLE_QUADS (STEP_QUADS - CODE_QUADS)
#if HEAD_BYTES % 4 == 0
typedef uint HeadUnit;
#else
typedef ushort HeadUnit;
#endif
#define HEAD_UNITS uint(HEAD_BYTES / sizeof(HeadUnit))

// Each array has a spare element, since none may be empty.
struct Weights {
    uint words[CODE_QUADS + 1];
    uint4 whole[WHOLE_QUADS + 1];
    uint heads[STEP_BLOCKS * HEAD_UNITS + 1];
};

FUNCTION uint body_quads(Row row) {
    return HAS_LANE_ORDER && STEP_BLOCKS > 1 ? divide_up(row.blocks * BODY_QUADS, 4) * 4 : row.blocks * BODY_QUADS;
}

// The lane's word of each of two or four quads.
FUNCTION void load_words(Row row, uint first, uint count, PRIVATE uint* words) {
    UNROLL for (uint i = 0; i < count; i++) { words[i] = 0; }
#if HAS_LANE_ORDER
    uint lane = 4 * row.row + row.quarter;
    if (count == 2) {
        uint2 pair = ((DEVICE const uint2*)(row.panel + first * PANEL))[lane];
        words[0] = pair.x;
        words[1] = pair.y;
    } else if (STEP_BLOCKS == 1 || first < body_quads(row)) {
        uint4 quad = load_once(row.panel + first * PANEL + lane);
        UNROLL for (uint i = 0; i < 4; i++) { words[i] = word_of(quad, i); }
    }
#else
    UNROLL for (uint i = 0; i < count; i++) {
        if (STEP_BLOCKS == 1 || first + i < body_quads(row)) {
            words[i] = ((DEVICE const uint*)(row.panel + (first + i) * PANEL + row.row))[row.quarter];
        }
    }
#endif
}

FUNCTION Weights load_weights(Row row, uint step) {
    Weights weights = {};
    uint start = step * STEP_QUADS;
    if (CODE_QUADS % 4 == 2) { load_words(row, start + FIRST_CODE_QUAD, 2, weights.words); }
    UNROLL for (uint i = CODE_QUADS % 4; i + 4 <= CODE_QUADS; i += 4) { load_words(row, start + FIRST_CODE_QUAD + i, 4, weights.words + i); }
    UNROLL for (uint i = 0; i != WHOLE_QUADS; i++) { weights.whole[i] = quad_of(row, start + (FIRST_CODE_QUAD > 0 ? i : CODE_QUADS + i)); }

    DEVICE const HeadUnit* heads = (DEVICE const HeadUnit*)(row.panel + body_quads(row) * PANEL) + (step * STEP_BLOCKS * PANEL + row.row) * HEAD_UNITS;
    UNROLL for (uint block = 0; block < STEP_BLOCKS; block++) {
        UNROLL for (uint i = 0; i != HEAD_UNITS; i++) {
            if (STEP_BLOCKS == 1 || step * STEP_BLOCKS + block < row.blocks) { weights.heads[block * HEAD_UNITS + i] = heads[block * PANEL * HEAD_UNITS + i]; }
        }
    }
    return weights;
}
