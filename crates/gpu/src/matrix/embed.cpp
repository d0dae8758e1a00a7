// Looks up the rows that lie in one piece of a matrix, with four threads for each step.

struct Params {
    uint chunks, panel_quads, first_row, rows, tokens, has_factors;
};
#define BINDINGS(READ, WRITE) \
    READ(1, uint4, matrix) READ(2, uint4, unused) READ(3, uint, codebook) READ(4, uint, table) WRITE(5, float, out)
struct Buffers {
    FIELDS
};

#ifdef F32
typedef Exchange Shared;

FUNCTION void store_step(Params p, Buffers b, SHARED Shared& shared, Row row, uint step, float factor,
                         DEVICE float* out) {
    for (uint quad = 64 * step + row.quarter; quad < min(64 * (step + 1), 8 * p.chunks); quad += 4) {
        UNROLL for (uint i = 0; i < 4; i++) { out[4 * quad + i] = as_float(word_of(quad_of(row, quad), i)) * factor; }
    }
}
#else
typedef Codebook Shared;

FUNCTION void store_step(Params p, Buffers b, SHARED Shared& shared, Row row, uint step, float factor,
                         DEVICE float* out) {
    Weights weights = load_weights(row, step);
    UNROLL for (uint slab = 0; slab < 2 * STEP_CHUNKS; slab++) {
        if (step * STEP_CHUNKS + slab / 2 >= p.chunks) { break; }
        UNROLL for (uint i = 0; i < 4; i++) {
            uint column = step * STEP_CHUNKS * CHUNK + column_of(slab, 4 * row.quarter + i, PLANES);
            out[column] = exact_weight(weights, slab / 2, slab % 2, i, row.quarter, shared.words) * factor;
        }
    }
}
#endif

FUNCTION void run(Params p, Buffers b, SHARED Shared& shared, uint3 group, uint tid) {
#ifndef F32
    load_codebook(shared, b.codebook, tid);
#endif
    uint index = b.table[p.tokens + group.y] - p.first_row, step = (group.x * THREADS + tid) / 4;
    if (index >= p.rows || step * STEP_CHUNKS >= p.chunks) { return; }
    Row row = row_in(b.matrix + index / PANEL * p.panel_quads, index % PANEL, tid % 4, p.chunks);
    store_step(p, b, shared, row, step, p.has_factors == 1 ? row_factor(row, p.panel_quads) : 1.0f,
               b.out + group.y * p.chunks * CHUNK);
}
