// In the order of `Activation`.
#define GELU_TANH 1u
#define GELU_ERF 2u
#define SILU 3u

// With erfc from Abramowitz and Stegun's formula 7.1.26, which is within 1.5e-7.
FUNCTION float gelu_erf(float x) {
    float t = 1.0f / (1.0f + 0.3275911f * 0.70710678f * abs(x));
    float series =
        t * (0.254829592f + t * (-0.284496736f + t * (1.421413741f + t * (-1.453152027f + t * 1.061405429f))));
    return max(x, 0.0f) - 0.5f * abs(x) * series * exp(-0.5f * x * x);
}

FUNCTION float activate(uint activation, float x) {
    if (activation == GELU_ERF) { return gelu_erf(x); }
    // `(1 + tanh u) / 2` is the logistic of `2u`.
    float gate = activation == GELU_TANH ? 1.5957691216f * (x + 0.044715f * x * x * x) : x;
    return activation == GELU_TANH || activation == SILU ? x * logistic(gate) : x;
}
