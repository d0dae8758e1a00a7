// The entry point, around a kernel's `run`. wgpu puts the parameters in buffer 0 and the bindings after it.

#define READ_ARGUMENT(index, type, name) , device const type* name [[buffer(index)]]
#define WRITE_ARGUMENT(index, type, name) , device type* name [[buffer(index)]]
#ifndef EMULATED
#define SHARED_VARIABLE(name) threadgroup Shared name
#endif

[[max_total_threads_per_threadgroup(THREADS)]] kernel void ENTRY(constant Params& p
                                                                 [[buffer(0)]] BINDINGS(READ_ARGUMENT, WRITE_ARGUMENT),
                                                                 uint3 group [[threadgroup_position_in_grid]],
                                                                 uint tid [[thread_index_in_threadgroup]]) {
    SHARED_VARIABLE(shared);
    Buffers buffers = {BINDINGS(NAME_OF, NAME_OF)};
    run(p, buffers, shared, group, tid);
}
