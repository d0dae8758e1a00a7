// F16 and BF16. A lane's quad has eight neighbours, which go to the two slabs in turn.

#define HAS_STEPS 0
#define HAS_MINS 0
#define CODEBOOK_WORDS 0

struct Weights {
    uint4 chunks[STEP_CHUNKS];
};

FUNCTION Weights load_weights(Row row, uint step) {
    Weights weights = {};
    DEVICE const uint4* quads = row.panel + ((4 * step * STEP_CHUNKS + row.quarter) * PANEL + row.row);
    UNROLL for (uint c = 0; c < STEP_CHUNKS; c++) {
        if (c < row.blocks - step * STEP_CHUNKS) { weights.chunks[c] = load_once(quads + 4 * c * PANEL); }
    }
    return weights;
}

FUNCTION float stored_value(uint pair, uint slab) {
    return IS_BF16 ? (slab == 0 ? low_bf16(pair) : high_bf16(pair)) : (slab == 0 ? low_half(pair) : high_half(pair));
}

FUNCTION uint halves_of(uint first, uint second, uint slab) {
    return IS_BF16 ? pack_halves(stored_value(first, slab), stored_value(second, slab))
                   : permute(first, second, slab == 0 ? 0x5410u : 0x7632u);
}

// Both slabs' levels, as halves.
FUNCTION uint4 levels_of(PRIVATE const Weights& weights, uint c, uint quarter, SHARED const uint* codebook) {
    uint4 quad = weights.chunks[c];
    return make_uint4(halves_of(quad.x, quad.y, 0), halves_of(quad.z, quad.w, 0), halves_of(quad.x, quad.y, 1),
                      halves_of(quad.z, quad.w, 1));
}

FUNCTION float exact_weight(PRIVATE const Weights& weights, uint c, uint slab, uint i, uint quarter,
                            SHARED const uint* codebook) {
    return stored_value(word_of(weights.chunks[c], i), slab);
}
