// What the product kernels share. A workgroup takes up to ROWS rows of a job (`group.x`) and some pairs of
// panels (`group.y`). A pair's two sides are the same panel of two matrices, or consecutive panels of one.

struct Params {
    // As in job.wgsl.
    uint chunks, panel_quads, outputs, first_output, first_expert, experts, first_job, rows, out_stride, ending,
        sharing, activation, has_factors;
    // The workgroups that share a job's rows.
    uint job_groups;
    // Every row of weights is summed in this many partitions, which are then added in order.
    uint partitions;
};

#define BINDINGS(READ, WRITE)     \
    READ(1, uint4, first_matrix)  \
    READ(2, uint4, second_matrix) \
    READ(3, uint, codebook)       \
    READ(4, float4, x) READ(5, Route, routes) WRITE(6, float, out) WRITE(7, float, second_out) READ(8, uint4, inputs)
struct Buffers {
    FIELDS
};

// The endings, in the order of `Ending`.
#define SET 0u
#define ADD 1u
#define GATE 2u
#define SET_BOTH 3u
#define GATE_SECOND 4u

// A row of each side, and the outputs that they give.
struct Pair {
    Row first, second;
    uint2 outputs;
};

FUNCTION uint step_count(Params p) { return divide_up(p.chunks, STEP_CHUNKS); }
FUNCTION uint partition_steps(Params p) { return divide_up(step_count(p), p.partitions); }

// Its expert is counted within the piece. It is empty if the expert is in another.
FUNCTION Job find_job(Params p, Buffers b, uint group) {
    uint index = p.first_job + group / p.job_groups, skipped = group % p.job_groups * ROWS;
    Job job = {0, index * p.job_groups * ROWS, 0};
    if (p.sharing == 0) {
        // A kernel with more rows than its variant leaves the later jobs none.
        job.count = max(p.rows, job.first) - job.first;
    } else if (b.routes[index].job_expert - p.first_expert < p.experts) {
        job = Job{b.routes[index].job_expert - p.first_expert, b.routes[index].job_first, b.routes[index].job_count};
    }
    return Job{job.expert, job.first + skipped, min(max(job.count, skipped) - skipped, ROWS)};
}

// Rows beyond a job's last repeat it, so that reading needs no branch.
FUNCTION uint out_row(Params p, Buffers b, Job job, uint row) {
    uint index = job.first + min(row, job.count - 1);
    return p.sharing == 0 ? index : b.routes[index].sorted;
}

FUNCTION uint x_row(Params p, Buffers b, Job job, uint row) {
    return p.sharing == 0 ? out_row(p, b, job, row) : out_row(p, b, job, row) / p.sharing;
}

FUNCTION DEVICE const uint4* inputs_of(Params p, Buffers b, Job job, uint row) {
    return b.inputs + x_row(p, b, job, row) * input_quads(step_count(p));
}

// Pairs beyond the matrix repeat its last panel.
FUNCTION Pair find_pair(Params p, Buffers b, Job job, uint pair, uint row, uint quarter) {
    uint panels = divide_up(p.outputs, PANEL);
    uint first = p.ending >= SET_BOTH ? pair : 2 * pair, second = p.ending >= SET_BOTH ? pair : 2 * pair + 1;
    return Pair{
        row_in(b.first_matrix + (job.expert * panels + min(first, panels - 1)) * p.panel_quads, row, quarter, p.chunks),
        row_in(b.second_matrix + (job.expert * panels + min(second, panels - 1)) * p.panel_quads, row, quarter,
               p.chunks),
        make_uint2(first * PANEL + row, second * PANEL + row),
    };
}

// Both sums are of `x` itself, and without the weights' factors.
FUNCTION void finish(Params p, Buffers b, Job job, uint row, Pair pair, float first, float second) {
    if (row >= job.count || pair.outputs.x >= p.outputs) { return; }
    if (p.has_factors == 1) {
        first *= row_factor(pair.first, p.panel_quads);
        second *= row_factor(pair.second, p.panel_quads);
    }
    uint start = out_row(p, b, job, row) * p.out_stride + p.first_output;
    if (p.ending == SET_BOTH) { b.second_out[start + pair.outputs.y] = second; }
    uint sides = p.ending < SET_BOTH && pair.outputs.y < p.outputs ? 2 : 1;
    ROLLED for (uint side = 0; side < sides; side++) {
        DEVICE float* out = b.out + start + pair.outputs.x + side * PANEL;
        float sum = side == 0 ? first : second;
        if (p.ending == ADD) {
            sum += *out;
        } else if (p.ending == GATE || p.ending == GATE_SECOND) {
            sum = activate(p.activation, p.ending == GATE ? *out : first) * (p.ending == GATE ? sum : second);
        }
        *out = sum;
    }
}

// For sums of the prepared inputs.
FUNCTION void finish_scaled(Params p, Buffers b, Job job, uint row, Pair pair, float first, float second) {
    float reciprocal = *(DEVICE const float*)(inputs_of(p, b, job, row) + reciprocal_quad(step_count(p)));
    finish(p, b, job, row, pair, first * reciprocal, second * reciprocal);
}
