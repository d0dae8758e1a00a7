// A page has a part for each KV head, of PART_WORDS:
//
//   keys    [quad, token]    so that threads with a key each read consecutive quads
//   values  [token, word]    so that threads with four dimensions each read consecutive words
//   scales  [key | value, word, token]    only in int8 and int4
//
// A head is padded with zeros to PADDED dimensions, each of BITS. In int8 a code is its level plus 128, and a word of
// scales is one group's step.
//
// Int4 is read as int8: it has the high half of each code, and of each scale, and the low halves are zeros. So its
// scale is a sixteenth of its step. A quad is a group, with the first 16 dimensions in the low nibbles, and a word of
// scales has two groups, with the first in the low half.

const HEAD_WORDS = PADDED * BITS / 32u;
const GROUPS = PADDED / 32u;
const SCALE_WORDS = (GROUPS * BITS + 7u) / 8u;
const VALUES = PAGE_TOKENS * HEAD_WORDS;
const SCALES = 2u * VALUES;
// What a split of the keys leaves for a query: its sums, then its peak score and the total of its weights.
const PARTIAL_QUADS = PADDED / 4u + 1u;

@group(0) @binding(0) var<storage, read> table: array<u32>;

// A row's index in its sequence, where the table lists its pages, and the keys that it sees.
struct Row { index: u32, pages: u32, first_key: u32, end_key: u32 }

fn find_row(start: u32, row: u32) -> Row {
    let at = start + 4u * row;
    return Row(table[at], start + table[at + 1u], table[at + 2u], table[at + 3u]);
}

fn find_part(row: Row, index: u32, kv_head: u32) -> u32 {
    return (table[row.pages + index / PAGE_TOKENS] * KV_HEADS + kv_head) * PART_WORDS;
}

// A score's weight beside the peak's. One that is masked has none, even if the peak is masked too.
fn relative(score: f32, peak: f32) -> f32 {
    return select(exp(max(score - peak, -87.0)), 0.0, score <= LOWEST);
}
