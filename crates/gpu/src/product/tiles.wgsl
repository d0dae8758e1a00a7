// Many rows go through workgroup memory, a chunk at a time: 64 outputs of each side, and ROWS rows.

const SIDE = THREADS / 2u;
// A thread fetches one quad of this many rows.
const FETCHED_ROWS = ROWS * 8u / THREADS;

var<private> fetched_starts: array<u32, FETCHED_ROWS>;
var<private> fetched_scales: array<f32, FETCHED_ROWS>;

fn row_scale(job: Job, row: u32) -> f32 {
    if IS_HALF == 1u {
        return row_scales[x_row(job, row)];
    }
    return 1.0;
}

// A scale is a power of two, so its reciprocal has the opposite exponent.
fn finish_scaled(job: Job, row: u32, outputs: vec2<u32>, sums: vec2<f32>) {
    finish(job, row, outputs, sums * bitcast<f32>((254u << 23u) - bitcast<u32>(row_scale(job, row))));
}

fn fetched_row(i: u32) -> u32 {
    return i * (THREADS / 8u) + thread / 8u;
}

// Gives the panel whose row this thread decodes.
fn start_tile(job: Job, tile: u32) -> u32 {
    load_codebook();
    for (var i = 0u; i < FETCHED_ROWS; i++) {
        fetched_starts[i] = x_start(job, fetched_row(i)) + thread % 8u;
        fetched_scales[i] = row_scale(job, fetched_row(i));
    }
    return panel_of(job, outputs_at(tile, SIDE, thread % SIDE)[thread / SIDE]);
}

// Everything is fetched before the first barrier, so that a chunk waits for memory once.
fn fill_tile(panel: u32, chunk: u32) {
    var inputs: array<vec4<f32>, FETCHED_ROWS>;
    for (var i = 0u; i < FETCHED_ROWS; i++) {
        inputs[i] = x[fetched_starts[i] + chunk * 8u];
    }
    let weights = load_chunk(thread >= SIDE, panel, thread % PANEL, chunk);
    var decoded: array<vec4<Factor>, 8>;
    for (var i = 0u; i < 8u; i++) {
        decoded[i] = vec4<Factor>(four(weights, i));
    }
    workgroupBarrier();
    for (var i = 0u; i < 8u; i++) {
        put_weights(thread, i, decoded[i]);
    }
    for (var i = 0u; i < FETCHED_ROWS; i++) {
        put_inputs(fetched_row(i), thread % 8u, vec4<Factor>(inputs[i] * fetched_scales[i]));
    }
    workgroupBarrier();
}
