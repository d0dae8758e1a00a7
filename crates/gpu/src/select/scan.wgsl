// Lists one slice's (`group.x`) best tokens.

@group(0) @binding(2) var<storage, read_write> lists: array<vec2<u32>>;

fn adjusted(search: Search, token: u32, bits: u32) -> u32 {
    var low = 0u;
    var high = search.adjustment_count;
    while low < high {
        let middle = (low + high) / 2u;
        let at = p.searches + search.adjustments + 3u * middle;
        if table[at] == token {
            let raw = bitcast<f32>(bits);
            let repetition = bitcast<f32>(table[at + 1u]);
            let logit = bitcast<f32>(table[at + 2u]) + select(raw * repetition, raw / repetition, raw > 0.0);
            // Sums with infinities cannot be relied on.
            let is_void = sortable(bits) == 0u || sortable(table[at + 2u]) == 0u;
            return select(sortable(bitcast<u32>(logit)), 0u, is_void);
        } else if table[at] < token {
            low = middle + 1u;
        } else {
            high = middle;
        }
    }
    return sortable(bits);
}

fn key_of(search: Search, token: u32) -> u32 {
    if token >= p.vocabulary {
        return 0u;
    }
    if search.mask != NONE && ((table[p.searches + search.mask + token / 32u] >> (token % 32u)) & 1u) == 0u {
        return 0u;
    }
    return adjusted(search, token, logits[search.row * p.stride + token]);
}

fn run(group: vec3<u32>) {
    let search = find_search(group.y);
    let first = group.x * SLICE + thread;
    let list = search.lists + group.x * (search.keep + 1u);
    var keys: array<u32, EACH>;
    var peak = 0u;
    for (var i = 0u; i < EACH; i++) {
        keys[i] = key_of(search, first + i * THREADS);
        peak = max(peak, keys[i]);
    }
    var total = 0.0;
    for (var i = 0u; i < EACH; i++) {
        total += weight_beside(keys[i], peak);
    }
    let summary = total_of_all(peak, total);

    var best = vec2(0u, NONE);
    for (var rank = 0u; rank < search.keep; rank++) {
        var own = vec2(0u, NONE);
        for (var i = 0u; i < EACH; i++) {
            let token = first + i * THREADS;
            keys[i] = select(keys[i], 0u, token == best.y);
            own = select(own, vec2(keys[i], token), keys[i] > own.x);
        }
        best = best_of_all(own);
        if thread == 0u {
            lists[list + rank] = best;
        }
    }
    if thread == 0u {
        lists[list + search.keep] = summary;
    }
}
