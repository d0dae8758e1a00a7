// Up to 16 rows. A warp takes one partition of a pair of panels. Weights go straight to registers, and the
// next step's are asked for before this one's are used.

// As many as the type's weights leave registers for.
#if ROWS > 8 || defined(IQ3_S) || !HAS_STEPS || CODE_QUADS > 12
#define RESIDENT_GROUPS 2
#else
#define RESIDENT_GROUPS 3
#endif

struct Shared {
    Codebook codebook;
    float4 sums[ROW_TILES][THREADS];
};

// The lane's parts and sums in a stage of the prepared rows.
struct Inputs {
    DEVICE const InputPart* parts[ROW_TILES][LANE_PARTS];
    DEVICE const float4* sums[ROW_TILES][2];
    uint step, stage;
};

FUNCTION void load_inputs(Inputs inputs, uint tile, uint chunk, PRIVATE InputPart* parts) {
    UNROLL for (uint i = 0; i < LANE_PARTS; i++) {
        DEVICE const InputPart* step = inputs.parts[tile][i] + inputs.step * STEP_CHUNKS * CHUNK_PARTS;
        parts[i] = step[(inputs.stage * STAGE_CHUNKS + chunk) * CHUNK_PARTS];
    }
}

FUNCTION bool has_chunk(Inputs inputs, uint c) { return true; }
FUNCTION float4 input_sums(Inputs inputs, uint tile, uint i) {
    return (inputs.sums[tile][i] + 2 * inputs.step)[inputs.stage];
}

FUNCTION Inputs find_inputs(Params p, Buffers b, Job job, uint lane) {
    Inputs inputs = {};
    UNROLL for (uint tile = 0; tile < ROW_TILES; tile++) {
        UNROLL for (uint i = 0; i < LANE_PARTS; i++) {
            inputs.parts[tile][i] =
                (DEVICE const InputPart*)inputs_of(p, b, job, 8 * tile + input_row(lane, i)) + input_part(lane);
        }
        UNROLL for (uint i = 0; i < 2; i++) {
            inputs.sums[tile][i] = (DEVICE const float4*)(inputs_of(p, b, job, 8 * tile + 2 * lane_quarter(lane) + i) +
                                                          first_sum_quad(step_count(p)));
        }
    }
    return inputs;
}

FUNCTION void run(Params p, Buffers b, SHARED Shared& shared, uint3 group, uint tid) {
    Job job = find_job(p, b, group.x);
    if (job.count == 0) { return; }
    uint lane = tid % LANES, warp = tid / LANES, partition = warp % p.partitions;
    Pair pair = find_pair(p, b, job, (group.y * WARPS + warp) / p.partitions, lane_row(lane), lane_quarter(lane));
    uint first = partition * partition_steps(p), end = min(first + partition_steps(p), step_count(p));
    Weights next_upper = load_weights(pair.first, min(first, end - 1)),
            next_lower = load_weights(pair.second, min(first, end - 1));
    Inputs inputs = find_inputs(p, b, job, lane);
    load_codebook(shared.codebook, b.codebook, tid);

    float sums[ROW_TILES][4] = {};
    ROLLED for (uint step = first; step < end; step++) {
        Weights upper = next_upper, lower = next_lower;
        // The last step is loaded again. Behind a branch, NVIDIA's assembler has the first product wait for these.
        next_upper = load_weights(pair.first, min(step + 1, end - 1));
        next_lower = load_weights(pair.second, min(step + 1, end - 1));
        UNROLL for (uint stage = 0; stage < 2; stage++) {
            inputs.step = step;
            inputs.stage = stage;
            accumulate(sums, upper, lower, stage, inputs, shared.codebook.words, lane);
        }
    }

    UNROLL for (uint tile = 0; tile < ROW_TILES; tile++) {
        shared.sums[tile][tid] = make_float4(sums[tile][0], sums[tile][2], sums[tile][1], sums[tile][3]);
    }
    barrier();
    // A pair's warps share out the rows that its lanes hold.
    ROLLED for (uint i = partition; i < 2 * ROW_TILES; i += p.partitions) {
        float2 total = make_float2(0.0f, 0.0f);
        for (uint other = 0; other < p.partitions; other++) {
            float2 part = ((SHARED const float2*)&shared.sums[i / 2][(warp - partition + other) * LANES + lane])[i % 2];
            total = make_float2(total.x + part.x, total.y + part.y);
        }
        finish_scaled(p, b, job, i / 2 * 8 + 2 * lane_quarter(lane) + i % 2, pair, total.x, total.y);
    }
}
