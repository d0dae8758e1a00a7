// Copies words. As a kernel, a copy is a node of a graph like any other.

struct Params {
    uint from, to, words;
};
#define BINDINGS(READ, WRITE) READ(1, uint, source) WRITE(2, uint, out)
struct Buffers {
    FIELDS
};
typedef Exchange Shared;

FUNCTION void run(Params p, Buffers b, SHARED Shared& shared, uint3 group, uint tid) {
    uint word = group.x * THREADS + tid;
    if (word < p.words) { b.out[p.to + word] = b.source[p.from + word]; }
}
