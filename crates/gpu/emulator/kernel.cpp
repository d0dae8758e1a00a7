// Makes a library of one native kernel. SOURCE is its text, for CUDA if __CUDA_ARCH__ is defined and else for Metal.

#define EMULATED
#define SHARED_VARIABLE(name) Shared& name = *static_cast<Shared*>(emulator::shared_memory())

#ifdef __CUDA_ARCH__
#include "cuda_builtins.h"
#define BUILTIN_ARGUMENTS
#else
#define BUILTIN_ARGUMENTS , emulator::group_index(), emulator::thread_index()
#endif

#include SOURCE

static_assert(sizeof(Shared) <= MOST_SHARED_BYTES);
static_assert(sizeof(Params) <= 32 * sizeof(unsigned));

struct Arguments {
    const Params* params;
    void* const* bindings;
};

#define BINDING(index, type, name) , static_cast<type*>(arguments.bindings[index - 1])

static void run_thread(const void* given) {
    const Arguments& arguments = *static_cast<const Arguments*>(given);
    ENTRY(*arguments.params BINDINGS(BINDING, BINDING) BUILTIN_ARGUMENTS);
}

extern "C" __attribute__((visibility("default"))) const char* emulated_launch(const Params* params,
                                                                              void* const* bindings,
                                                                              const unsigned* groups) {
    Arguments arguments = {params, bindings};
    return emulator::launch(run_thread, &arguments, {groups[0], groups[1], groups[2]}, THREADS, sizeof(Shared));
}
