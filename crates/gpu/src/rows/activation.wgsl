// In the order of `Activation`.
const GELU_TANH = 1u;
const GELU_ERF = 2u;
const SILU = 3u;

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

fn activate(activation: u32, x: f32) -> f32 {
    switch activation {
        case GELU_TANH: { return gelu_tanh(x); }
        case GELU_ERF: { return gelu_erf(x); }
        case SILU: { return silu(x); }
        default: { return x; }
    }
}
