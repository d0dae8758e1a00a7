// What the kernels that attend share. A workgroup takes one split (`group.x`) of one KV head's keys (`group.y`),
// for a tile (`group.z`) of up to QUERIES queries that share them, numbered `row * sharing + head`.
//
// Each RUN_KEYS of a sequence go to the next of `most_splits` splits in turn. A key's position alone decides
// its split and its block, so a query's bits do not depend on the rest of its step.

// `partials` starts at `first_row`.
struct Params {
    Shape s;
    uint rows, tiles, first_row, splits;
};
#define BINDINGS(READ, WRITE) \
    READ(1, uint, table)      \
    READ(2, float, prepared) READ(3, uint4, page_quads) READ(4, uint, page_words) WRITE(5, float, partials)
struct Buffers {
    FIELDS
};

// Its first and last query, and the keys that any of them sees.
struct Tile {
    uint first, last, sharing;
    Row keys;
};

FUNCTION Tile find_tile(Params p, Buffers b, uint3 group) {
    uint first = b.table[p.tiles + 2 * group.z], last = b.table[p.tiles + 2 * group.z + 1],
         sharing = p.s.heads / p.s.kv_heads;
    Row keys = find_row(b.table, p.rows, first / sharing);
    keys.end_key = find_row(b.table, p.rows, last / sharing).end_key;
    return Tile{first, last, sharing, keys};
}

FUNCTION uint first_block(Params p, Tile tile, uint split, uint block_keys) {
    uint run = tile.keys.first_key / RUN_KEYS, splits = p.s.most_splits;
    return max((run + (split + splits - run % splits) % splits) * RUN_KEYS,
               tile.keys.first_key / block_keys * block_keys);
}

FUNCTION uint next_block(Params p, uint key, uint block_keys) {
    return key + block_keys + ((key + block_keys) % RUN_KEYS == 0 ? (p.s.most_splits - 1) * RUN_KEYS : 0);
}

// A key that the tile does not see may have no page, and gets the nearest that does.
FUNCTION uint part_near(Params p, Buffers b, Tile tile, uint key, uint kv_head) {
    return find_part(p.s, b.table, tile.keys, min(max(key, tile.keys.first_key), tile.keys.end_key - 1), kv_head);
}

FUNCTION bool is_within(uint key, uint first, uint end) { return key - first < end - first; }

// As `row * heads + head`.
FUNCTION uint head_of(Params p, Tile tile, uint query, uint kv_head) {
    return query / tile.sharing * p.s.heads + kv_head * tile.sharing + query % tile.sharing;
}

FUNCTION uint partial_of(Params p, Tile tile, uint query, uint3 group) {
    return ((head_of(p, tile, query, group.y) - p.first_row * p.s.heads) * p.splits + group.x) * partial_words(p.s);
}
