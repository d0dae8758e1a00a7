// Finds for each row the power of two that brings its largest value between 2^14 and 2^15. Times that, the
// row fits in F16 however large or small it was.

struct Params { quads: u32 }

var<immediate> p: Params;
@group(0) @binding(0) var<storage, read> x: array<vec4<u32>>;
@group(0) @binding(1) var<storage, read_write> row_scales: array<u32>;

fn run(group: vec3<u32>) {
    // Without their signs, floats sort as their bits do.
    var peaks = vec4(0u);
    for (var i = thread; i < p.quads; i += THREADS) {
        peaks = max(peaks, x[group.x * p.quads + i] & vec4(0x7fffffffu));
    }
    let peak = workgroup_max(max(max(peaks.x, peaks.y), max(peaks.z, peaks.w)));
    // Within these limits both the scale and its reciprocal are normal.
    let exponent = clamp(peak >> 23u, 16u, 254u);
    if thread == 0u {
        row_scales[group.x] = (127u + 14u + 127u - exponent) << 23u;
    }
}
