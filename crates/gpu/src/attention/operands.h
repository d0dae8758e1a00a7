// Keys and values of BYTES each, from their page straight into the left operand of `multiply_add`. Int4 takes
// int8's kernels, with no branch: two lanes load the same bytes, and each keeps its nibbles.
//
// Keys come in runs of 64 dimensions, of which a lane has 16 in a row. A lane has OWN_DIMS dimensions in a row
// of each value. Beyond the head's dimensions, up to CAPACITY, a lane reads others again: the queries are zeros
// there, and the sums are not stored.

#define OWN_DIMS (CAPACITY / WARPS / 8)
#define OWN_WORDS (OWN_DIMS * BYTES / 4)

// Where a query's chunk has a dimension, to match the keys.
FUNCTION uint dim_at(uint chunk, uint column) {
    return chunk / 2 * 64 + column % 16 / 4 * 16 + chunk % 2 * 8 + column / 16 * 4 + column % 4;
}

// Levels are divided by 128 and scales multiplied, so that a scale is within F16 if its values are.
FUNCTION uint2 from_int8(uint codes, uint scales) {
    uint2 levels = widen(codes, 0x20002000u, 0xc880c880u);
    return make_uint2(fma_halves(levels.x, scales, 0), fma_halves(levels.y, scales, 0));
}

// Of a token's quads, the first that has `dim`.
FUNCTION uint quad_of(Shape s, uint dim) { return BYTES == 1 ? dim * s.bits / 128 : dim / 16 * BYTES; }

// Where a token's scale for `dim` is, from its first.
FUNCTION uint scale_at(Shape s, uint dim) { return dim * s.bits / 256 * PAGE_TOKENS; }

// The codes and the scale that int8 would have, out of the stored words that have `dim`.
FUNCTION uint int8_codes(Shape s, uint word, uint dim) {
    return (word << (s.bits == 4 && dim % 32 < 16 ? 4 : 0)) & (s.bits == 4 ? 0xf0f0f0f0u : 0xffffffffu);
}
FUNCTION float int8_scale(Shape s, uint word, uint dim) {
    return as_float((word << (s.bits == 4 && dim % 64 < 32 ? 16 : 0)) & (s.bits == 4 ? 0xffff0000u : 0xffffffffu));
}

FUNCTION uint from_bf16(uint pair) { return pack_halves(low_bf16(pair), high_bf16(pair)); }

// A slab for each four of the 16 dimensions from `dim`.
FUNCTION void load_key(Shape s, Buffers b, uint part, uint token, uint dim, PRIVATE uint2* slabs) {
    dim = min(dim, s.padded - 16);
    uint4 quads[BYTES];
    UNROLL for (uint i = 0; i < BYTES; i++) {
        quads[i] = (b.page_quads + (part / 4 + quad_of(s, dim) * PAGE_TOKENS) + token)[i * PAGE_TOKENS];
    }
#if BYTES == 1
    float scale = 128.0f * int8_scale(s, (b.page_words + (part + first_scale(s) + scale_at(s, dim)))[token], dim);
    uint scales = pack_halves(scale, scale);
    UNROLL for (uint i = 0; i < 4; i++) { slabs[i] = from_int8(int8_codes(s, word_of(quads[0], i), dim), scales); }
#else
    UNROLL for (uint i = 0; i < 4; i++) {
        slabs[i] =
            make_uint2(from_bf16(word_of(quads[i / 2], i % 2 * 2)), from_bf16(word_of(quads[i / 2], i % 2 * 2 + 1)));
    }
#endif
}

FUNCTION void load_own_words(DEVICE const uint* from, PRIVATE uint* words) {
#if OWN_WORDS == 1
    words[0] = *from;
#elif OWN_WORDS == 2
    uint2 pair = *(DEVICE const uint2*)from;
    words[0] = pair.x;
    words[1] = pair.y;
#else
    UNROLL for (uint i = 0; i < OWN_WORDS; i += 4) {
        uint4 quad = *(DEVICE const uint4*)(from + i);
        UNROLL for (uint j = 0; j < 4; j++) { words[i + j] = word_of(quad, j); }
    }
#endif
}

// For each of the lane's dimensions, the values of the four keys from `key`. Those that the tile does not see
// are zeros, since even a weight of 0 would not hide a NaN that an earlier sequence left.
FUNCTION void load_values(Shape s, Buffers b, Tile tile, uint part, uint key, uint dim, PRIVATE uint2* dims) {
    dim = min(dim, s.padded - OWN_DIMS);
    uint token = key % PAGE_TOKENS, word = 4 * quad_of(s, dim) + dim % 16 * BYTES / 4, words[4][OWN_WORDS];
    bool is_seen[4];
    UNROLL for (uint k = 0; k < 4; k++) {
        is_seen[k] = is_within(key + k, tile.keys.first_key, tile.keys.end_key);
        load_own_words(b.page_words + (part + first_value(s) + (token + k) * head_words(s) + word), words[k]);
        // In int8 a scale of 0 is enough.
        UNROLL for (uint i = 0; i < OWN_WORDS; i++) {
            words[k][i] = BYTES == 1 ? int8_codes(s, words[k][i], dim) : is_seen[k] ? words[k][i] : 0u;
        }
    }
#if BYTES == 1
    uint4 stored = b.page_quads[(part + first_scale(s) + scale_words(s) * PAGE_TOKENS + scale_at(s, dim) + token) / 4];
    float each[4];
    UNROLL for (uint k = 0; k < 4; k++) {
        each[k] = is_seen[k] ? 128.0f * int8_scale(s, word_of(stored, k), dim) : 0.0f;
    }
    uint first_scales = pack_halves(each[0], each[1]), second_scales = pack_halves(each[2], each[3]);
    UNROLL for (uint i = 0; i < OWN_DIMS; i += 2) {
        uint selector = i % 4 == 0 ? 0x5140u : 0x7362u;
        uint2 first = from_int8(permute(words[0][i / 4], words[1][i / 4], selector), first_scales);
        uint2 second = from_int8(permute(words[2][i / 4], words[3][i / 4], selector), second_scales);
        dims[i] = make_uint2(first.x, second.x);
        dims[i + 1] = make_uint2(first.y, second.y);
    }
#else
    UNROLL for (uint i = 0; i < OWN_WORDS; i++) {
        dims[2 * i] = make_uint2(pack_halves(low_bf16(words[0][i]), low_bf16(words[1][i])),
                                 pack_halves(low_bf16(words[2][i]), low_bf16(words[3][i])));
        dims[2 * i + 1] = make_uint2(pack_halves(high_bf16(words[0][i]), high_bf16(words[1][i])),
                                     pack_halves(high_bf16(words[2][i]), high_bf16(words[3][i])));
    }
#endif
}
