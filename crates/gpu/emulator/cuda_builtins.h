// What NVRTC provides without a header, and the instructions of native/ptx.h.

#include "fibres.h"

#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define blockIdx emulator::group_index()
#define threadIdx (emulator::Uint3{emulator::thread_index(), 0, 0})
#define MOST_SHARED_BYTES (48 << 10)

using namespace emulator::maths;
typedef emulator::Uint2 uint2;
typedef emulator::Uint3 uint3;
typedef emulator::Uint4 uint4;
typedef emulator::Float2 float2;
typedef emulator::Float4 float4;

inline uint2 make_uint2(unsigned x, unsigned y) { return {x, y}; }
inline uint4 make_uint4(unsigned x, unsigned y, unsigned z, unsigned w) { return {x, y, z, w}; }
inline float2 make_float2(float x, float y) { return {x, y}; }
inline float4 make_float4(float x, float y, float z, float w) { return {x, y, z, w}; }

inline float __uint_as_float(unsigned bits) { return emulator::bits_as<float>(bits); }
inline unsigned __float_as_uint(float value) { return emulator::bits_as<unsigned>(value); }
inline float __expf(float x) { return exp(x); }
inline void __syncthreads() { emulator::barrier(); }
inline unsigned __shfl_xor_sync(unsigned, unsigned value, unsigned distance) {
    return emulator::shuffle_xor(value, distance);
}
inline unsigned atomicAdd(unsigned* counter, unsigned added) { return (*counter += added) - added; }

// A selector's fourth bit fills its byte with the chosen byte's sign.
inline unsigned prmt(unsigned a, unsigned b, unsigned selector) {
    unsigned long long both = static_cast<unsigned long long>(b) << 32 | a;
    auto byte = [&](unsigned i) __attribute__((always_inline)) {
        unsigned chosen = both >> (8 * (selector >> (4 * i) & 7)) & 0xff;
        return (selector >> (4 * i) & 8 ? (chosen >> 7) * 0xff : chosen) << (8 * i);
    };
    return byte(0) | byte(1) | byte(2) | byte(3);
}

inline void mma_m16n8k16(float d[4], uint4 a, uint2 b) { emulator::mma(d, &a.x, &b.x, 16); }
inline void mma_m16n8k8(float d[4], uint2 a, unsigned b) { emulator::mma(d, &a.x, &b, 8); }
template <int BYTES> void cp_async(void* to, const void* from) { emulator::start_copy(to, from, BYTES); }
inline void cp_async_wait_all() { emulator::finish_copies(); }
inline uint4 ld_no_allocate(const uint4* from) { return *from; }
// It reads, so that an address outside the buffer shows.
inline void prefetch_l2(const void* from) { *static_cast<const volatile char*>(from); }
inline unsigned cvt_f16x2(float low, float high) {
    return emulator::bits_as<unsigned>(emulator::Half2{_Float16(low), _Float16(high)});
}
inline float cvt_f32(unsigned short half) { return emulator::bits_as<_Float16>(half); }

inline unsigned fma_f16x2(unsigned a, unsigned b, unsigned c) {
    using emulator::bits_as, emulator::Half2;
    return bits_as<unsigned>(emulator::fma_halves(bits_as<Half2>(a), bits_as<Half2>(b), bits_as<Half2>(c)));
}
