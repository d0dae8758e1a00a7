// Sizes and offsets come from `Layout`, and count floats.
//
// A record is all that the recurrence needs of a row: unit queries and keys, each padded with zeros to
// KEY_PADDED, then from VALUES, DECAYS and STRENGTHS what those say, and from INPUTS the row as it came.
// A slot is each head's memory, then from HISTORY the convolution's last inputs, in rows of HISTORY_ROW.

@group(0) @binding(0) var<storage, read> table: array<u32>;

struct Span { first_row: u32, rows: u32, slot: u32, is_fresh: bool, is_speculative: bool }

fn span_at(at: u32) -> Span {
    return Span(table[at], table[at + 1u], table[at + 2u], table[at + 3u] == 1u, table[at + 4u] == 1u);
}
