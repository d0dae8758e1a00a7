// `HadamardRotation::apply` or `restore`, a workgroup for each tile of a row. A tile is whole blocks.

struct Params {
    uint block, tile, width, stride, groups, rounds, head_dim;
    float gain;
    uint restores;
};
#define BINDINGS(READ, WRITE) READ(1, float, x) READ(2, float, scales) WRITE(3, float, out)
struct Buffers {
    FIELDS
};
struct Shared {
    float tile[LONGEST_BLOCK];
};

FUNCTION uint source_of(Params p, uint channel) {
    uint place = channel / p.head_dim;
    return (place % p.rounds * p.groups + place / p.rounds) * p.head_dim + channel % p.head_dim;
}

FUNCTION void run(Params p, Buffers b, SHARED Shared& shared, uint3 group, uint tid) {
    uint start = group.y * p.stride;
    for (uint i = tid; i < p.tile; i += THREADS) {
        uint channel = group.x * p.tile + i;
        shared.tile[i] = channel >= p.width ? 0.0f
                         : p.restores == 1  ? b.x[start + channel]
                                            : b.x[start + source_of(p, channel)] * b.scales[channel];
    }
    for (uint apart = 1; apart < p.block; apart *= 2) {
        barrier();
        for (uint pair = tid; pair < p.tile / 2; pair += THREADS) {
            uint i = 2 * pair - (pair & (apart - 1));
            float first = shared.tile[i], second = shared.tile[i + apart];
            shared.tile[i] = first + second;
            shared.tile[i + apart] = first - second;
        }
    }
    barrier();
    for (uint i = tid; i < p.tile; i += THREADS) {
        uint channel = group.x * p.tile + i;
        if (channel < p.width && p.restores == 1) {
            b.out[start + source_of(p, channel)] = shared.tile[i] * p.gain * b.scales[channel];
        } else if (channel < p.stride) {
            b.out[start + channel] = shared.tile[i] * p.gain;
        }
    }
}
