// RMS norm, a workgroup for each row. Rows and weights are padded with zeros.

struct Params { width: u32, quads: u32, epsilon: f32 }

var<immediate> p: Params;
@group(0) @binding(0) var<storage, read> x: array<vec4<f32>>;
@group(0) @binding(1) var<storage, read> weight: array<vec4<f32>>;
@group(0) @binding(2) var<storage, read_write> out: array<vec4<f32>>;

fn run(group: vec3<u32>) {
    let start = group.x * p.quads;
    var squares = 0.0;
    for (var i = thread; i < p.quads; i += THREADS) {
        let values = x[start + i];
        squares += dot(values, values);
    }
    let scale = 1.0 / sqrt(workgroup_sum(squares) / f32(p.width) + p.epsilon);
    for (var i = thread; i < p.quads; i += THREADS) {
        let is_padding = 4u * i + vec4(0u, 1u, 2u, 3u) >= vec4(p.width);
        out[start + i] = select(x[start + i] * scale * weight[i], vec4(0.0), is_padding);
    }
}
