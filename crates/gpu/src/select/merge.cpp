// Merges the slices' lists, a thread for each, into the answer that merge.wgsl describes.

#define BINDINGS(READ, WRITE) READ(1, uint, table) READ(2, uint, logits) READ(3, uint2, lists) WRITE(4, uint, answers)
struct Buffers {
    FIELDS
};

FUNCTION void run(Params p, Buffers b, SHARED Shared& shared, uint3 group, uint tid) {
    Search search = find_search(b.table + p.searches, group.y);
    bool has_slice = tid * SLICE < p.vocabulary;
    uint next = search.lists + tid * (search.keep + 1);
    uint2 summary = make_uint2(0, 0);
    if (has_slice) { summary = b.lists[next + search.keep]; }
    summary = total_of_all(summary.x, as_float(summary.y), shared, tid);
    if (tid == 0) { b.answers[search.answer] = as_uint(from_sortable(summary.x) + log(as_float(summary.y))); }

    for (uint rank = 0; rank < search.keep; rank++) {
        uint2 own = make_uint2(0, NONE);
        if (has_slice) { own = b.lists[next]; }
        uint2 best = best_of_all(own, shared, tid);
        if (own.y == best.y) { next++; }
        if (tid == 0) {
            DEVICE uint* answer = b.answers + search.answer + 1 + 3 * rank;
            answer[0] = best.y;
            answer[1] = as_uint(from_sortable(best.x));
            answer[2] = b.logits[search.row * p.stride + min(uint(best.y), p.vocabulary - 1)];
        }
    }
}
