// The scheduler of fibres.h, and the operations of a whole warp. For x86-64.

#include "fibres.h"

#include <cstdlib>
#include <cstring>
#include <memory>
#include <vector>

// Saves the registers that a callee must keep, and goes on from another stack.
extern "C" void switch_stacks(void** save, void* resume);
asm(".text\n.hidden switch_stacks\nswitch_stacks:\n"
    "push %rbx\npush %rbp\npush %r12\npush %r13\npush %r14\npush %r15\n"
    "mov %rsp, (%rdi)\nmov %rsi, %rsp\n"
    "pop %r15\npop %r14\npop %r13\npop %r12\npop %rbp\npop %rbx\nret\n");

namespace emulator {
namespace {

constexpr unsigned LANES = 32, MOST_THREADS = 256, SAVED_REGISTERS = 6;
// Not a power of two, or the tops of all stacks would compete for the same cache lines.
constexpr size_t STACK_BYTES = (64 << 10) + 320;

// It is given each lane's operands, and leaves each lane's result there.
using WarpOperation = void (*)(void* const* operands);
enum class State { AtOperation, AtBarrier, Ended };

struct Copy {
    void* to;
    const void* from;
    unsigned bytes;
};

struct Fibre {
    void* stack_pointer;
    State state;
    WarpOperation operation;
    std::vector<Copy> copies;
};

struct Machine {
    alignas(16) char stacks[MOST_THREADS][STACK_BYTES];
    alignas(16) char shared[48 << 10];
    Fibre fibres[MOST_THREADS];
    void* operands[MOST_THREADS];
    void* scheduler;
    void (*thread)(const void*);
    const void* arguments;
    Uint3 group;
    unsigned running;
};

const bool IS_BACKWARDS = getenv("RIFFLE_TEST_BACKWARDS") != nullptr;
thread_local Machine* machine __attribute__((tls_model("initial-exec")));

unsigned in_order(unsigned index, unsigned count) { return IS_BACKWARDS ? count - 1 - index : index; }

void stop(State state, WarpOperation operation = nullptr, void* operands = nullptr) {
    Fibre& fibre = machine->fibres[machine->running];
    fibre.state = state;
    fibre.operation = operation;
    machine->operands[machine->running] = operands;
    // Straight on to the warp's next lane, which is stopped at the same place, so that returns are predicted.
    bool is_last = machine->running % LANES == in_order(LANES - 1, LANES);
    machine->running += IS_BACKWARDS ? -1 : 1;
    switch_stacks(&fibre.stack_pointer, is_last ? machine->scheduler : machine->fibres[machine->running].stack_pointer);
}

void fibre_main() {
    machine->thread(machine->arguments);
    stop(State::Ended);
}

// Until its lanes have all ended or met a barrier.
const char* run_warp(unsigned first) {
    for (const Fibre* lanes = machine->fibres + first;; lanes->operation(machine->operands + first)) {
        machine->running = first + in_order(0, LANES);
        switch_stacks(&machine->scheduler, machine->fibres[machine->running].stack_pointer);
        for (unsigned lane = 0; lane < LANES; lane++) {
            if (lanes[lane].operation != lanes->operation) {
                return "only some lanes of a warp reached a shuffle or a matrix operation";
            }
        }
        if (lanes->state != State::AtOperation) { return nullptr; }
    }
}

const char* run_group(unsigned threads) {
    for (unsigned index = 0; index < threads; index++) {
        void** top = reinterpret_cast<void**>(machine->stacks[index] + STACK_BYTES);
        top[-2] = reinterpret_cast<void*>(fibre_main);
        machine->fibres[index].stack_pointer = top - 2 - SAVED_REGISTERS;
        machine->fibres[index].copies.clear();
    }
    while (true) {
        for (unsigned warp = 0; warp < threads / LANES; warp++) {
            if (const char* fault = run_warp(in_order(warp, threads / LANES) * LANES)) { return fault; }
        }
        for (unsigned index = 0; index < threads; index++) {
            if (machine->fibres[index].state != machine->fibres[0].state) {
                return "only some threads of a workgroup reached a barrier";
            }
        }
        if (machine->fibres[0].state == State::Ended) { return nullptr; }
    }
}

struct Shuffle {
    unsigned value, distance, result;
};

void shuffle_all(void* const* operands) {
    for (unsigned lane = 0; lane < LANES; lane++) {
        auto* own = static_cast<Shuffle*>(operands[lane]);
        own->result = static_cast<Shuffle*>(operands[lane ^ own->distance])->value;
    }
}

struct Product {
    float* sums;
    const void *a, *b;
};

// By the PTX manual's "Matrix Fragments" for these shapes. A lane's group is `lane / 4`. The products are
// added before the old sum is, as the hardware does, which is not the order of Metal's below.
template <unsigned DEPTH> void mma_all(void* const* operands) {
    float a[16][DEPTH], b[DEPTH][8], dots[16][8] = {};
    for (unsigned lane = 0; lane < LANES; lane++) {
        Half2 left[DEPTH / 4], right[DEPTH / 8];
        memcpy(left, static_cast<Product*>(operands[lane])->a, sizeof left);
        memcpy(right, static_cast<Product*>(operands[lane])->b, sizeof right);
        unsigned group = lane / 4, column = lane % 4 * 2;
        for (unsigned i = 0; i < DEPTH / 4; i++) {
            a[group + i % 2 * 8][column + i / 2 * 8] = left[i].x;
            a[group + i % 2 * 8][column + i / 2 * 8 + 1] = left[i].y;
        }
        for (unsigned i = 0; i < DEPTH / 8; i++) {
            b[column + i * 8][group] = right[i].x;
            b[column + i * 8 + 1][group] = right[i].y;
        }
    }
    for (unsigned row = 0; row < 16; row++) {
        for (unsigned k = 0; k < DEPTH; k++) {
            for (unsigned column = 0; column < 8; column++) { dots[row][column] += a[row][k] * b[k][column]; }
        }
    }
    for (unsigned lane = 0; lane < LANES; lane++) {
        for (unsigned i = 0; i < 4; i++) {
            static_cast<Product*>(operands[lane])->sums[i] += dots[lane / 4 + i / 2 * 8][lane % 4 * 2 + i % 2];
        }
    }
}

// The lane that holds each pair of an 8×8 matrix on Apple's GPUs.
constexpr unsigned OWNERS[8][4] = {{0, 1, 8, 9},     {2, 3, 10, 11},   {4, 5, 12, 13},   {6, 7, 14, 15},
                                   {16, 17, 24, 25}, {18, 19, 26, 27}, {20, 21, 28, 29}, {22, 23, 30, 31}};

void simdgroup_all(void* const* operands) {
    float a[8][8], b[8][8], sums[8][8];
    for (unsigned i = 0; i < 64; i++) {
        auto* owner = static_cast<Product*>(operands[OWNERS[i / 8][i % 8 / 2]]);
        a[i / 8][i % 8] = static_cast<const _Float16*>(owner->a)[i % 2];
        b[i / 8][i % 8] = static_cast<const _Float16*>(owner->b)[i % 2];
        sums[i / 8][i % 8] = owner->sums[i % 2];
    }
    for (unsigned row = 0; row < 8; row++) {
        for (unsigned k = 0; k < 8; k++) {
            for (unsigned column = 0; column < 8; column++) { sums[row][column] += a[row][k] * b[k][column]; }
        }
    }
    for (unsigned i = 0; i < 64; i++) {
        static_cast<Product*>(operands[OWNERS[i / 8][i % 8 / 2]])->sums[i % 2] = sums[i / 8][i % 8];
    }
}

}

const char* launch(void (*thread)(const void*), const void* arguments, Uint3 groups, unsigned threads,
                   unsigned shared_bytes) {
    thread_local std::unique_ptr<Machine> owned(new Machine);
    machine = owned.get();
    machine->thread = thread;
    machine->arguments = arguments;
    for (unsigned count = groups.x * groups.y * groups.z, turn = 0; turn < count; turn++) {
        unsigned index = in_order(turn, count);
        machine->group = {index % groups.x, index / groups.x % groups.y, index / groups.x / groups.y};
        memset(machine->shared, 0xff, shared_bytes);
        if (const char* fault = run_group(threads)) { return fault; }
    }
    return nullptr;
}

Uint3 group_index() { return machine->group; }
unsigned thread_index() { return machine->running; }
void* shared_memory() { return machine->shared; }
void barrier() { stop(State::AtBarrier); }

unsigned shuffle_xor(unsigned value, unsigned distance) {
    Shuffle own = {value, distance % LANES, 0};
    stop(State::AtOperation, shuffle_all, &own);
    return own.result;
}

void start_copy(void* to, const void* from, unsigned bytes) {
    if ((reinterpret_cast<size_t>(to) | reinterpret_cast<size_t>(from)) % bytes != 0) { __builtin_trap(); }
    memset(to, 0xff, bytes);
    machine->fibres[machine->running].copies.push_back({to, from, bytes});
}

void finish_copies() {
    std::vector<Copy>& copies = machine->fibres[machine->running].copies;
    for (Copy copy : copies) { memcpy(copy.to, copy.from, copy.bytes); }
    copies.clear();
}

void mma(float sums[4], const unsigned* a, const unsigned* b, unsigned depth) {
    Product own = {sums, a, b};
    stop(State::AtOperation, depth == 16 ? mma_all<16> : mma_all<8>, &own);
}

void simdgroup_multiply_add(float sums[2], const _Float16 a[2], const _Float16 b[2]) {
    Product own = {sums, a, b};
    stop(State::AtOperation, simdgroup_all, &own);
}

}
