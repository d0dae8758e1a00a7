// Adds the weighted results of a row's choices to it.

struct Params {
    uint experts, used, width, stride;
};
#define BINDINGS(READ, WRITE) READ(1, Route, routes) READ(2, float, results) WRITE(3, float, sums)
struct Buffers {
    FIELDS
};
typedef Exchange Shared;

FUNCTION void run(Params p, Buffers b, SHARED Shared& shared, uint3 group, uint tid) {
    uint column = group.x * THREADS + tid, at = group.y * p.stride + column;
    if (column >= p.width) { return; }
    float sum = b.sums[at];
    for (uint choice = group.y * p.used; choice < (group.y + 1) * p.used; choice++) {
        sum = fma(b.routes[choice].weight, b.results[choice * p.stride + column], sum);
    }
    b.sums[at] = sum;
}
