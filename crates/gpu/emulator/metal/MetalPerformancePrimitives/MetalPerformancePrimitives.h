// Metal 4's matrix product into a cooperative tensor. The threads of its scope own that tensor's elements in turn.

#pragma once

#include <metal_tensor>

namespace mpp::tensor_ops {

struct matmul2d_descriptor {
    enum class mode { multiply, multiply_accumulate };
    int m, n, k;
    bool transpose_left, transpose_right, relaxed_precision;
    mode matmul_mode;
};

template <matmul2d_descriptor SHAPE, typename Scope> struct matmul2d {
    static constexpr int OWN = SHAPE.m * SHAPE.n / Scope::THREADS_IN_SCOPE;
    static int index_of(int own) { return own * Scope::THREADS_IN_SCOPE + emulator::thread_index(); }

    struct Destination {
        float sums[OWN];
        ushort get_capacity() const { return OWN; }
        bool is_valid_element(int) const { return true; }
        float& operator[](int own) { return sums[own]; }

        template <typename Tensor> void store(Tensor out) const {
            for (int own = 0; own < OWN; own++) {
                out.at(index_of(own) / SHAPE.n, index_of(own) % SHAPE.n) = sums[own];
            }
        }
    };

    template <typename Left, typename Right, typename Element> Destination get_destination_cooperative_tensor() const {
        Destination destination;
        for (float& sum : destination.sums) { sum = __builtin_nanf(""); }
        return destination;
    }

    template <typename Left, typename Right> void run(Left& left, Right& right, Destination& out) const {
        for (int own = 0; own < OWN; own++) {
            int row = index_of(own) / SHAPE.n, column = index_of(own) % SHAPE.n;
            if (SHAPE.matmul_mode == matmul2d_descriptor::mode::multiply) { out[own] = 0.0f; }
            for (int k = 0; k < SHAPE.k; k++) {
                out[own] += float(SHAPE.transpose_left ? left.at(k, row) : left.at(row, k)) *
                            float(SHAPE.transpose_right ? right.at(column, k) : right.at(k, column));
            }
        }
    }
};

}
