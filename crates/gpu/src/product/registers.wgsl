// Multiplies tiles in registers: a thread has four outputs of each side, for an eighth of the rows.

const OWN_ROWS = ROWS / 8u;

// `[quad, output]` and `[quad, row]`, the latter padded so that a row's quads are in different banks.
var<workgroup> tile_weights: array<vec4<Factor>, 8u * THREADS>;
var<workgroup> tile_inputs: array<vec4<Factor>, 8u * (ROWS + 1u)>;

fn put_weights(output: u32, i: u32, values: vec4<Factor>) {
    tile_weights[i * THREADS + output] = values;
}

fn put_inputs(row: u32, i: u32, values: vec4<Factor>) {
    tile_inputs[i * (ROWS + 1u) + row] = values;
}

fn weights_at(i: u32, first: u32) -> mat4x4<f32> {
    let at = i * THREADS + first;
    return mat4x4(
        vec4<f32>(tile_weights[at]),
        vec4<f32>(tile_weights[at + 16u]),
        vec4<f32>(tile_weights[at + 32u]),
        vec4<f32>(tile_weights[at + 48u]),
    );
}

fn add_dots(sums: vec4<f32>, w: mat4x4<f32>, x: vec4<f32>) -> vec4<f32> {
    let front = vec2(add_dot(sums.x, w[0], x), add_dot(sums.y, w[1], x));
    return vec4(front, add_dot(sums.z, w[2], x), add_dot(sums.w, w[3], x));
}

fn run(group: vec3<u32>) {
    let job = find_job(group.y);
    if job.count == 0u {
        return;
    }
    let panel = start_tile(job, group.x);
    let place = thread % 16u;
    let first_row = thread / 16u;

    var first_sums: array<vec4<f32>, OWN_ROWS>;
    var second_sums: array<vec4<f32>, OWN_ROWS>;
    for (var chunk = 0u; chunk < p.chunks; chunk++) {
        fill_tile(panel, chunk);
        for (var i = 0u; i < 8u; i++) {
            let first = weights_at(i, place);
            let second = weights_at(i, SIDE + place);
            for (var row = 0u; row < OWN_ROWS; row++) {
                let inputs = vec4<f32>(tile_inputs[i * (ROWS + 1u) + first_row + 8u * row]);
                first_sums[row] = add_dots(first_sums[row], first, inputs);
                second_sums[row] = add_dots(second_sums[row], second, inputs);
            }
        }
    }

    // The sums stay in registers only while their indices are constants, so a copy is what gets looped over.
    var totals = array(first_sums, second_sums);
    for (var i = 0u; i < 4u * OWN_ROWS; i++) {
        let sums = vec2(totals[0][i / 4u][i % 4u], totals[1][i / 4u][i % 4u]);
        finish_scaled(job, first_row + i / 4u * 8u, outputs_at(group.x, SIDE, place + i % 4u * 16u), sums);
    }
}
