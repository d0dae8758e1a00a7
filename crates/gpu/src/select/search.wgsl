// A search finds the best tokens of a row of logits. Each slice of the row lists its own best, as sortable
// logits with their tokens, and then its peak logit and the sum of its weights beside that.

// From `searches`, the table has a `Search` for each `group.y`, whose offsets count from there.
struct Params { searches: u32, vocabulary: u32, stride: u32 }

struct Search {
    row: u32,
    keep: u32,
    // NONE allows every token.
    mask: u32,
    // Each is a token, a repetition penalty and a bias.
    adjustments: u32,
    adjustment_count: u32,
    lists: u32,
    answer: u32,
}

const SLICE = EACH * THREADS;

var<immediate> p: Params;
@group(0) @binding(0) var<storage, read> table: array<u32>;
@group(0) @binding(1) var<storage, read> logits: array<u32>;

fn find_search(index: u32) -> Search {
    let at = p.searches + 7u * index;
    return Search(
        table[at], table[at + 1u], table[at + 2u], table[at + 3u], table[at + 4u], table[at + 5u], table[at + 6u]
    );
}

// The highest key of all threads, and the lowest token that has it.
fn best_of_all(own: vec2<u32>) -> vec2<u32> {
    let key = workgroup_max(own.x);
    return vec2(key, ~workgroup_max(select(0u, ~own.y, own.x == key)));
}

// Gives the peak of all threads' keys, and the sum of their totals beside it.
fn total_of_all(key: u32, total: f32) -> vec2<u32> {
    let peak = workgroup_max(key);
    return vec2(peak, bitcast<u32>(workgroup_sum(total * weight_beside(key, peak))));
}

fn weight_beside(key: u32, peak: u32) -> f32 {
    return select(exp(max(from_sortable(key) - from_sortable(peak), -87.0)), 0.0, key == 0u);
}
