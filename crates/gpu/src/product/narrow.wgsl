// Up to 16 rows, for which each weight is read and decoded once.
//
// Eight neighbouring threads take a panel's eight rows, so they read 128 consecutive bytes of weights and
// the same activations. Sixteen such teams take turns along the row.

const TEAMS = THREADS / PANEL;

var<workgroup> team_sums: array<vec2<f32>, THREADS>;

fn run(group: vec3<u32>) {
    let job = find_job(group.y);
    if job.count == 0u {
        return;
    }
    load_codebook();
    let place = thread % PANEL;
    let team = thread / PANEL;
    let outputs = outputs_at(group.x, PANEL, place);
    let panels = vec2(panel_of(job, outputs.x), panel_of(job, outputs.y));
    var starts: array<u32, ROWS>;
    for (var row = 0u; row < ROWS; row++) {
        starts[row] = x_start(job, row);
    }
    // Most of an expert's groups are far from full, so there the absent rows are worth a branch.
    let rows = select(ROWS, job.count, IS_GROUPED == 1u);

    var sums: array<vec2<f32>, ROWS>;
    for (var chunk = team; chunk < p.chunks; chunk += TEAMS) {
        let first = load_chunk(false, panels.x, place, chunk);
        let second = load_chunk(true, panels.y, place, chunk);
        for (var i = 0u; i < 8u; i++) {
            let a = four(first, i);
            let b = four(second, i);
            for (var row = 0u; row < ROWS; row++) {
                if row < rows {
                    let inputs = x[starts[row] + chunk * 8u + i];
                    sums[row] = vec2(add_dot(sums[row].x, a, inputs), add_dot(sums[row].y, b, inputs));
                }
            }
        }
    }

    // Team `row` collects that row's sums, from one team of each subgroup. They come from a copy, so that
    // `sums` stays in registers even if this loop is not unrolled.
    var own = sums;
    var total = vec2(0.0);
    for (var row = 0u; row < rows; row++) {
        team_sums[thread] =
            vec2(butterfly_sum(own[row].x, PANEL, lanes), butterfly_sum(own[row].y, PANEL, lanes));
        workgroupBarrier();
        if team == row {
            for (var other = place; other < THREADS; other += max(lanes, PANEL)) {
                total += team_sums[other];
            }
        }
        workgroupBarrier();
    }
    finish(job, team, outputs, total);
}
