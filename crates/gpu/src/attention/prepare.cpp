// A workgroup for each head of a row: the keys, then the values, then the queries. Keys and values go to
// their page. Queries are left in the same basis as the keys, and scaled.

struct Params {
    Shape s;
    uint rows, queries_stride, kv_stride, rotations_stride, has_norms, norms_values;
    float epsilon;
    uint first_head;
};
#define BINDINGS(READ, WRITE)                                                                           \
    READ(1, uint, table)                                                                                \
    READ(2, float, queries)                                                                             \
    READ(3, float, keys)                                                                                \
    READ(4, float, values)                                                                              \
    READ(5, float, rotations) READ(6, float, query_norm) READ(7, float, key_norm) WRITE(8, uint, pages) \
        WRITE(9, float, prepared)
struct Buffers {
    FIELDS
};

struct Shared {
    Exchange exchange;
    float head[MOST_HEAD_DIM], turned[MOST_HEAD_DIM], steps[MOST_HEAD_DIM / LANES];
};

FUNCTION float rotated(Shape s, SHARED const float* head, DEVICE const float* rotations, uint dim) {
    if (dim >= 2 * s.pairs) { return head[dim]; }
    bool is_second = s.pairs_halves == 1 ? dim >= s.pairs : dim % 2 == 1;
    uint pair = s.pairs_halves == 0 ? dim / 2 : is_second ? dim - s.pairs : dim;
    float partner = head[s.pairs_halves == 0 ? dim ^ 1 : is_second ? pair : pair + s.pairs];
    return head[dim] * rotations[pair] + (is_second ? partner : -partner) * rotations[pair + s.pairs];
}

// A warp holds one group of dimensions.
FUNCTION float hadamard(float value, uint tid) {
    UNROLL for (uint distance = 1; distance < LANES; distance *= 2) {
        value = shuffled(value, distance) + ((tid & distance) == 0 ? value : -value);
    }
    return value / sqrt(float(LANES));
}

FUNCTION uint to_bf16(float x) { return (as_uint(x) + 0x7fffu + ((as_uint(x) >> 16) & 1)) >> 16; }

FUNCTION float step_of(Shape s, float value) {
    float high = max(value, 1e-30f), low = min(value, 0.0f);
    UNROLL for (uint distance = 1; distance < LANES; distance *= 2) {
        high = max(high, shuffled(high, distance));
        low = min(low, shuffled(low, distance));
    }
    return s.bits == 4 ? low_bf16(to_bf16((high >= -low ? high : low) * -0.125f)) : max(high, -low) / 127.0f;
}

// A byte for each of the four dimensions from `dim`: its level plus `middle`.
FUNCTION uint codes_of(SHARED Shared& shared, uint dim, float middle) {
    uint codes = 0;
    UNROLL for (uint i = 0; i < 4; i++) {
        float level = rint(shared.turned[dim + i] / shared.steps[dim / LANES]);
        codes |= uint(min(max(level + middle, 0.0f), 2.0f * middle - 1.0f)) << (8 * i);
    }
    return codes;
}

FUNCTION uint encoded(Shape s, SHARED Shared& shared, uint word) {
    uint dim = s.bits == 4 ? word / 4 * 32 + word % 4 * 4 : word * 32 / s.bits;
    if (s.bits == 32) { return as_uint(shared.turned[dim]); }
    if (s.bits == 16) { return to_bf16(shared.turned[dim]) | (to_bf16(shared.turned[dim + 1]) << 16); }
    if (s.bits == 8) { return codes_of(shared, dim, 128.0f); }
    return codes_of(shared, dim, 8.0f) | (codes_of(shared, dim + 16, 8.0f) << 4);
}

FUNCTION uint encoded_scales(Shape s, SHARED Shared& shared, uint word) {
    if (s.bits == 8) { return as_uint(shared.steps[word]); }
    float first = shared.steps[2 * word], second = shared.steps[min(2 * word + 1, s.padded / LANES - 1)];
    return to_bf16(first * 0.0625f) | (to_bf16(second * 0.0625f) << 16);
}

FUNCTION void store_head(Params p, Buffers b, SHARED Shared& shared, Row row, uint kv_head, bool is_key, uint tid) {
    DEVICE uint* part = b.pages + find_part(p.s, b.table, row, row.index, kv_head);
    uint token = row.index % PAGE_TOKENS, scales = scale_words(p.s);
    for (uint word = tid; word < head_words(p.s); word += THREADS) {
        uint at = is_key ? (word / 4 * PAGE_TOKENS + token) * 4 + word % 4
                         : first_value(p.s) + token * head_words(p.s) + word;
        part[at] = encoded(p.s, shared, word);
    }
    if (p.s.bits <= 8 && tid < scales) {
        part[first_scale(p.s) + ((is_key ? 0 : scales) + tid) * PAGE_TOKENS + token] = encoded_scales(p.s, shared, tid);
    }
}

FUNCTION void run(Params p, Buffers b, SHARED Shared& shared, uint3 group, uint tid) {
    Shape s = p.s;
    uint row = group.y, index = p.first_head + group.x;
    bool is_key = index < s.kv_heads, is_query = index >= 2 * s.kv_heads, is_turned = is_key || is_query;
    uint head = is_query ? index - 2 * s.kv_heads : index % s.kv_heads;
    DEVICE const float* input = is_query ? b.queries + row * p.queries_stride + head * s.query_stride
                                         : (is_key ? b.keys : b.values) + row * p.kv_stride + head * s.dim;
    float squares = 0.0f;
    for (uint dim = tid; dim < s.padded; dim += THREADS) {
        shared.head[dim] = dim < s.dim ? input[dim] : 0.0f;
        squares = fma(shared.head[dim], shared.head[dim], squares);
    }
    if ((is_turned ? p.has_norms : p.norms_values) == 1) {
        float scale = 1.0f / sqrt(workgroup_sum(squares, shared.exchange, tid) / float(s.dim) + p.epsilon);
        for (uint dim = tid; dim < s.dim; dim += THREADS) {
            shared.head[dim] = shared.head[dim] * scale *
                               (is_key     ? b.key_norm[dim]
                                : is_query ? b.query_norm[dim]
                                           : 1.0f);
        }
    }
    barrier();
    for (uint dim = tid; dim < s.padded; dim += THREADS) {
        float value =
            is_turned ? rotated(s, shared.head, b.rotations + row * p.rotations_stride, dim) : shared.head[dim];
        if (is_turned && s.bits <= 8) { value = hadamard(value, tid); }
        if (is_query) {
            b.prepared[(row * s.heads + head) * s.padded + dim] = value / sqrt(float(s.dim));
            continue;
        }
        float step = s.bits <= 8 ? step_of(s, value) : 0.0f;
        shared.turned[dim] = value;
        if (tid % LANES == 0) { shared.steps[dim / LANES] = step; }
    }
    barrier();
    if (!is_query) { store_head(p, b, shared, find_row(b.table, p.rows, row), head, is_key, tid); }
}
