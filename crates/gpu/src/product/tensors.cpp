// Eight rows or many on the M5's matrix units, which only Metal 4's tensor operations reach. Each warp decodes
// a pair of panels into a tile of F16, and the whole workgroup multiplies the rows by that tile.

#define OUTPUTS (2 * PANEL * WARPS)
#define TILE_CHUNKS 2u
#define TILE_WORDS (TILE_CHUNKS * CHUNK / 2)

struct Shared {
    Codebook codebook;
    // The weights `[OUTPUTS, TILE_WORDS]` and then the inputs `[ROWS, TILE_WORDS]`. At the end, the sums `[ROWS, OUTPUTS]`.
    uint4 tiles[(OUTPUTS + ROWS) * TILE_WORDS / 4];
};

// Its columns take the places that the inputs' have.
FUNCTION void stage_weights(SHARED uint* row, PRIVATE const Weights& weights, uint first_chunk, uint quarter,
                            SHARED const uint* codebook) {
    UNROLL for (uint i = 0; i < 8 * TILE_CHUNKS; i++) {
        uint chunk = i / 8, slab = i / 4 % 2, place = chunk * CHUNK + input_place(16 * slab + 4 * quarter + i % 4);
        ((SHARED half*)row)[place] = half(exact_weight(weights, first_chunk + chunk, slab, i % 4, quarter, codebook));
    }
}

FUNCTION void run(Params p, Buffers b, SHARED Shared& shared, uint3 group, uint tid) {
    Job job = find_job(p, b, group.x);
    if (job.count == 0) { return; }
    uint lane = tid % LANES, output = tid / LANES * 2 * PANEL + lane / 4, quarter = lane % 4;
    Pair pair = find_pair(p, b, job, group.y * WARPS + tid / LANES, lane / 4, quarter);
    load_codebook(shared.codebook, b.codebook, tid);

    typedef metal::dextents<int, 2> Extents;
    typedef metal::tensor<SHARED half, Extents, metal::tensor_inline> Halves;
    SHARED uint* words = (SHARED uint*)shared.tiles;
    SHARED uint4* rows = shared.tiles + OUTPUTS * TILE_WORDS / 4;
    auto weight_tile = Halves((SHARED half*)words, Extents(2 * TILE_WORDS, OUTPUTS));
    auto input_tile = Halves((SHARED half*)rows, Extents(2 * TILE_WORDS, ROWS));
    auto sum_tile =
        metal::tensor<SHARED float, Extents, metal::tensor_inline>((SHARED float*)words, Extents(OUTPUTS, ROWS));
    constexpr auto shape =
        mpp::tensor_ops::matmul2d_descriptor(ROWS, OUTPUTS, 2 * TILE_WORDS, false, true, false,
                                             mpp::tensor_ops::matmul2d_descriptor::mode::multiply_accumulate);
    mpp::tensor_ops::matmul2d<shape, metal::execution_simdgroups<WARPS>> product;
    auto sums = product.get_destination_cooperative_tensor<Halves, Halves, float>();
    UNROLL for (ushort i = 0; i < sums.get_capacity(); i++) {
        if (sums.is_valid_element(i)) { sums[i] = 0.0f; }
    }

    ROLLED for (uint step = 0; step < step_count(p); step++) {
        Weights upper = load_weights(pair.first, step), lower = load_weights(pair.second, step);
        UNROLL for (uint chunk = 0; chunk < STEP_CHUNKS; chunk += TILE_CHUNKS) {
            stage_weights(words + output * TILE_WORDS, upper, chunk, quarter, shared.codebook.words);
            stage_weights(words + (output + PANEL) * TILE_WORDS, lower, chunk, quarter, shared.codebook.words);
            for (uint i = tid; i < ROWS * TILE_WORDS / 4; i += THREADS) {
                rows[i] =
                    inputs_of(p, b, job, i / (TILE_WORDS / 4))[(step * STEP_CHUNKS + chunk) * 4 + i % (TILE_WORDS / 4)];
            }
            barrier();
            product.run(input_tile, weight_tile, sums);
            barrier();
        }
    }
    sums.store(sum_tile);
    barrier();
    SHARED const float* stored = (SHARED const float*)words + output;
    for (uint row = quarter; row < job.count; row += 4) {
        finish_scaled(p, b, job, row, pair, stored[row * OUTPUTS], stored[row * OUTPUTS + PANEL]);
    }
}
