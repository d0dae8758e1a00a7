// Runs a native kernel on the CPU. Each thread of a workgroup is a fibre, which runs until it needs the others.
//
// A warp runs as far as it can before the next one starts, and shared memory starts as NaNs, so a missing barrier
// gives a wrong result in one of the two orders. RIFFLE_TEST_BACKWARDS reverses workgroups, warps and lanes.

#pragma once

#pragma GCC visibility push(default)
namespace emulator {

struct alignas(8) Uint2 {
    unsigned x, y;
};
struct Uint3 {
    unsigned x, y, z;
};
struct alignas(16) Uint4 {
    unsigned x, y, z, w;
};
struct alignas(8) Float2 {
    float x, y;
};
struct alignas(16) Float4 {
    float x, y, z, w;
};

// Gives null, or what the kernel did wrong.
const char* launch(void (*thread)(const void*), const void* arguments, Uint3 groups, unsigned threads,
                   unsigned shared_bytes);

// For the running fibre.
Uint3 group_index();
unsigned thread_index();
void* shared_memory();
void barrier();
unsigned shuffle_xor(unsigned value, unsigned distance);

// The target is NaNs until the fibre waits for its copies.
void start_copy(void* to, const void* from, unsigned bytes);
void finish_copies();

// PTX's mma.m16n8k8 and mma.m16n8k16, with F16 factors and F32 sums.
void mma(float sums[4], const unsigned* a, const unsigned* b, unsigned depth);
// Metal's simdgroup_multiply_accumulate on 8×8 matrices.
void simdgroup_multiply_add(float sums[2], const _Float16 a[2], const _Float16 b[2]);

#pragma GCC visibility pop

template <typename To, typename From> To bits_as(From from) { return __builtin_bit_cast(To, from); }

// Both targets have these overloads, and none for mixed types.
namespace maths {
inline unsigned min(unsigned a, unsigned b) { return a < b ? a : b; }
inline unsigned max(unsigned a, unsigned b) { return a > b ? a : b; }
inline int min(int a, int b) { return a < b ? a : b; }
inline int max(int a, int b) { return a > b ? a : b; }
inline float min(float a, float b) { return a < b || b != b ? a : b; }
inline float max(float a, float b) { return a > b || b != b ? a : b; }
inline float abs(float x) { return __builtin_fabsf(x); }
inline float exp(float x) { return __builtin_expf(x); }
inline float log(float x) { return __builtin_logf(x); }
inline float sqrt(float x) { return __builtin_sqrtf(x); }
inline float rint(float x) { return __builtin_rintf(x); }
inline float fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
}

struct Half2 {
    _Float16 x, y;
};

inline Half2 fma_halves(Half2 a, Half2 b, Half2 c) {
    return {_Float16(maths::fma(a.x, b.x, c.x)), _Float16(maths::fma(a.y, b.y, c.y))};
}

}
