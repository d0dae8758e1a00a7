// F32 weights times the rows of `x` themselves, for parity and for routers. Eight neighbouring threads take a
// pair's eight rows, and sixteen such teams take turns along them.

#define TEAMS (THREADS / PANEL)
// A router has few workgroups, so each must have many loads under way.
#define BATCH 8u
#define RESIDENT_GROUPS 2

struct Shared {
    float2 sums[ROWS][WARPS][PANEL];
};

FUNCTION void run(Params p, Buffers b, SHARED Shared& shared, uint3 group, uint tid) {
    Job job = find_job(p, b, group.x);
    if (job.count == 0) { return; }
    uint team = tid / PANEL, starts[ROWS];
    Pair pair = find_pair(p, b, job, group.y, tid % PANEL, 0);
    UNROLL for (uint row = 0; row < ROWS; row++) { starts[row] = x_row(p, b, job, row) * p.chunks * 8; }

    float sums[ROWS][2] = {};
    for (uint start = team; start < p.chunks * 8; start += BATCH * TEAMS) {
        float4 first[BATCH], second[BATCH];
        UNROLL for (uint i = 0; i < BATCH; i++) {
            first[i] = quad_within((DEVICE const float4*)pair.first.panel + tid % PANEL, (start + i * TEAMS) * PANEL,
                                   p.chunks * 8 * PANEL);
            second[i] = quad_within((DEVICE const float4*)pair.second.panel + tid % PANEL, (start + i * TEAMS) * PANEL,
                                    p.chunks * 8 * PANEL);
        }
        UNROLL for (uint row = 0; row < ROWS; row++) {
            if (row >= job.count) { break; }
            UNROLL for (uint i = 0; i < BATCH; i++) {
                float4 inputs = quad_within(b.x + starts[row], start + i * TEAMS, p.chunks * 8);
                sums[row][0] = add_dot(sums[row][0], first[i], inputs);
                sums[row][1] = add_dot(sums[row][1], second[i], inputs);
            }
        }
    }
    UNROLL for (uint row = 0; row < ROWS; row++) {
        if (row >= job.count) { break; }
        float2 of_warp =
            make_float2(butterfly_sum(sums[row][0], PANEL, LANES), butterfly_sum(sums[row][1], PANEL, LANES));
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
