// Adds a bias to each row, and applies an activation.

struct Params { width: u32, stride: u32, activation: u32 }

var<immediate> p: Params;
@group(0) @binding(0) var<storage, read> bias: array<f32>;
@group(0) @binding(1) var<storage, read_write> rows: array<f32>;

// `(1 + tanh u) / 2` is the logistic of `2u`. Metal's own tanh gives NaN for large arguments.
fn gelu_tanh(x: f32) -> f32 {
    return x * logistic(1.5957691216 * (x + 0.044715 * x * x * x));
}

// With erfc from Abramowitz and Stegun's formula 7.1.26, which is within 1.5e-7.
fn gelu_erf(x: f32) -> f32 {
    let t = 1.0 / (1.0 + 0.3275911 * abs(x) / sqrt(2.0));
    let series = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))));
    return max(x, 0.0) - 0.5 * abs(x) * series * exp(-0.5 * x * x);
}

fn run(group: vec3<u32>) {
    let column = group.x * THREADS + thread;
    if column < p.width {
        let at = group.y * p.stride + column;
        var x = rows[at] + bias[column];
        if p.activation == GELU_TANH {
            x = gelu_tanh(x);
        } else if p.activation == GELU_ERF {
            x = gelu_erf(x);
        }
        rows[at] = x;
    }
}
