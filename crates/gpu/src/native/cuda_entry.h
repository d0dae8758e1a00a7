// The entry point, around a kernel's `run`.

#define READ_ARGUMENT(index, type, name) , const type* __restrict__ name
#define WRITE_ARGUMENT(index, type, name) , type* __restrict__ name
#ifndef EMULATED
#define SHARED_VARIABLE(name) __shared__ Shared name
#endif
// The workgroups that must fit in one multiprocessor's registers, where the assembler's own choice is worse.
#ifdef RESIDENT_GROUPS
#define BOUNDS __launch_bounds__(THREADS, RESIDENT_GROUPS)
#else
#define BOUNDS __launch_bounds__(THREADS)
#endif

extern "C" __global__ void BOUNDS ENTRY(Params p BINDINGS(READ_ARGUMENT, WRITE_ARGUMENT)) {
    SHARED_VARIABLE(shared);
    Buffers buffers = {BINDINGS(NAME_OF, NAME_OF)};
    run(p, buffers, shared, blockIdx, threadIdx.x);
}
