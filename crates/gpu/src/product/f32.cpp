// F32 weights times the rows of `x` themselves, for parity and for routers. Eight neighbouring threads take a
// pair's eight rows, and sixteen such teams take turns along them.

#define TEAMS (THREADS / PANEL)

struct Shared { float2 sums[ROWS][WARPS][PANEL]; };

FUNCTION float4 floats_of(Row row, uint quad) { return ((DEVICE const float4*)row.panel)[quad * PANEL + row.row]; }

FUNCTION void run(Params p, Buffers b, SHARED Shared& shared, uint3 group, uint tid) {
    Job job = find_job(p, b, group.x);
    if (job.count == 0) { return; }
    uint team = tid / PANEL, starts[ROWS];
    Pair pair = find_pair(p, b, job, group.y, tid % PANEL, 0);
    UNROLL for (uint row = 0; row < ROWS; row++) { starts[row] = x_row(p, b, job, row) * p.chunks * 8; }

    float sums[ROWS][2] = {};
    for (uint quad = team; quad < p.chunks * 8; quad += TEAMS) {
        float4 first = floats_of(pair.first, quad), second = floats_of(pair.second, quad);
        UNROLL for (uint row = 0; row < ROWS; row++) {
            float4 inputs = b.x[starts[row] + quad];
            sums[row][0] = add_dot(sums[row][0], first, inputs);
            sums[row][1] = add_dot(sums[row][1], second, inputs);
        }
    }
    UNROLL for (uint row = 0; row < ROWS; row++) {
        if (row >= job.count) { break; }
        float2 of_warp = make_float2(butterfly_sum(sums[row][0], PANEL, LANES), butterfly_sum(sums[row][1], PANEL, LANES));
        if (tid % LANES < PANEL) { shared.sums[row][tid / LANES][tid % PANEL] = of_warp; }
    }
    barrier();
    if (team >= job.count) { return; }
    float2 total = make_float2(0.0f, 0.0f);
    UNROLL for (uint warp = 0; warp < WARPS; warp++) {
        float2 part = shared.sums[team][warp][tid % PANEL];
        total = make_float2(total.x + part.x, total.y + part.y);
    }
    finish(p, b, job, team, pair, total.x, total.y);
}
