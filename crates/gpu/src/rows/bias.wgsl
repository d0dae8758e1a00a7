// Adds a bias to each row, and applies an activation.

struct Params { width: u32, stride: u32, activation: u32 }

var<immediate> p: Params;
@group(0) @binding(0) var<storage, read> bias: array<f32>;
@group(0) @binding(1) var<storage, read_write> rows: array<f32>;

fn run(group: vec3<u32>) {
    let column = group.x * THREADS + thread;
    if column < p.width {
        let at = group.y * p.stride + column;
        rows[at] = activate(p.activation, rows[at] + bias[column]);
    }
}
