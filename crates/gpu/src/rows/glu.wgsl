// `scores_stride` is 0 if the rows have no gate of their own.
struct Params { width: u32, stride: u32, scores_stride: u32, activation: u32 }

var<immediate> p: Params;
@group(0) @binding(0) var<storage, read> up: array<f32>;
@group(0) @binding(1) var<storage, read> scores: array<f32>;
@group(0) @binding(2) var<storage, read_write> gate: array<f32>;

fn run(group: vec3<u32>) {
    let column = group.x * THREADS + thread;
    if column < p.width {
        let at = group.y * p.stride + column;
        let scale = select(1.0, logistic(scores[group.y * p.scores_stride]), p.scores_stride > 0u);
        gate[at] = activate(p.activation, gate[at]) * up[at] * scale;
    }
}
