// The records and slots that layout.wgsl describes. `Shape` has the constants of `Layout::sources`, in order.

struct Shape {
    uint key_heads, value_heads, key_dim, key_padded, value_dim, taps, channels, is_tiled;
    uint values, decays, strengths, inputs, record, history, history_row, slot;
};

struct Span {
    uint first_row, rows, slot;
    bool is_fresh, is_speculative;
};

FUNCTION Span span_at(DEVICE const uint* at) { return Span{at[0], at[1], at[2], at[3] == 1, at[4] == 1}; }
