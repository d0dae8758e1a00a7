// Many rows. A warp takes a pair of panels, decodes each weight once into registers, and multiplies all ROWS
// rows by it. The warps share those rows, which are staged while the stage before is multiplied.

#define STAGE_PARTS (STAGE_CHUNKS * CHUNK_PARTS)
// The threads that fetch one row.
#define FETCHERS (THREADS / ROWS)
// Whether there are registers for the next step's weights.
#ifdef IQ3_S
#define LOADS_AHEAD 0
#else
#define LOADS_AHEAD 1
#endif

struct Stage {
    InputPart parts[STAGE_CHUNKS][ROWS][CHUNK_PARTS];
    float4 sums[ROWS];
};

struct Shared {
    Codebook codebook;
    Stage stages[STAGES];
};

struct Inputs {
    SHARED const Stage* stage;
    uint lane, chunks_left;
};

FUNCTION void load_inputs(Inputs inputs, uint tile, uint chunk, PRIVATE InputPart* parts) {
    UNROLL for (uint i = 0; i < LANE_PARTS; i++) {
        parts[i] = inputs.stage->parts[chunk][8 * tile + input_row(inputs.lane, i)][input_part(inputs.lane)];
    }
}

// Chunks beyond the row's end add only zeros. Without this branch, NVIDIA's assembler puts off the scaling of
// so many products that it spills.
FUNCTION bool has_chunk(Inputs inputs, uint c) { return c < inputs.chunks_left; }

FUNCTION float4 input_sums(Inputs inputs, uint tile, uint i) {
    return inputs.stage->sums[8 * tile + 2 * lane_quarter(inputs.lane) + i];
}

FUNCTION void fill_stage(SHARED Stage& stage, DEVICE const uint4* row, uint index, uint steps, uint tid) {
    DEVICE const InputPart* parts = (DEVICE const InputPart*)row + index * STAGE_PARTS + tid % FETCHERS;
    UNROLL for (uint first = 0; first < STAGE_PARTS; first += FETCHERS) {
        start_copy(&stage.parts[first / CHUNK_PARTS][tid / FETCHERS][first % CHUNK_PARTS + tid % FETCHERS],
                   parts + first);
    }
    if (HAS_MINS && tid % FETCHERS == 0) {
        start_copy(&stage.sums[tid / FETCHERS], (DEVICE const float4*)row + first_sum_quad(steps) + index);
    }
}

// Makes stage `index` ready in `stages[index % STAGES]`.
FUNCTION void await_stage(SHARED Shared& shared, DEVICE const uint4* row, uint index, uint steps, uint tid) {
    if (STAGES == 1) {
        barrier();
        fill_stage(shared.stages[0], row, index, steps, tid);
    }
    finish_copies();
    barrier();
    if (STAGES > 1 && index + 1 < 2 * steps) {
        fill_stage(shared.stages[(index + 1) % STAGES], row, index + 1, steps, tid);
    }
}

FUNCTION void run(Params p, Buffers b, SHARED Shared& shared, uint3 group, uint tid) {
    Job job = find_job(p, b, group.x);
    if (job.count == 0) { return; }
    uint lane = tid % LANES, steps = step_count(p), left = partition_steps(p);
    Pair pair = find_pair(p, b, job, group.y * WARPS + tid / LANES, lane_row(lane), lane_quarter(lane));
    DEVICE const uint4* fetched = inputs_of(p, b, job, tid / FETCHERS);
    if (STAGES > 1) { fill_stage(shared.stages[0], fetched, 0, steps, tid); }
    Weights next_upper = load_weights(pair.first, 0), next_lower = load_weights(pair.second, 0);
    load_codebook(shared.codebook, b.codebook, tid);

    float sums[ROW_TILES][4] = {}, totals[ROW_TILES][4] = {};
    ROLLED for (uint step = 0; step < steps; step++) {
        Weights upper = next_upper, lower = next_lower;
        if (!LOADS_AHEAD) {
            upper = load_weights(pair.first, step);
            lower = load_weights(pair.second, step);
        }
        UNROLL for (uint stage = 0; stage < 2; stage++) {
            await_stage(shared, fetched, 2 * step + stage, steps, tid);
            // By now half of this step's registers are free.
            if (LOADS_AHEAD && stage == 1 && step + 1 < steps) {
                next_upper = load_weights(pair.first, step + 1);
                next_lower = load_weights(pair.second, step + 1);
            }
            Inputs inputs = {&shared.stages[stage % STAGES], lane, p.chunks - step * STEP_CHUNKS};
            accumulate(sums, upper, lower, stage, inputs, shared.codebook.words, lane);
        }
        if (--left == 0 || step + 1 == steps) {
            left = partition_steps(p);
            UNROLL for (uint i = 0; i < 4 * ROW_TILES; i++) {
                totals[i / 4][i % 4] += sums[i / 4][i % 4];
                sums[i / 4][i % 4] = 0.0f;
            }
        }
    }

    // The totals move up through the first tile, so that one copy of `finish` serves and no index varies.
    ROLLED for (uint i = 0; i < 2 * ROW_TILES; i++) {
        finish_scaled(p, b, job, i / 2 * 8 + 2 * lane_quarter(lane) + i % 2, pair, totals[0][0], totals[0][2]);
        UNROLL for (uint j = 0; j + 1 < 2 * ROW_TILES; j++) {
            totals[j / 2][j % 2] = totals[(j + 1) / 2][(j + 1) % 2];
            totals[j / 2][j % 2 + 2] = totals[(j + 1) / 2][(j + 1) % 2 + 2];
        }
    }
}
