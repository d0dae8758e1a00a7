// Multiplies every value by `number`, or caps it softly there. Multiplying by 0 clears even a NaN.

struct Params { width: u32, stride: u32, is_cap: u32, number: f32 }

var<immediate> p: Params;
@group(0) @binding(0) var<storage, read_write> rows: array<f32>;

fn run(group: vec3<u32>) {
    let column = group.x * THREADS + thread;
    if column < p.width {
        let at = group.y * p.stride + column;
        var x = rows[at];
        if p.is_cap == 1u {
            x = 2.0 * logistic(2.0 * x / p.number) - 1.0;
        }
        rows[at] = select(x * p.number, 0.0, p.number == 0.0);
    }
}
