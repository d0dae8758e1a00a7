// RMS norm or layer norm, a workgroup for each row. Rows and weights are padded with zeros.

// With `adds`, the output becomes its sum with the norm, times `sum_scale`.
struct Params { width: u32, quads: u32, epsilon: f32, is_layer_norm: u32, adds: u32, sum_scale: f32 }

var<immediate> p: Params;
@group(0) @binding(0) var<storage, read> x: array<vec4<f32>>;
@group(0) @binding(1) var<storage, read> weight: array<vec4<f32>>;
@group(0) @binding(2) var<storage, read> bias: array<vec4<f32>>;
@group(0) @binding(3) var<storage, read_write> out: array<vec4<f32>>;

fn without_padding(quad: u32, values: vec4<f32>) -> vec4<f32> {
    return select(values, vec4(0.0), 4u * quad + vec4(0u, 1u, 2u, 3u) >= vec4(p.width));
}

fn run(group: vec3<u32>) {
    let start = group.x * p.quads;
    var mean = 0.0;
    if p.is_layer_norm == 1u {
        for (var i = thread; i < p.quads; i += THREADS) {
            mean += dot(x[start + i], vec4(1.0));
        }
        mean = workgroup_sum(mean) / f32(p.width);
    }
    var squares = 0.0;
    for (var i = thread; i < p.quads; i += THREADS) {
        let values = without_padding(i, x[start + i] - mean);
        squares += dot(values, values);
    }
    let scale = 1.0 / sqrt(workgroup_sum(squares) / f32(p.width) + p.epsilon);
    for (var i = thread; i < p.quads; i += THREADS) {
        var normed = (x[start + i] - mean) * scale * weight[i];
        if p.is_layer_norm == 1u {
            normed += bias[i];
        }
        if p.adds == 1u {
            normed = (out[start + i] + normed) * p.sum_scale;
        }
        out[start + i] = without_padding(i, normed);
    }
}
