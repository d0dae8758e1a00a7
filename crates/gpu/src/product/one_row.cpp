// One row on Apple's GPUs, whose matrix operations would spend as long on seven rows of padding. A lane takes
// one partition of a row of each side. It adds in the order that `accumulate` has if each 8x8 product adds
// its columns in turn, and so gives the same bits.

struct Shared {
    Codebook codebook;
    float2 sums[THREADS];
};

FUNCTION float half_at(uint4 halves, uint index) {
    return index % 2 == 0 ? low_half(word_of(halves, index / 2)) : high_half(word_of(halves, index / 2));
}

// `weights` has all four quarters.
FUNCTION float add_chunk(float sum, PRIVATE const Weights* weights, uint c, PRIVATE const uint4* inputs,
                         SHARED const uint* codebook) {
    uint4 levels[4];
    UNROLL for (uint quarter = 0; quarter < 4; quarter++) {
        levels[quarter] = levels_of(weights[quarter], c, quarter, codebook);
    }
    float dot = HAS_STEPS ? 0.0f : sum;
    UNROLL for (uint i = 0; i < CHUNK; i++) {
        uint slab = i / 16, quarter = i % 8 / 2, weight = i % 16 / 8 * 2 + i % 2,
             place = input_place(16 * slab + 4 * quarter + weight);
        dot = fma(half_at(levels[quarter], 4 * slab + weight), half_at(inputs[place / 8], place % 8), dot);
#if HAS_STEPS
        if (i + 1 == CHUNK || (HAS_SLAB_STEPS && i + 1 == 16)) {
            sum = fma(step_of(weights[0], c, slab), dot, sum);
            dot = 0.0f;
        }
#endif
    }
    return HAS_STEPS ? sum : dot;
}

FUNCTION void run(Params p, Buffers b, SHARED Shared& shared, uint3 group, uint tid) {
    Job job = find_job(p, b, group.x);
    if (job.count == 0) { return; }
    uint lane = tid % LANES, warp = tid / LANES, partition = warp % p.partitions;
    Pair pair =
        find_pair(p, b, job, (group.y * WARPS + warp) / p.partitions * (LANES / PANEL) + lane / PANEL, lane % PANEL, 0);
    DEVICE const uint4* row = inputs_of(p, b, job, 0);
    load_codebook(shared.codebook, b.codebook, tid);

    float sums[2] = {0.0f, 0.0f};
    ROLLED for (uint step = partition * partition_steps(p);
                step < min((partition + 1) * partition_steps(p), step_count(p)); step++) {
        Weights weights[2][4];
        UNROLL for (uint i = 0; i < 8; i++) {
            Row side = i < 4 ? pair.first : pair.second;
            side.quarter = i % 4;
            weights[i / 4][i % 4] = load_weights(side, step);
        }
        UNROLL for (uint c = 0; c < STEP_CHUNKS; c++) {
            uint4 inputs[4];
            UNROLL for (uint i = 0; i < 4; i++) { inputs[i] = row[(step * STEP_CHUNKS + c) * 4 + i]; }
            UNROLL for (uint side = 0; side < 2; side++) {
                sums[side] = add_chunk(sums[side], weights[side], c, inputs, shared.codebook.words);
#if HAS_MINS
                if (c % STAGE_CHUNKS == STAGE_CHUNKS - 1) {
                    float4 totals =
                        ((DEVICE const float4*)row)[first_sum_quad(step_count(p)) + 2 * step + c / STAGE_CHUNKS];
                    sums[side] = add_dot(sums[side], negated_mins(weights[side][0], c / STAGE_CHUNKS), totals);
                }
#endif
            }
        }
    }

    shared.sums[tid] = make_float2(sums[0], sums[1]);
    barrier();
    if (partition > 0) { return; }
    float2 total = make_float2(0.0f, 0.0f);
    for (uint other = 0; other < p.partitions; other++) {
        float2 part = shared.sums[tid + other * LANES];
        total = make_float2(total.x + part.x, total.y + part.y);
    }
    finish_scaled(p, b, job, 0, pair, total.x, total.y);
}
