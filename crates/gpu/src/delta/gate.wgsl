// Norms and gates one head's readings for one row, in place.

struct Params { stride: u32, epsilon: f32 }

var<immediate> p: Params;
@group(0) @binding(0) var<storage, read> gate: array<f32>;
@group(0) @binding(1) var<storage, read> weight: array<f32>;
@group(0) @binding(2) var<storage, read_write> out: array<f32>;

fn run(group: vec3<u32>) {
    let start = group.y * p.stride + group.x * VALUE_DIM;
    var squares = 0.0;
    for (var dim = thread; dim < VALUE_DIM; dim += THREADS) {
        squares += out[start + dim] * out[start + dim];
    }
    let scale = 1.0 / sqrt(workgroup_sum(squares) / f32(VALUE_DIM) + p.epsilon);
    for (var dim = thread; dim < VALUE_DIM; dim += THREADS) {
        out[start + dim] *= scale * weight[dim] * silu(gate[start + dim]);
    }
}
