// A stand-in for NVIDIA's driver library. It holds its caller to the rules in the driver API's manual, and aborts
// with the one that was broken. A module's kernel is the emulated library with the name of its PTX entry.
//
// Work in a stream runs only when the stream is waited for, which is the latest that a driver may run it. New memory
// has garbage in it, and ends at a page that cannot be touched.
//
//   RIFFLE_TEST_KERNELS       the folders of the emulated kernels
//   RIFFLE_TEST_CAPABILITY    the card's, 86 by default
//   RIFFLE_TEST_PCI_ADDRESS   the card's
//   RIFFLE_TEST_FAULT_FILE    once this file exists, the next work faults

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <sstream>
#include <string>
#include <vector>

#define REQUIRE(rule, message)                                           \
    if (!(rule)) {                                                       \
        fprintf(stderr, "stand-in driver: %s: %s\n", __func__, message); \
        abort();                                                         \
    }
#define API extern "C" __attribute__((visibility("default"))) int

namespace {

enum Result {
    SUCCESS = 0,
    OUT_OF_MEMORY = 2,
    INVALID_PTX = 218,
    UNSUPPORTED_PTX_VERSION = 222,
    NOT_FOUND = 500,
    LAUNCH_FAILED = 719
};
constexpr size_t MEMORY = size_t(8) << 30, PAGE = 4096;
constexpr int VERSION = 12000;

struct Object {
    virtual ~Object() = default;
};

struct Memory : Object {
    char *mapping, *start;
    size_t bytes, mapped;
    bool is_host, is_on_device;
    ~Memory() { munmap(mapping, mapped); }
};

// A module has one function, so one handle serves as both.
struct Module : Object {
    std::string entry;
    size_t params_bytes, pointers;
    unsigned most_threads;
    const char* (*launch)(const void*, void* const*, const unsigned*);
};

struct NodeParams {
    void* function;
    unsigned grid[3], block[3], shared_bytes;
    void **arguments, **extra, *kernel, *context;
};

// With its arguments copied, as the driver does at the call.
struct Launch {
    void* function;
    std::vector<unsigned> grid, params;
    std::vector<void*> pointers;
};

struct Stream : Object {
    std::vector<std::function<const char*()>> pending;
};

struct Node : Object {
    Launch launch;
};
struct Graph : Object {
    std::vector<void*> nodes;
};
struct Executable : Object {
    std::vector<void*> nodes;
    std::vector<Launch> launches;
};
struct Event : Object {
    bool has_happened = false;
    std::chrono::steady_clock::time_point time;
};

std::recursive_mutex lock;
#define LOCKED std::lock_guard<std::recursive_mutex> guard(lock)
std::map<void*, std::shared_ptr<Object>>& objects = *new std::map<void*, std::shared_ptr<Object>>;
bool is_initialized, has_faulted;
int retains;
size_t used;
// Each life of the primary context has a new handle.
char* context = reinterpret_cast<char*>(PAGE);
// Handles are never used twice, so that a stale one is always noticed.
char* last_handle = reinterpret_cast<char*>(PAGE);
thread_local void* current;
// A thread's own, which is stricter than one for all: no other thread's wait finishes its work.
thread_local Stream null_stream;

#define IN_CONTEXT                                                                           \
    LOCKED;                                                                                  \
    REQUIRE(retains > 0 && current == context, "no live context is current on this thread"); \
    if (has_faulted) { return LAUNCH_FAILED; }

int number(const char* name, int usual) { return getenv(name) ? atoi(getenv(name)) : usual; }
int capability() { return number("RIFFLE_TEST_CAPABILITY", 86); }

template <typename T> T& find(void* handle) {
    auto found = objects.find(handle);
    T* object = found == objects.end() ? nullptr : dynamic_cast<T*>(found->second.get());
    REQUIRE(object, "a handle is of another kind, or has been freed");
    return *object;
}

template <typename T> T& make(void** handle) {
    auto object = std::make_shared<T>();
    objects[*handle = ++last_handle] = object;
    return *object;
}

template <typename T> int destroy(void* handle) {
    LOCKED;
    REQUIRE(retains > 0 && current == context, "no live context is current on this thread");
    find<T>(handle);
    objects.erase(handle);
    return SUCCESS;
}

Stream& stream_of(void* handle) { return handle ? find<Stream>(handle) : null_stream; }

// The allocation that has all of these bytes.
Memory& memory_at(const void* address, size_t bytes) {
    auto after = objects.upper_bound(const_cast<void*>(address));
    Memory* memory = after == objects.begin() ? nullptr : dynamic_cast<Memory*>(std::prev(after)->second.get());
    REQUIRE(memory && static_cast<const char*>(address) + bytes <= memory->start + memory->bytes,
            "an address is outside every allocation");
    return *memory;
}

int allocate(void** address, size_t bytes, bool is_host, bool is_on_device) {
    REQUIRE(bytes > 0, "the size is 0");
    if (!is_host && bytes > MEMORY - used) { return OUT_OF_MEMORY; }
    auto memory = std::make_shared<Memory>();
    size_t aligned = (bytes + 255) / 256 * 256;
    memory->mapped = (aligned + PAGE - 1) / PAGE * PAGE + PAGE;
    memory->mapping =
        static_cast<char*>(mmap(nullptr, memory->mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    REQUIRE(memory->mapping != MAP_FAILED, "the host has no memory");
    mprotect(memory->mapping + memory->mapped - PAGE, PAGE, PROT_NONE);
    memory->start = memory->mapping + memory->mapped - PAGE - aligned;
    memory->bytes = bytes, memory->is_host = is_host, memory->is_on_device = is_on_device;
    memset(memory->start, 0xff, std::min(bytes, size_t(1) << 20));
    used += is_host ? 0 : bytes;
    objects[*address = memory->start] = memory;
    return SUCCESS;
}

int release(void* address, bool is_host) {
    LOCKED;
    REQUIRE(find<Memory>(address).is_host == is_host, "the memory came from the other allocator");
    used -= is_host ? 0 : find<Memory>(address).bytes;
    return destroy<Memory>(address);
}

Launch checked(const NodeParams& wanted) {
    Module& module = find<Module>(wanted.function);
    const unsigned *grid = wanted.grid, *block = wanted.block;
    REQUIRE(grid[0] - 1 < 0x7fffffff && grid[1] - 1 < 65535 && grid[2] - 1 < 65535, "the grid is empty or too large");
    REQUIRE(block[0] == module.most_threads && block[1] == 1 && block[2] == 1, "the block is not the kernel's");
    REQUIRE(wanted.shared_bytes == 0 && wanted.arguments && !wanted.extra && !wanted.kernel,
            "only kernelParams may be given");
    auto* params = static_cast<const unsigned*>(wanted.arguments[0]);
    Launch launch = {wanted.function, {grid, grid + 3}, {params, params + module.params_bytes / 4}, {}};
    for (size_t index = 1; index <= module.pointers; index++) {
        launch.pointers.push_back(*static_cast<void**>(wanted.arguments[index]));
        REQUIRE(memory_at(launch.pointers.back(), 1).is_on_device, "a kernel is given host memory that is not mapped");
    }
    return launch;
}

void enqueue(void* stream, Launch launch) {
    stream_of(stream).pending.push_back([launch] {
        std::unique_lock<std::recursive_mutex> guard(lock);
        auto run = find<Module>(launch.function).launch;
        for (void* pointer : launch.pointers) { memory_at(pointer, 1); }
        guard.unlock();
        return run(launch.params.data(), launch.pointers.data(), launch.grid.data());
    });
}

// The number after the first `word` in `text`.
double number_after(const std::string& text, const std::string& word) {
    REQUIRE(text.find(word) != std::string::npos, ("the PTX lacks " + word).c_str());
    return atof(text.c_str() + text.find(word) + word.size());
}

}

API cuInit(unsigned flags) {
    LOCKED;
    REQUIRE(flags == 0, "the flags must be 0");
    is_initialized = true;
    return SUCCESS;
}
API cuDriverGetVersion(int* version) {
    *version = VERSION;
    return SUCCESS;
}
API cuGetErrorString(int error, const char** text) {
    *text = error == OUT_OF_MEMORY   ? "out of memory"
            : error == LAUNCH_FAILED ? "unspecified launch failure"
                                     : "a module cannot be used";
    return SUCCESS;
}

#define OF_DEVICE(device) \
    LOCKED;               \
    REQUIRE(is_initialized&& device == 0, "cuInit has not been called, or there is no such device")
API cuDeviceGetCount(int* count) {
    OF_DEVICE(0);
    *count = 1;
    return SUCCESS;
}
API cuDeviceGet(int* device, int ordinal) {
    OF_DEVICE(ordinal);
    *device = 0;
    return SUCCESS;
}
API cuDeviceGetName(char* name, int length, int device) {
    OF_DEVICE(device);
    snprintf(name, length, "Emulated CUDA");
    return SUCCESS;
}
API cuDeviceGetPCIBusId(char* id, int length, int device) {
    OF_DEVICE(device);
    snprintf(id, length, "%s", getenv("RIFFLE_TEST_PCI_ADDRESS") ?: "0000:FF:00.0");
    return SUCCESS;
}
API cuDeviceGetAttribute(int* value, int attribute, int device) {
    OF_DEVICE(device);
    enum { INTEGRATED = 18, MAJOR = 75, MINOR = 76 };
    REQUIRE(attribute == INTEGRATED || attribute == MAJOR || attribute == MINOR, "the stand-in lacks this attribute");
    *value = attribute == MAJOR ? capability() / 10 : attribute == MINOR ? capability() % 10 : 0;
    return SUCCESS;
}

API cuDevicePrimaryCtxRetain(void** handle, int device) {
    OF_DEVICE(device);
    retains++;
    *handle = context;
    return SUCCESS;
}
API cuDevicePrimaryCtxRelease_v2(int device) {
    OF_DEVICE(device);
    REQUIRE(retains > 0, "the context is not retained");
    if (--retains == 0) {
        REQUIRE(objects.empty(), "something in the context has not been freed");
        context++;
    }
    return SUCCESS;
}
API cuCtxSetCurrent(void* handle) {
    LOCKED;
    REQUIRE(retains > 0 && handle == context, "the context has been released");
    current = handle;
    return SUCCESS;
}

API cuMemGetInfo_v2(size_t* free, size_t* total) {
    IN_CONTEXT;
    *free = MEMORY - used;
    *total = MEMORY;
    return SUCCESS;
}
API cuMemAlloc_v2(void** address, size_t bytes) {
    IN_CONTEXT;
    return allocate(address, bytes, false, true);
}
API cuMemHostAlloc(void** address, size_t bytes, unsigned flags) {
    IN_CONTEXT;
    return allocate(address, bytes, true, flags & 2);
}
API cuMemFree_v2(void* address) { return release(address, false); }
API cuMemFreeHost(void* address) { return release(address, true); }
API cuMemHostGetDevicePointer_v2(void** on_device, void* host, unsigned flags) {
    IN_CONTEXT;
    REQUIRE(flags == 0 && memory_at(host, 1).is_host && memory_at(host, 1).is_on_device,
            "the memory was not allocated with DEVICEMAP");
    *on_device = host;
    return SUCCESS;
}
API cuMemsetD8Async(void* to, unsigned char value, size_t bytes, void* stream) {
    IN_CONTEXT;
    REQUIRE(!memory_at(to, bytes).is_host, "the target is not device memory");
    stream_of(stream).pending.push_back([=] {
        memset(to, value, bytes);
        return nullptr;
    });
    return SUCCESS;
}
API cuMemcpyHtoDAsync_v2(void* to, const void* from, size_t bytes, void* stream) {
    IN_CONTEXT;
    REQUIRE(!memory_at(to, bytes).is_host && memory_at(from, bytes).is_host,
            "the copy is not from page-locked memory to the device");
    stream_of(stream).pending.push_back([=] {
        memcpy(to, from, bytes);
        return nullptr;
    });
    return SUCCESS;
}

API cuStreamCreate(void** handle, unsigned flags) {
    IN_CONTEXT;
    REQUIRE(flags == 1, "the stand-in has only non-blocking streams");
    make<Stream>(handle);
    return SUCCESS;
}
API cuStreamDestroy_v2(void* handle) {
    LOCKED;
    REQUIRE(has_faulted || find<Stream>(handle).pending.empty(), "work is left in the stream");
    return destroy<Stream>(handle);
}
API cuStreamSynchronize(void* handle) {
    std::vector<std::function<const char*()>> pending;
    {
        IN_CONTEXT;
        pending.swap(stream_of(handle).pending);
    }
    for (auto& work : pending) {
        bool is_planted = access(getenv("RIFFLE_TEST_FAULT_FILE") ?: "", F_OK) == 0;
        if (const char* fault = is_planted ? "a fault was planted" : work()) {
            LOCKED;
            fprintf(stderr, "stand-in driver: %s\n", fault);
            has_faulted = true;
            return LAUNCH_FAILED;
        }
    }
    return SUCCESS;
}

API cuEventCreate(void** handle, unsigned flags) {
    IN_CONTEXT;
    REQUIRE(flags == 0, "the stand-in has only events that time");
    make<Event>(handle);
    return SUCCESS;
}
API cuEventDestroy_v2(void* handle) { return destroy<Event>(handle); }
API cuEventRecord(void* handle, void* stream) {
    IN_CONTEXT;
    find<Event>(handle).has_happened = false;
    stream_of(stream).pending.push_back([handle] {
        LOCKED;
        find<Event>(handle).has_happened = true;
        find<Event>(handle).time = std::chrono::steady_clock::now();
        return nullptr;
    });
    return SUCCESS;
}
API cuEventElapsedTime(float* milliseconds, void* start, void* end) {
    IN_CONTEXT;
    REQUIRE(find<Event>(start).has_happened && find<Event>(end).has_happened, "an event has not happened yet");
    *milliseconds = std::chrono::duration<float, std::milli>(find<Event>(end).time - find<Event>(start).time).count();
    return SUCCESS;
}

API cuModuleLoadData(void** handle, const char* image) {
    IN_CONTEXT;
    std::string ptx = image;
    if (number_after(ptx, "\n.version ") > 8.0) { return UNSUPPORTED_PTX_VERSION; }
    if (number_after(ptx, "\n.target sm_") > capability()) { return INVALID_PTX; }
    size_t name = ptx.find(".entry ") + 7, open = ptx.find('(', name);
    std::string entry = ptx.substr(name, open - name), signature = ptx.substr(open, ptx.find(')', open) - open), folder;
    void* library = nullptr;
    for (std::istringstream folders(getenv("RIFFLE_TEST_KERNELS") ?: ""); !library && getline(folders, folder, ':');) {
        std::string path = folder + "/" + entry + ".so";
        if (access(path.c_str(), F_OK) == 0) { REQUIRE(library = dlopen(path.c_str(), RTLD_NOW), dlerror()); }
    }
    if (!library) { return INVALID_PTX; }
    Module& module = make<Module>(handle);
    module.entry = entry;
    module.params_bytes = number_after(signature, "_param_0[");
    module.most_threads = number_after(ptx, ".maxntid ");
    for (size_t at = 0; (at = signature.find(".param .u64", at + 1)) != std::string::npos;) { module.pointers++; }
    module.launch = reinterpret_cast<decltype(module.launch)>(dlsym(library, "emulated_launch"));
    return SUCCESS;
}
API cuModuleGetFunction(void** function, void* module, const char* name) {
    IN_CONTEXT;
    *function = module;
    return find<Module>(module).entry == name ? SUCCESS : NOT_FOUND;
}
API cuModuleUnload(void* handle) { return destroy<Module>(handle); }

API cuLaunchKernel(void* function, unsigned x, unsigned y, unsigned z, unsigned width, unsigned height, unsigned depth,
                   unsigned shared_bytes, void* stream, void** arguments, void** extra) {
    IN_CONTEXT;
    enqueue(stream,
            checked({function, {x, y, z}, {width, height, depth}, shared_bytes, arguments, extra, nullptr, nullptr}));
    return SUCCESS;
}

API cuGraphCreate(void** handle, unsigned flags) {
    IN_CONTEXT;
    REQUIRE(flags == 0, "the flags must be 0");
    make<Graph>(handle);
    return SUCCESS;
}
API cuGraphDestroy(void* handle) {
    LOCKED;
    for (void* node : find<Graph>(handle).nodes) { objects.erase(node); }
    return destroy<Graph>(handle);
}
API cuGraphAddKernelNode_v2(void** handle, void* graph, void* const* after, size_t count, const NodeParams* wanted) {
    IN_CONTEXT;
    std::vector<void*>& nodes = find<Graph>(graph).nodes;
    // Anything less would let two kernels of a step run at once.
    REQUIRE(nodes.empty() ? count == 0 : count == 1 && after[0] == nodes.back(),
            "a node does not wait for the one before it");
    make<Node>(handle).launch = checked(*wanted);
    nodes.push_back(*handle);
    return SUCCESS;
}
API cuGraphInstantiateWithFlags(void** handle, void* graph, unsigned long long flags) {
    IN_CONTEXT;
    REQUIRE(flags == 0, "the stand-in knows no flags");
    Executable& executable = make<Executable>(handle);
    executable.nodes = find<Graph>(graph).nodes;
    for (void* node : executable.nodes) { executable.launches.push_back(find<Node>(node).launch); }
    return SUCCESS;
}
API cuGraphExecKernelNodeSetParams_v2(void* handle, void* node, const NodeParams* wanted) {
    IN_CONTEXT;
    Executable& executable = find<Executable>(handle);
    size_t index = std::find(executable.nodes.begin(), executable.nodes.end(), node) - executable.nodes.begin();
    find<Node>(node);
    REQUIRE(index < executable.nodes.size(), "the node is not of the graph that the executable came from");
    executable.launches[index] = checked(*wanted);
    return SUCCESS;
}
API cuGraphLaunch(void* handle, void* stream) {
    IN_CONTEXT;
    for (const Launch& launch : find<Executable>(handle).launches) { enqueue(stream, launch); }
    return SUCCESS;
}
API cuGraphExecDestroy(void* handle) { return destroy<Executable>(handle); }
