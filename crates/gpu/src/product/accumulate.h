// The loop that every product on matrix instructions shares, which is why a row has the same bits in all.
//
// Levels meet the inputs as exact halves. Each group that shares a step is summed in F32, and then scaled. A
// stage is the four chunks whose mins are taken off together.

#define ROW_TILES (ROWS / 8)
#define STAGE_CHUNKS 4u

FUNCTION uint2 slab_of(uint4 levels, uint slab) {
    return slab == 0 ? make_uint2(levels.x, levels.y) : make_uint2(levels.z, levels.w);
}

#if HAS_MINS
FUNCTION float4 negated_mins(PRIVATE const Weights& weights, uint stage) {
    uint c = stage * STAGE_CHUNKS;
    return make_float4(-min_of(weights, c), -min_of(weights, c + 1), -min_of(weights, c + 2), -min_of(weights, c + 3));
}
#endif

// `inputs` has `has_chunk`, `load_inputs` and `input_sums` for this stage.
template <typename Inputs> FUNCTION void accumulate(PRIVATE float (*sums)[4], PRIVATE const Weights& upper,
                                                    PRIVATE const Weights& lower, uint stage, Inputs inputs,
                                                    SHARED const uint* codebook, uint lane) {
    UNROLL for (uint chunk = 0; chunk < STAGE_CHUNKS; chunk++) {
        uint c = stage * STAGE_CHUNKS + chunk;
        if (!has_chunk(inputs, c)) { continue; }
        uint4 above = levels_of(upper, c, lane_quarter(lane), codebook),
              below = levels_of(lower, c, lane_quarter(lane), codebook);
        UNROLL for (uint tile = 0; tile < ROW_TILES; tile++) {
            InputPart parts[LANE_PARTS];
            load_inputs(inputs, tile, chunk, parts);
#if HAS_STEPS
            float dots[4] = {};
            UNROLL for (uint slab = 0; slab < 2; slab++) {
                multiply_add(dots, slab_of(above, slab), slab_of(below, slab), parts, slab);
                if (slab == 0 && !HAS_SLAB_STEPS) { continue; }
                UNROLL for (uint i = 0; i < 4; i++) {
                    sums[tile][i] =
                        fma(i < 2 ? step_of(upper, c, slab) : step_of(lower, c, slab), dots[i], sums[tile][i]);
                    dots[i] = 0.0f;
                }
            }
#else
            UNROLL for (uint slab = 0; slab < 2; slab++) {
                multiply_add(sums[tile], slab_of(above, slab), slab_of(below, slab), parts, slab);
            }
#endif
        }
    }
#if HAS_MINS
    float4 above = negated_mins(upper, stage), below = negated_mins(lower, stage);
    UNROLL for (uint i = 0; i < 2 * ROW_TILES; i++) {
        float4 totals = input_sums(inputs, i / 2, i % 2);
        sums[i / 2][i % 2] = add_dot(sums[i / 2][i % 2], above, totals);
        sums[i / 2][i % 2 + 2] = add_dot(sums[i / 2][i % 2 + 2], below, totals);
    }
#endif
}
