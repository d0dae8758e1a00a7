// What common.h asks of a target, for NVIDIA's GPUs from Turing on.

#define DEVICE
#define SHARED
#define PRIVATE
#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")

#define HAS_BYTE_PERMUTE 1
#define HAS_LANE_ORDER 1
// Stages of a tile's inputs in shared memory.
#define STAGES 2u

FUNCTION float as_float(uint bits) { return __uint_as_float(bits); }
FUNCTION uint as_uint(float value) { return __float_as_uint(value); }
FUNCTION float fast_exp(float x) { return __expf(x); }
FUNCTION uint permute(uint a, uint b, uint selector) { return prmt(a, b, selector); }

FUNCTION void barrier() { __syncthreads(); }
FUNCTION uint shuffle_xor(uint value, uint distance) { return __shfl_xor_sync(0xffffffffu, value, distance); }
FUNCTION uint atomic_add(uint* counter, uint added) { return atomicAdd(counter, added); }

FUNCTION uint4 load_once(const uint4* from) { return ld_no_allocate(from); }
FUNCTION void prefetch(const uint* from) { prefetch_l2(from); }

template <typename T> FUNCTION void start_copy(T* to, const T* from) {
#if __CUDA_ARCH__ >= 800
    cp_async<sizeof(T)>(to, from);
#else
    *to = *from;
#endif
}

FUNCTION void finish_copies() {
#if __CUDA_ARCH__ >= 800
    cp_async_wait_all();
#endif
}

FUNCTION uint pack_halves(float low, float high) { return cvt_f16x2(low, high); }
FUNCTION float low_half(uint pair) { return cvt_f32(ushort(pair)); }
FUNCTION uint fma_halves(uint a, uint b, uint c) { return fma_f16x2(a, b, c); }

FUNCTION uint lane_row(uint lane) { return lane / 4; }
FUNCTION uint lane_quarter(uint lane) { return lane % 4; }
FUNCTION uint row_distance(uint bit) { return 4u << bit; }

typedef uint4 InputPart;
#define LANE_PARTS 1u
FUNCTION uint input_row(uint lane, uint part) { return lane_row(lane); }
FUNCTION uint input_part(uint lane) { return lane_quarter(lane); }
FUNCTION uint input_place(uint column) { return column % 16 / 4 * 8 + column / 16 * 4 + column % 4; }
FUNCTION uint input_column(uint place) { return place % 8 / 4 * 16 + place / 8 * 4 + place % 4; }

FUNCTION void multiply_add(float sums[4], uint2 upper, uint2 lower, const InputPart inputs[LANE_PARTS], uint slab) {
    uint2 b = slab == 0 ? make_uint2(inputs[0].x, inputs[0].y) : make_uint2(inputs[0].z, inputs[0].w);
#if __CUDA_ARCH__ >= 800
    mma_m16n8k16(sums, make_uint4(upper.x, lower.x, upper.y, lower.y), b);
#else
    mma_m16n8k8(sums, make_uint2(upper.x, lower.x), b.x);
    mma_m16n8k8(sums, make_uint2(upper.y, lower.y), b.y);
#endif
}
