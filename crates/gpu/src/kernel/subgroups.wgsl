// Every subgroup has at least this many lanes.
const LEAST_LANES = 4u;

@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) group: vec3<u32>,
    @builtin(local_invocation_index) index: u32,
    @builtin(subgroup_size) width: u32,
) {
    thread = index;
    lanes = width;
    run(group);
}

fn subgroup_sum(x: f32) -> f32 {
    return subgroupAdd(x);
}

fn subgroup_max(x: u32) -> u32 {
    return subgroupMax(x);
}

// Sums over the lanes whose indices differ only in the bits from `least` up to, but without, `limit`.
fn butterfly_sum(x: f32, least: u32, limit: u32) -> f32 {
    var sum = x;
    for (var distance = least; distance < limit; distance *= 2u) {
        sum += subgroupShuffleXor(sum, distance);
    }
    return sum;
}
