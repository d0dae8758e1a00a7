// Copies rows: all of them in order, or the pairs of rows that the table lists from `moves`.

struct Params {
    uint width, source_stride, first_column, out_stride, moves;
};
#define BINDINGS(READ, WRITE) READ(1, uint, table) READ(2, uint, source) WRITE(3, uint, out)
struct Buffers {
    FIELDS
};
typedef Exchange Shared;

FUNCTION void run(Params p, Buffers b, SHARED Shared& shared, uint3 group, uint tid) {
    uint column = group.x * THREADS + tid;
    uint from = p.moves == NONE ? uint(group.y) : b.table[p.moves + 2 * group.y];
    uint to = p.moves == NONE ? uint(group.y) : b.table[p.moves + 2 * group.y + 1];
    if (column < p.width) {
        b.out[to * p.out_stride + p.first_column + column] = b.source[from * p.source_stride + column];
    }
}
