// The PTX instructions that CUDA C++ has no plain form of without its toolkit's headers. The emulator has
// its own, written from the PTX manual.

typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned int uint;

#define FUNCTION __device__ __forceinline__

#ifndef EMULATED

#if __CUDA_ARCH__ >= 800
FUNCTION void mma_m16n8k16(float d[4], uint4 a, uint2 b) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
}

template <int BYTES> FUNCTION void cp_async(void* to, const void* from) {
    uint address = uint(__cvta_generic_to_shared(to));
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(address), "l"(__cvta_generic_to_global(from)),
                 "n"(BYTES)
                 : "memory");
}

FUNCTION void cp_async_wait_all() { asm volatile("cp.async.wait_all;" ::: "memory"); }

FUNCTION uint cvt_f16x2(float low, float high) {
    uint pair;
    asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
    return pair;
}
#else
FUNCTION void mma_m16n8k8(float d[4], uint2 a, uint b) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(a.x), "r"(a.y), "r"(b));
}

FUNCTION uint cvt_f16x2(float low, float high) {
    uint pair;
    asm("{ .reg .f16 a, b; cvt.rn.f16.f32 a, %1; cvt.rn.f16.f32 b, %2; mov.b32 %0, {a, b}; }"
        : "=r"(pair)
        : "f"(low), "f"(high));
    return pair;
}
#endif

FUNCTION float cvt_f32(ushort half) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(half));
    return value;
}

FUNCTION uint fma_f16x2(uint a, uint b, uint c) {
    uint pair;
    asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(pair) : "r"(a), "r"(b), "r"(c));
    return pair;
}

FUNCTION uint prmt(uint a, uint b, uint selector) {
    uint bytes;
    asm("prmt.b32 %0, %1, %2, %3;" : "=r"(bytes) : "r"(a), "r"(b), "r"(selector));
    return bytes;
}

FUNCTION uint4 ld_no_allocate(const uint4* from) {
    uint4 quad;
    asm volatile("ld.global.nc.L1::no_allocate.v4.u32 {%0,%1,%2,%3}, [%4];"
                 : "=r"(quad.x), "=r"(quad.y), "=r"(quad.z), "=r"(quad.w)
                 : "l"(__cvta_generic_to_global(from)));
    return quad;
}

FUNCTION void prefetch_l2(const void* from) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(from)));
}

#endif
