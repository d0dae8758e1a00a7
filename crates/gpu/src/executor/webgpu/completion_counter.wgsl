// Counts a pass that ran to its end.

@group(0) @binding(0) var<storage, read_write> count: array<u32>;

fn run(group: vec3<u32>) {
    if thread == 0u {
        count[0] += 1u;
    }
}
