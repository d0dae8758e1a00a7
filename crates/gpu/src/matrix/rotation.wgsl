// `HadamardRotation::apply` or `restore`, a workgroup for each tile of a row. A tile is whole blocks.

struct Params { width: u32, stride: u32, groups: u32, rounds: u32, head_dim: u32, gain: f32, restores: u32 }

var<immediate> p: Params;
@group(0) @binding(0) var<storage, read> x: array<f32>;
@group(0) @binding(1) var<storage, read> scales: array<f32>;
@group(0) @binding(2) var<storage, read_write> out: array<f32>;

var<workgroup> tile: array<f32, TILE>;

fn source(channel: u32) -> u32 {
    let place = channel / p.head_dim;
    return (place % p.rounds * p.groups + place / p.rounds) * p.head_dim + channel % p.head_dim;
}

fn run(group: vec3<u32>) {
    let start = group.y * p.stride;
    for (var i = thread; i < TILE; i += THREADS) {
        let channel = group.x * TILE + i;
        tile[i] = 0.0;
        if channel < p.width && p.restores == 1u {
            tile[i] = x[start + channel];
        } else if channel < p.width {
            tile[i] = x[start + source(channel)] * scales[channel];
        }
    }
    for (var apart = 1u; apart < BLOCK; apart *= 2u) {
        workgroupBarrier();
        for (var pair = thread; pair < TILE / 2u; pair += THREADS) {
            let i = 2u * pair - pair % apart;
            let both = vec2(tile[i], tile[i + apart]);
            tile[i] = both.x + both.y;
            tile[i + apart] = both.x - both.y;
        }
    }
    workgroupBarrier();
    for (var i = thread; i < TILE; i += THREADS) {
        let channel = group.x * TILE + i;
        if channel < p.width && p.restores == 1u {
            out[start + source(channel)] = tile[i] * p.gain * scales[channel];
        } else if channel < p.stride {
            out[start + channel] = tile[i] * p.gain;
        }
    }
}
