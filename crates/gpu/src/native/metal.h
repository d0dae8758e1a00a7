// What common.h asks of a target, for Apple's GPUs from the M1 on.

#include <metal_stdlib>

// wgpu compiles with fast math, under which two kernels with the same arithmetic could round differently.
#if __METAL_VERSION__ >= 320
#pragma METAL fp math_mode(safe)
#endif
#pragma METAL fp contract(off)

using metal::abs;
using metal::exp;
using metal::fma;
using metal::log;
using metal::max;
using metal::min;
using metal::rint;
using metal::sqrt;

#define FUNCTION inline __attribute__((always_inline))
#define DEVICE device
#define SHARED threadgroup
#define PRIVATE thread
#define UNROLL _Pragma("clang loop unroll(full)")
#define ROLLED _Pragma("clang loop unroll(disable)")

#define HAS_BYTE_PERMUTE 0
#define HAS_LANE_ORDER 0
// Copies are not asynchronous, and less threadgroup memory keeps more groups running.
#define STAGES 1u

FUNCTION uint2 make_uint2(uint x, uint y) { return uint2{x, y}; }
FUNCTION uint4 make_uint4(uint x, uint y, uint z, uint w) { return uint4{x, y, z, w}; }
FUNCTION float2 make_float2(float x, float y) { return float2{x, y}; }
FUNCTION float4 make_float4(float x, float y, float z, float w) { return float4{x, y, z, w}; }

FUNCTION float as_float(uint bits) { return as_type<float>(bits); }
FUNCTION uint as_uint(float value) { return as_type<uint>(value); }
FUNCTION float fast_exp(float x) { return exp(x); }

FUNCTION uint permute(uint a, uint b, uint selector) {
    uint bytes = 0;
    UNROLL for (uint i = 0; i < 4; i++) {
        uint source = (selector >> (4 * i)) & 7u;
        bytes |= (((source < 4 ? a : b) >> (source % 4 * 8)) & 0xffu) << (8 * i);
    }
    return bytes;
}

FUNCTION void barrier() { metal::threadgroup_barrier(metal::mem_flags::mem_threadgroup); }
FUNCTION uint shuffle_xor(uint value, uint distance) { return metal::simd_shuffle_xor(value, ushort(distance)); }

FUNCTION uint atomic_add(threadgroup uint* counter, uint added) {
    return metal::atomic_fetch_add_explicit((threadgroup metal::atomic_uint*)counter, added,
                                            metal::memory_order_relaxed);
}

FUNCTION uint4 load_once(device const uint4* from) { return *from; }
FUNCTION void prefetch(device const uint* from) {}
template <typename T> FUNCTION void start_copy(threadgroup T* to, device const T* from) { *to = *from; }
FUNCTION void finish_copies() {}

FUNCTION uint pack_halves(float low, float high) { return as_type<uint>(half2{half(low), half(high)}); }
FUNCTION float low_half(uint pair) { return float(as_type<half2>(pair).x); }

FUNCTION uint fma_halves(uint a, uint b, uint c) {
    return as_type<uint>(fma(as_type<half2>(a), as_type<half2>(b), as_type<half2>(c)));
}

// A lane holds two neighbours in one row of each 8x8 matrix, whichever operand that is. Apple does not
// document which, and the start-up check fails a kernel if it is otherwise.
FUNCTION uint lane_row(uint lane) { return lane / 16 * 4 + lane / 2 % 4; }
FUNCTION uint lane_quarter(uint lane) { return lane / 8 % 2 * 2 + lane % 2; }
FUNCTION uint row_distance(uint bit) { return bit == 2 ? 16u : 2u << bit; }

// The right operand's rows are columns of the inputs, so a lane needs one column in eight of two rows.
typedef uint2 InputPart;
#define LANE_PARTS 2u
FUNCTION uint input_row(uint lane, uint part) { return 2 * lane_quarter(lane) + part; }
FUNCTION uint input_part(uint lane) { return lane_row(lane); }
FUNCTION uint input_place(uint column) {
    return column % 16 / 4 * 8 + column % 2 * 4 + column / 16 * 2 + column / 2 % 2;
}
FUNCTION uint input_column(uint place) { return place / 2 % 2 * 16 + place / 8 * 4 + place % 2 * 2 + place / 4 % 2; }

FUNCTION void multiply_add_8x8(thread float* sums, uint left, half first, half second) {
    metal::simdgroup_half8x8 a, b;
    metal::simdgroup_float8x8 c, d;
    a.thread_elements()[0] = as_type<half2>(left).x;
    a.thread_elements()[1] = as_type<half2>(left).y;
    b.thread_elements()[0] = first;
    b.thread_elements()[1] = second;
    c.thread_elements()[0] = sums[0];
    c.thread_elements()[1] = sums[1];
    metal::simdgroup_multiply_accumulate(d, a, b, c);
    sums[0] = d.thread_elements()[0];
    sums[1] = d.thread_elements()[1];
}

FUNCTION void multiply_add(thread float* sums, uint2 upper, uint2 lower, thread const InputPart* inputs, uint slab) {
    half2 first = as_type<half2>(slab == 0 ? uint(inputs[0].x) : uint(inputs[0].y));
    half2 second = as_type<half2>(slab == 0 ? uint(inputs[1].x) : uint(inputs[1].y));
    multiply_add_8x8(sums, upper.x, first.x, second.x);
    multiply_add_8x8(sums + 2, lower.x, first.x, second.x);
    multiply_add_8x8(sums, upper.y, first.y, second.y);
    multiply_add_8x8(sums + 2, lower.y, first.y, second.y);
}
