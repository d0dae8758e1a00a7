// Many rows go through workgroup memory, a chunk at a time: 64 outputs of each side, and ROWS rows.

const SIDE = THREADS / 2u;
// A thread fetches one quad of this many rows.
const FETCHED_ROWS = ROWS * 8u / THREADS;

var<private> fetched_starts: array<u32, FETCHED_ROWS>;

fn fetched_row(i: u32) -> u32 {
    return i * (THREADS / 8u) + thread / 8u;
}

// Gives the panel whose row this thread decodes.
fn start_tile(job: Job, tile: u32) -> u32 {
    load_codebook();
    for (var i = 0u; i < FETCHED_ROWS; i++) {
        fetched_starts[i] = x_start(job, fetched_row(i)) + thread % 8u;
    }
    return panel_of(job, outputs_at(tile, SIDE, thread % SIDE)[thread / SIDE]);
}

fn fill_tile(panel: u32, chunk: u32) {
    let weights = load_chunk(thread >= SIDE, panel, thread % PANEL, chunk);
    workgroupBarrier();
    for (var i = 0u; i < 8u; i++) {
        put_weights(thread, i, vec4<Factor>(four(weights, i)));
    }
    for (var i = 0u; i < FETCHED_ROWS; i++) {
        let inputs = clamp(x[fetched_starts[i] + chunk * 8u], vec4(-FACTOR_LIMIT), vec4(FACTOR_LIMIT));
        put_inputs(fetched_row(i), thread % 8u, vec4<Factor>(inputs));
    }
    workgroupBarrier();
}
