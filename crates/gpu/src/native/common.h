// What every native kernel starts with, after its target's header and its constants.
//
// A kernel declares `Params`, `Shared`, its `BINDINGS` and `run`. It is written in the C++ that CUDA and MSL
// share: no library, lambda or recursion, and an address space (DEVICE, SHARED or PRIVATE) on every pointer
// and reference. Nothing is fused unless it is written as `fma`.
//
// A target's header supplies a warp's matrix product. `multiply_add` adds [16 x 16] * [16 x 8] to sums:
//
//   left    A lane has rows `lane_row` (upper) and 8 more (lower), and four halves of each: the columns from
//           4 * `lane_quarter`.
//   right   Eight rows of inputs, a chunk of 32 columns at a time, of which a slab is 16. In memory a chunk's
//           column is at `input_place`, and a lane loads part `input_part` of each of its `input_row`s.
//   sums    [0] and [1] are the upper row times inputs 2 * `lane_quarter` and the next. [2] and [3] are the lower.
//
// Lanes that are `row_distance` apart differ in one bit of their `lane_row`.

#define LANES 32u
#define WARPS (THREADS / LANES)
#define CHUNK 32u
#define CHUNK_PARTS (4u * LANE_PARTS)
#define NONE 0xffffffffu
// Below any score. Metal's fast math assumes that there are no infinities.
#define LOWEST (-3e38f)

#define READ_FIELD(index, type, name) DEVICE const type* name;
#define WRITE_FIELD(index, type, name) DEVICE type* name;
#define NAME_OF(index, type, name) name,
#define FIELDS BINDINGS(READ_FIELD, WRITE_FIELD)

FUNCTION uint divide_up(uint count, uint size) { return (count + size - 1) / size; }
FUNCTION uint word_of(uint4 quad, uint i) {
    return i == 0 ? uint(quad.x) : i == 1 ? uint(quad.y) : i == 2 ? uint(quad.z) : uint(quad.w);
}
FUNCTION float value_of(float4 quad, uint i) {
    return i == 0 ? float(quad.x) : i == 1 ? float(quad.y) : i == 2 ? float(quad.z) : float(quad.w);
}
FUNCTION float high_half(uint pair) { return low_half(pair >> 16); }
FUNCTION float low_bf16(uint pair) { return as_float(pair << 16); }
FUNCTION float high_bf16(uint pair) { return as_float(pair & 0xffff0000u); }

FUNCTION float4 zeros() { return make_float4(0.0f, 0.0f, 0.0f, 0.0f); }

// Zeros from `end` on, so that a loop can ask for a batch of loads at once.
FUNCTION float4 quad_within(DEVICE const float4* quads, uint index, uint end) {
    float4 quad = zeros();
    if (index < end) { quad = quads[index]; }
    return quad;
}

FUNCTION float add_dot(float sum, float4 a, float4 b) {
    return fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, fma(a.x, b.x, sum))));
}

// Four bytes as the halves `factor * (1024 + byte) + shift`: a byte under the exponent of 1024 is that sum.
FUNCTION uint2 widen(uint bytes, uint factors, uint shifts) {
    return make_uint2(fma_halves(permute(bytes, 0x64646464u, 0x4140u), factors, shifts),
                      fma_halves(permute(bytes, 0x64646464u, 0x4342u), factors, shifts));
}

FUNCTION float shuffled(float value, uint distance) { return as_float(shuffle_xor(as_uint(value), distance)); }

// Over the lanes whose indices differ only in the bits from `least` up to, but without, `limit`.
FUNCTION float butterfly_sum(float x, uint least, uint limit) {
    UNROLL for (uint distance = least; distance < limit; distance *= 2) { x += shuffled(x, distance); }
    return x;
}

// Room for a reduction over the workgroup.
struct Exchange {
    uint of_warps[WARPS];
};

FUNCTION void publish(uint value, SHARED Exchange& exchange, uint tid) {
    barrier();
    if (tid % LANES == 0) { exchange.of_warps[tid / LANES] = value; }
    barrier();
}

FUNCTION float workgroup_sum(float x, SHARED Exchange& exchange, uint tid) {
    publish(as_uint(butterfly_sum(x, 1, LANES)), exchange, tid);
    float sum = 0.0f;
    UNROLL for (uint warp = 0; warp < WARPS; warp++) { sum += as_float(exchange.of_warps[warp]); }
    return sum;
}

FUNCTION uint workgroup_max(uint x, SHARED Exchange& exchange, uint tid) {
    UNROLL for (uint distance = 1; distance < LANES; distance *= 2) { x = max(x, shuffle_xor(x, distance)); }
    publish(x, exchange, tid);
    UNROLL for (uint warp = 0; warp < WARPS; warp++) { x = max(x, exchange.of_warps[warp]); }
    return x;
}

// An integer that sorts as the float does. NaN and negative infinity give 0.
FUNCTION uint sortable(uint bits) {
    bool is_void = (bits & 0x7fffffffu) > 0x7f800000u || bits == 0xff800000u;
    return is_void ? 0u : bits >= 0x80000000u ? ~bits : bits | 0x80000000u;
}

FUNCTION float from_sortable(uint key) { return as_float(key >= 0x80000000u ? key & 0x7fffffffu : ~key); }
FUNCTION float logistic(float x) { return 1.0f / (1.0f + exp(min(-x, 80.0f))); }
FUNCTION float silu(float x) { return x * logistic(x); }
