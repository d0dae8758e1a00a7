// What the product kernels share. A workgroup takes a tile of weights (`group.x`) and a job of rows
// (`group.y`). The tile has two sides: the same rows of two matrices, or consecutive rows of one.

struct Params {
    chunks: u32,
    panel_quads: u32,
    // Of the piece that is bound.
    outputs: u32,
    first_output: u32,
    first_expert: u32,
    experts: u32,
    first_job: u32,
    rows: u32,
    out_stride: u32,
    ending: u32,
    // 0 for a plain matrix. For experts, how many choices share a row of `x`.
    sharing: u32,
    activation: u32,
    has_factors: u32,
}

// The endings, in the order of `Ending`.
const SET = 0u;
const ADD = 1u;
const GATE = 2u;
const SET_BOTH = 3u;
const GATE_SECOND = 4u;

var<immediate> p: Params;
@group(0) @binding(3) var<storage, read> x: array<vec4<f32>>;
@group(0) @binding(4) var<storage, read> routes: array<Route>;
@group(0) @binding(5) var<storage, read_write> out: array<f32>;
@group(0) @binding(6) var<storage, read_write> second_out: array<f32>;
// For F16 tiles: what `scales.wgsl` has found for each row of `x`.
@group(0) @binding(7) var<storage, read> row_scales: array<f32>;

// Its expert is counted within the piece. It is empty if the expert is in another.
fn find_job(group: u32) -> Job {
    let index = p.first_job + group;
    if p.sharing == 0u {
        return Job(0u, index * ROWS, min(ROWS, p.rows - index * ROWS));
    }
    let job = routes[index].job;
    let expert = job.expert - p.first_expert;
    if expert >= p.experts || job.count == 0u {
        return Job();
    }
    return Job(expert, job.first, job.count);
}

// Rows beyond a job's last repeat it, so that reading needs no branch.
fn out_row(job: Job, row: u32) -> u32 {
    let index = job.first + min(row, max(job.count, 1u) - 1u);
    if p.sharing == 0u {
        return index;
    }
    return routes[index].sorted;
}

fn x_row(job: Job, row: u32) -> u32 {
    return out_row(job, row) / max(p.sharing, 1u);
}

fn x_start(job: Job, row: u32) -> u32 {
    return x_row(job, row) * p.chunks * 8u;
}

// The outputs at one place in both sides of a tile.
fn outputs_at(tile: u32, side_len: u32, place: u32) -> vec2<u32> {
    return select(2u * tile + vec2(0u, 1u), vec2(tile), p.ending >= SET_BOTH) * side_len + place;
}

fn panel_of(job: Job, output: u32) -> u32 {
    let panels = (p.outputs + PANEL - 1u) / PANEL;
    return job.expert * panels + min(output / PANEL, panels - 1u);
}

fn finish_one(start: u32, output: u32, sum: f32) {
    if output >= p.outputs {
        return;
    }
    switch p.ending {
        case ADD: { out[start + output] += sum; }
        case GATE: { out[start + output] = activate(p.activation, out[start + output]) * sum; }
        default: { out[start + output] = sum; }
    }
}

fn finish(job: Job, row: u32, outputs: vec2<u32>, stored_sums: vec2<f32>) {
    if row >= job.count || outputs.x >= p.outputs {
        return;
    }
    var sums = stored_sums;
    if p.has_factors == 1u {
        sums.x *= row_factor(false, panel_of(job, outputs.x), outputs.x % PANEL);
        sums.y *= row_factor(true, panel_of(job, outputs.y), outputs.y % PANEL);
    }
    let start = out_row(job, row) * p.out_stride + p.first_output;
    finish_one(start, outputs.x, select(sums.x, activate(p.activation, sums.x) * sums.y, p.ending == GATE_SECOND));
    if p.ending == SET_BOTH {
        second_out[start + outputs.y] = sums.y;
    } else if p.ending < SET_BOTH {
        finish_one(start, outputs.y, sums.y);
    }
}
