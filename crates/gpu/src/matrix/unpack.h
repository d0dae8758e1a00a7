// Each type's codes, steps and mins in chunk `c` of a step. The fields are those of the reference in
// riffle-formats, parted into body and head by layout.rs. Codes are a byte each, and a word for each slab.

#define HAS_STEPS 1
#if defined(Q4_K) || defined(Q5_K) || defined(AFFINE)
#define HAS_MINS 1
#else
#define HAS_MINS 0
#endif
// Whether a chunk's two slabs have steps of their own.
#if defined(Q3_K) || defined(Q6_K)
#define HAS_SLAB_STEPS 1
#else
#define HAS_SLAB_STEPS 0
#endif
#if defined(IQ3_S)
#define CODEBOOK_WORDS 512
#elif (defined(IQ4_NL) || defined(IQ4_XS)) && !HAS_BYTE_PERMUTE
#define CODEBOOK_WORDS 256
#else
#define CODEBOOK_WORDS 0
#endif

#define EACH_BYTE 0x01010101u

FUNCTION uint plane(uint bytes, uint shift, uint width) { return (bytes >> shift) & (((1u << width) - 1) * EACH_BYTE); }

// A byte under the exponent of 2²³ is their sum, which spares a slow conversion.
FUNCTION float byte_less(uint bytes, uint i, float offset) { return as_float(permute(bytes, 0x4b000000u, 0x7440u + i)) - (8388608.0f + offset); }

// IQ4's levels, plus 128, for the low nibbles and for the high ones.
FUNCTION uint2 look_up_nibbles(uint bytes, SHARED const uint* codebook) {
    uint found[2];
    UNROLL for (uint i = 0; i < 2; i++) {
        uint nibbles = bytes >> (16 * i);
#if HAS_BYTE_PERMUTE
        uint lower = permute(0x3f2d1801u, 0x766a5d4fu, nibbles & 0x7777u), upper = permute(0xa6998d81u, 0xf1d9c5b5u, nibbles & 0x7777u);
        found[i] = permute(lower, upper, 0x3210u | ((nibbles >> 1) & 0x4444u));
#else
        found[i] = codebook[nibbles & 0xffu] | (codebook[(nibbles >> 8) & 0xffu] << 8);
#endif
    }
    return make_uint2(permute(found[0], found[1], HAS_BYTE_PERMUTE ? 0x6420u : 0x5410u), permute(found[0], found[1], HAS_BYTE_PERMUTE ? 0x7531u : 0x7632u));
}

FUNCTION uint codes_of(PRIVATE const Weights& w, uint c, uint slab, uint quarter, SHARED const uint* codebook) {
#if defined(IQ4_NL) || defined(IQ4_XS)
    uint2 both = look_up_nibbles(w.words[c], codebook);
    return slab == 0 ? uint(both.x) : uint(both.y);
#elif defined(Q8_0)
    return w.words[2 * c + slab] ^ 0x80808080u;
#elif defined(AFFINE) && BITS == 8
    return w.words[2 * c + slab];
#elif defined(Q4_0) || defined(AFFINE)
    return plane(w.words[c], 4 * slab, 4);
#elif defined(PQ2_0)
    return plane(w.words[c / 2], c % 2 * 4 + 2 * slab, 2);
#elif defined(Q3_K)
    return plane(w.words[2 + c / 4 * 2 + slab], c % 4 * 2, 2) | (plane(w.words[slab], c, 1) << 2);
#elif defined(Q4_K)
    return plane(w.words[c / 2 * 2 + slab], c % 2 * 4, 4);
#elif defined(Q5_K)
    return plane(w.words[2 + c / 2 * 2 + slab], c % 2 * 4, 4) | (plane(w.words[slab], c, 1) << 4);
#elif defined(Q6_K)
    return plane(w.words[c / 4 * 4 + c % 2 * 2 + slab], c / 2 % 2 * 4, 4) | (plane(w.words[8 + c / 4 * 2 + slab], c % 4 * 2, 2) << 4);
#elif defined(IQ3_S)
    uint low = (word_of(w.whole[c / 2], c % 2 * 2 + slab) >> (8 * quarter)) & 0xffu;
    uint top = (w.heads[1 + c / 2] >> (c % 2 * 8 + 4 * slab + quarter)) & 1;
    uint negative = (((word_of(w.whole[4 + c / 4], c % 4) >> (16 * slab + 4 * quarter)) & 15) * 0x00204081u) & EACH_BYTE;
    // No magnitude is 0, so a negation never carries into the next byte.
    return ((codebook[low | (top << 8)] ^ (negative * 255)) + negative) ^ 0x80808080u;
#endif
}

#if defined(Q4_K) || defined(Q5_K)
// The six-bit steps (0) or mins (1).
FUNCTION float k_group(uint4 header, uint which, uint c) {
    uint first = word_of(header, 1 + which);
    return byte_less(c < 4 ? plane(first, 0, 6) : plane(header.w, 4 * which, 4) | (plane(first, 6, 2) << 4), c % 4, 0.0f);
}
#endif

FUNCTION float step_of(PRIVATE const Weights& w, uint c, uint slab) {
#if defined(Q4_K) || defined(Q5_K)
    return low_half(w.whole[0].x) * k_group(w.whole[0], 0, c);
#elif defined(Q6_K)
    return low_half(w.heads[0]) * byte_less(word_of(w.whole[0], c / 2) ^ 0x80808080u, c % 2 * 2 + slab, 128.0f);
#elif defined(Q3_K)
    uint groups = plane(w.heads[c % 4], c / 4 * 4, 4) | (plane(w.heads[4 + c % 2], c / 2 * 2, 2) << 4);
    return low_half(w.heads[6]) * byte_less(groups, slab, 32.0f);
#elif defined(IQ4_XS)
    return low_half(w.heads[0]) * byte_less((((w.heads[0] >> (16 + 2 * c)) & 3) << 4) | ((w.heads[1] >> (4 * c)) & 15), 0, 32.0f);
#elif defined(IQ3_S)
    return low_half(w.heads[0]) * byte_less(((w.heads[5 + c / 4] >> (c % 4 * 4)) & 15) * 2 + 1, 0, 0.0f);
#else
    return IS_BF16 ? low_bf16(w.heads[c / BLOCK_CHUNKS]) : low_half(w.heads[c / BLOCK_CHUNKS]);
#endif
}

FUNCTION float min_of(PRIVATE const Weights& w, uint c) {
#if defined(Q4_K) || defined(Q5_K)
    return high_half(w.whole[0].x) * k_group(w.whole[0], 1, c);
#elif defined(AFFINE)
    return -(IS_BF16 ? high_bf16(w.heads[c / BLOCK_CHUNKS]) : high_half(w.heads[c / BLOCK_CHUNKS]));
#else
    return 0.0f;
#endif
}

// Both slabs' levels, as exact halves.
FUNCTION uint4 levels_of(PRIVATE const Weights& w, uint c, uint quarter, SHARED const uint* codebook) {
    uint ones = 0x3c003c00u, shifts = (0xe400u + OFFSET) * 0x10001u;
    uint2 first = widen(codes_of(w, c, 0, quarter, codebook), ones, shifts), second = widen(codes_of(w, c, 1, quarter, codebook), ones, shifts);
    return make_uint4(first.x, first.y, second.x, second.y);
}

FUNCTION float exact_weight(PRIVATE const Weights& w, uint c, uint slab, uint i, uint quarter, SHARED const uint* codebook) {
    return step_of(w, c, slab) * byte_less(codes_of(w, c, slab, quarter, codebook), i, float(OFFSET)) - min_of(w, c);
}
