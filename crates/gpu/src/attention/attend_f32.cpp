// One query over F32 keys and values, for parity and not for speed. For the scores a thread has a key, and
// for the values four dimensions.

#define RESIDENT_GROUPS 4

struct Shared {
    Exchange exchange;
    float weights[THREADS];
    uint parts[THREADS];
};

FUNCTION void run(Params p, Buffers b, SHARED Shared& shared, uint3 group, uint tid) {
    Tile tile = find_tile(p, b, group);
    DEVICE const float4* query =
        (DEVICE const float4*)(b.prepared + head_of(p, tile, tile.first, group.y) * p.s.padded);
    DEVICE const float4* pages = (DEVICE const float4*)b.page_quads;
    uint quads = p.s.padded / 4;
    float peak = LOWEST, total = 0.0f, sums[4] = {0.0f, 0.0f, 0.0f, 0.0f};
    for (uint block = first_block(p, tile, group.x, THREADS); block < tile.keys.end_key;
         block = next_block(p, block, THREADS)) {
        uint key = block + tid, part = part_near(p, b, tile, key, group.y);
        float score = LOWEST;
        if (is_within(key, tile.keys.first_key, tile.keys.end_key)) {
            score = 0.0f;
            for (uint quad = 0; quad < quads; quad++) {
                score = add_dot(score, query[quad], pages[part / 4 + quad * PAGE_TOKENS + key % PAGE_TOKENS]);
            }
        }
        float best = max(peak, from_sortable(workgroup_max(sortable(as_uint(score)), shared.exchange, tid)));
        float rescale = relative(peak, best), weight = relative(score, best);
        shared.weights[tid] = weight;
        shared.parts[tid] = part;
        peak = best;
        total = fma(total, rescale, workgroup_sum(weight, shared.exchange, tid));

        UNROLL for (uint i = 0; i < 4; i++) { sums[i] *= rescale; }
        for (key = max(block, tile.keys.first_key); tid < quads && key < min(block + THREADS, tile.keys.end_key);
             key++) {
            float4 value = pages[(shared.parts[key - block] + first_value(p.s)) / 4 + key % PAGE_TOKENS * quads + tid];
            UNROLL for (uint i = 0; i < 4; i++) {
                sums[i] = fma(shared.weights[key - block], value_of(value, i), sums[i]);
            }
        }
    }
    DEVICE float4* partial = (DEVICE float4*)(b.partials + partial_of(p, tile, tile.first, group));
    if (tid < quads) { partial[tid] = make_float4(sums[0], sums[1], sums[2], sums[3]); }
    if (tid == 0) { partial[quads] = make_float4(peak, total, 0.0f, 0.0f); }
}
