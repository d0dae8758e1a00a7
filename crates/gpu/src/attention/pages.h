// The pages that pages.wgsl describes. `Shape` has the constants of `Layout::sources`, in order.

struct Shape {
    uint heads, kv_heads, dim, padded, bits, pairs, pairs_halves, query_stride, part_words, most_splits;
};

// A row's index in its sequence, where the table lists its pages, and the keys that it sees.
struct Row {
    uint index, pages, first_key, end_key;
};

FUNCTION uint head_words(Shape s) { return s.padded * s.bits / 32; }
FUNCTION uint scale_words(Shape s) { return divide_up(s.padded / 32 * s.bits, 8); }
FUNCTION uint first_value(Shape s) { return PAGE_TOKENS * head_words(s); }
FUNCTION uint first_scale(Shape s) { return 2 * first_value(s); }
// What a split of the keys leaves for a query: its sums, then its peak score and the total of its weights.
FUNCTION uint partial_words(Shape s) { return s.padded + 4; }

FUNCTION Row find_row(DEVICE const uint* table, uint start, uint row) {
    DEVICE const uint* at = table + start + 4 * row;
    return Row{at[0], start + at[1], at[2], at[3]};
}

FUNCTION uint find_part(Shape s, DEVICE const uint* table, Row row, uint index, uint kv_head) {
    return (table[row.pages + index / PAGE_TOKENS] * s.kv_heads + kv_head) * s.part_words;
}

// A score's weight beside the peak's. One that is masked has none, even if the peak is masked too.
FUNCTION float relative(float score, float peak) {
    return score <= LOWEST ? 0.0f : fast_exp(max(score - peak, -87.0f));
}
