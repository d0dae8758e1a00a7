// Adds the weighted results of a row's choices to it.

struct Params { width: u32, stride: u32 }

var<immediate> p: Params;
@group(0) @binding(0) var<storage, read> routes: array<Route>;
@group(0) @binding(1) var<storage, read> results: array<f32>;
@group(0) @binding(2) var<storage, read_write> sums: array<f32>;

fn run(group: vec3<u32>) {
    let column = group.x * THREADS + thread;
    if column < p.width {
        var sum = sums[group.y * p.stride + column];
        for (var choice = group.y * USED; choice < (group.y + 1u) * USED; choice++) {
            sum += routes[choice].weight * results[choice * p.stride + column];
        }
        sums[group.y * p.stride + column] = sum;
    }
}
