// Multiplies tiles with cooperative matrices of EDGE by EDGE. Each of the first PARTS subgroups has a
// share of the outputs, for every row. Any others only help to fill the tiles, and for them `has_part` is false.

const PART_OUTPUTS = THREADS / PARTS;
const ACROSS = PART_OUTPUTS / EDGE;
const DOWN = ROWS / EDGE;
// A chunk, padded so that rows start in different banks.
const PITCH = 40u;

var<workgroup> tile_weights: array<Factor, THREADS * PITCH>;
var<workgroup> tile_inputs: array<Factor, ROWS * PITCH>;
// `[EDGE, output]`
var<workgroup> strip: array<f32, EDGE * THREADS>;

fn put_weights(output: u32, i: u32, values: vec4<Factor>) {
    for (var j = 0u; j < 4u; j++) {
        tile_weights[output * PITCH + 4u * i + j] = values[j];
    }
}

fn put_inputs(row: u32, i: u32, values: vec4<Factor>) {
    for (var j = 0u; j < 4u; j++) {
        tile_inputs[row * PITCH + 4u * i + j] = values[j];
    }
}

fn run(group: vec3<u32>) {
    let job = find_job(group.y);
    // No matrix operation may follow a return, so an empty job runs on without chunks.
    let chunks = select(p.chunks, 0u, job.count == 0u);
    let panel = start_tile(job, group.x);
    let first_output = thread / lanes * PART_OUTPUTS;

    // Metal does not say what a matrix starts as, so the zeros are loaded.
    for (var i = thread; i < EDGE * EDGE; i += THREADS) {
        strip[i] = 0.0;
    }
    workgroupBarrier();
    var sums: array<Sums, DOWN * ACROSS>;
    for (var i = 0u; i < DOWN * ACROSS; i++) {
        sums[i] = coopLoadT<Sums>(&strip[0], EDGE);
    }
    for (var chunk = 0u; chunk < chunks; chunk++) {
        fill_tile(panel, chunk);
        if has_part() {
            for (var k = 0u; k < 32u; k += EDGE) {
                var weights: array<Weights, ACROSS>;
                for (var i = 0u; i < ACROSS; i++) {
                    weights[i] = coopLoad<Weights>(&tile_weights[(first_output + i * EDGE) * PITCH + k], PITCH);
                }
                for (var j = 0u; j < DOWN; j++) {
                    let inputs = coopLoadT<Inputs>(&tile_inputs[j * EDGE * PITCH + k], PITCH);
                    for (var i = 0u; i < ACROSS; i++) {
                        sums[j * ACROSS + i] = coopMultiplyAdd(inputs, weights[i], sums[j * ACROSS + i]);
                    }
                }
            }
        }
    }

    // The sums stay in registers only while their indices are constants, so a copy is what gets looped over.
    var totals = sums;
    let place = thread % SIDE;
    for (var j = 0u; j < DOWN; j++) {
        workgroupBarrier();
        if has_part() {
            for (var i = 0u; i < ACROSS; i++) {
                coopStoreT(totals[j * ACROSS + i], &strip[first_output + i * EDGE], THREADS);
            }
        }
        workgroupBarrier();
        for (var row = thread / SIDE; row < EDGE; row += 2u) {
            let pair = vec2(strip[row * THREADS + place], strip[row * THREADS + SIDE + place]);
            finish_scaled(job, j * EDGE + row, outputs_at(group.x, SIDE, place), pair);
        }
    }
}
