// A draft's dynamic convolution. From `taps`, the table says how many taps each row has.

struct Params {
    width: u32,
    stride: u32,
    adjustments_stride: u32,
    first_adjustment: u32,
    group: u32,
    adds: u32,
    taps: u32,
}

var<immediate> p: Params;
@group(0) @binding(0) var<storage, read> table: array<u32>;
@group(0) @binding(1) var<storage, read> x: array<f32>;
@group(0) @binding(2) var<storage, read> base: array<f32>;
@group(0) @binding(3) var<storage, read> adjustments: array<f32>;
@group(0) @binding(4) var<storage, read_write> out: array<f32>;

fn run(group: vec3<u32>) {
    let column = group.x * THREADS + thread;
    if column >= p.width {
        return;
    }
    let at = group.y * p.stride + column;
    let adjusted = group.y * p.adjustments_stride + p.first_adjustment;
    var sum = select(0.0, out[at], p.adds == 1u);
    for (var tap = 0u; tap < table[p.taps + group.y]; tap++) {
        let index = tap * p.width + column;
        sum += (base[index] + adjustments[adjusted + index / p.group]) * x[at - tap * p.stride];
    }
    out[at] = sum;
}
