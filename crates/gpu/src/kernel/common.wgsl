// What every kernel starts with. A kernel adds its bindings, its parameters `p`, and `run(group)`.

const NONE = 0xffffffffu;
// Below any score. Metal's fast math assumes that there are no infinities.
const LOWEST = -3e38;

var<private> thread: u32;
// The subgroup's width, which divides THREADS.
var<private> lanes: u32;

var<workgroup> from_subgroups: array<u32, THREADS>;

fn publish(value: u32) {
    workgroupBarrier();
    if thread % lanes == 0u {
        from_subgroups[thread / lanes] = value;
    }
    workgroupBarrier();
}

fn workgroup_sum(x: f32) -> f32 {
    publish(bitcast<u32>(subgroup_sum(x)));
    var sum = 0.0;
    for (var i = 0u; i < THREADS / lanes; i++) {
        sum += bitcast<f32>(from_subgroups[i]);
    }
    return sum;
}

fn workgroup_max(x: u32) -> u32 {
    publish(subgroup_max(x));
    var best = 0u;
    for (var i = 0u; i < THREADS / lanes; i++) {
        best = max(best, from_subgroups[i]);
    }
    return best;
}

// An integer that sorts as the float does. NaN and negative infinity give 0.
fn sortable(bits: u32) -> u32 {
    let is_void = (bits & 0x7fffffffu) > 0x7f800000u || bits == 0xff800000u;
    return select(select(bits | 0x80000000u, ~bits, bits >= 0x80000000u), 0u, is_void);
}

fn from_sortable(key: u32) -> f32 {
    return bitcast<f32>(select(~key, key & 0x7fffffffu, key >= 0x80000000u));
}

fn logistic(x: f32) -> f32 {
    return 1.0 / (1.0 + exp(min(-x, 80.0)));
}

fn silu(x: f32) -> f32 {
    return x * logistic(x);
}

// One instruction fewer than `sum + dot(a, b)`.
fn add_dot(sum: f32, a: vec4<f32>, b: vec4<f32>) -> f32 {
    return fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, fma(a.x, b.x, sum))));
}

fn from_bf16(words: vec2<u32>) -> vec4<f32> {
    return bitcast<vec4<f32>>((words.xxyy << vec4(16u, 0u, 16u, 0u)) & vec4(0xffff0000u));
}
