// Without subgroup operations, each thread is a subgroup of its own.

const LEAST_LANES = 1u;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) index: u32) {
    thread = index;
    lanes = 1u;
    run(group);
}

fn subgroup_sum(x: f32) -> f32 {
    return x;
}

fn subgroup_max(x: u32) -> u32 {
    return x;
}

fn butterfly_sum(x: f32, least: u32, limit: u32) -> f32 {
    return x;
}
