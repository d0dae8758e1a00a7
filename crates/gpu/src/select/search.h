// The searches that search.wgsl describes.

struct Params {
    uint searches, vocabulary, stride;
};
typedef Exchange Shared;

struct Search {
    uint row, keep, mask, adjustments, adjustment_count, lists, answer;
};

#define SLICE (EACH * THREADS)

FUNCTION Search find_search(DEVICE const uint* searches, uint index) {
    DEVICE const uint* at = searches + 7 * index;
    return Search{at[0], at[1], at[2], at[3], at[4], at[5], at[6]};
}

// The highest key of all threads, and the lowest token that has it.
FUNCTION uint2 best_of_all(uint2 own, SHARED Shared& shared, uint tid) {
    uint key = workgroup_max(own.x, shared, tid);
    return make_uint2(key, ~workgroup_max(own.x == key ? ~uint(own.y) : 0u, shared, tid));
}

FUNCTION float weight_beside(uint key, uint peak) {
    return key == 0 ? 0.0f : exp(max(from_sortable(key) - from_sortable(peak), -87.0f));
}

// Gives the peak of all threads' keys, and the sum of their totals beside it.
FUNCTION uint2 total_of_all(uint key, float total, SHARED Shared& shared, uint tid) {
    uint peak = workgroup_max(key, shared, tid);
    return make_uint2(peak, as_uint(workgroup_sum(total * weight_beside(key, peak), shared, tid)));
}
