// TURNS multiply-adds in each of CHAINS independent quads of each thread.

struct Params { factor: f32 }

var<immediate> p: Params;
@group(0) @binding(0) var<storage, read_write> out: array<f32>;

fn run(group: vec3<u32>) {
    var sums: array<vec4<f32>, CHAINS>;
    for (var i = 0u; i < CHAINS; i++) {
        sums[i] = vec4<f32>(vec4(0u, 1u, 2u, 3u) + 4u * i + thread);
    }
    for (var turn = 0u; turn < TURNS; turn++) {
        for (var i = 0u; i < CHAINS; i++) {
            sums[i] = fma(sums[i], vec4(p.factor), vec4(p.factor));
        }
    }
    var total = 0.0;
    for (var i = 0u; i < CHAINS; i++) {
        total += dot(sums[i], vec4(1.0));
    }
    // It never is, which the compiler cannot know.
    if total < 0.0 {
        out[1] = total;
    }
}
