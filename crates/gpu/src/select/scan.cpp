// Lists one slice's (`group.x`) best tokens.

#define BINDINGS(READ, WRITE) READ(1, uint, table) READ(2, uint, logits) WRITE(3, uint2, lists)
struct Buffers {
    FIELDS
};

FUNCTION uint adjusted(DEVICE const uint* adjustments, uint count, uint token, uint bits) {
    uint low = 0, high = count;
    while (low < high) {
        uint middle = (low + high) / 2;
        DEVICE const uint* entry = adjustments + 3 * middle;
        if (entry[0] == token) {
            float raw = as_float(bits), repetition = as_float(entry[1]);
            float logit = as_float(entry[2]) + (raw > 0.0f ? raw / repetition : raw * repetition);
            return sortable(bits) == 0 || sortable(entry[2]) == 0 ? 0u : sortable(as_uint(logit));
        }
        if (entry[0] < token) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return sortable(bits);
}

FUNCTION uint key_of(Params p, Buffers b, Search search, uint token) {
    if (token >= p.vocabulary) { return 0; }
    DEVICE const uint* table = b.table + p.searches;
    if (search.mask != NONE && ((table[search.mask + token / 32] >> (token % 32)) & 1) == 0) { return 0; }
    return adjusted(table + search.adjustments, search.adjustment_count, token,
                    b.logits[search.row * p.stride + token]);
}

FUNCTION void run(Params p, Buffers b, SHARED Shared& shared, uint3 group, uint tid) {
    Search search = find_search(b.table + p.searches, group.y);
    uint first = group.x * SLICE + tid, list = search.lists + group.x * (search.keep + 1);
    uint keys[EACH], peak = 0;
    UNROLL for (uint i = 0; i < EACH; i++) {
        keys[i] = key_of(p, b, search, first + i * THREADS);
        peak = max(peak, keys[i]);
    }
    float total = 0.0f;
    UNROLL for (uint i = 0; i < EACH; i++) { total += weight_beside(keys[i], peak); }
    uint2 summary = total_of_all(peak, total, shared, tid), best = make_uint2(0, NONE);

    for (uint rank = 0; rank < search.keep; rank++) {
        uint2 own = make_uint2(0, NONE);
        UNROLL for (uint i = 0; i < EACH; i++) {
            uint token = first + i * THREADS;
            if (token == best.y) { keys[i] = 0; }
            if (keys[i] > own.x) { own = make_uint2(keys[i], token); }
        }
        best = best_of_all(own, shared, tid);
        if (tid == 0) { b.lists[list + rank] = best; }
    }
    if (tid == 0) { b.lists[list + search.keep] = summary; }
}
