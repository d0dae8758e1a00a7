// Reads THREADS · EACH consecutive quads, and does next to nothing with them.

@group(0) @binding(0) var<storage, read> data: array<vec4<u32>>;
@group(0) @binding(1) var<storage, read_write> out: array<vec4<u32>>;

fn run(group: vec3<u32>) {
    var seen = vec4(0u);
    for (var i = 0u; i < EACH; i++) {
        seen |= data[(group.x * EACH + i) * THREADS + thread];
    }
    // The data are zeros, which the compiler cannot know.
    if any(seen != vec4(0u)) {
        out[0] = seen;
    }
}
