// A workgroup takes one split (`group.x`) of one KV head's keys (`group.y`), for a tile (`group.z`) of up
// to QUERIES queries that share them. A query is numbered `row · SHARING + head`.
//
// Keys come THREADS at a time. For the scores a thread has a key, for the softmax some scores of one
// query, and for the values four dimensions.

// `partials` starts at `first_row`.
struct Params { rows: u32, tiles: u32, first_row: u32, splits: u32 }

const SHARING = HEADS / KV_HEADS;
const QUADS = PADDED / 4u;
const TEAMS = THREADS / QUADS;

var<immediate> p: Params;
@group(0) @binding(1) var<storage, read> prepared: array<vec4<f32>>;
@group(0) @binding(2) var<storage, read> page_quads: array<vec4<u32>>;
@group(0) @binding(3) var<storage, read> page_words: array<u32>;
@group(0) @binding(4) var<storage, read_write> partials: array<vec4<f32>>;

// `[query, quad]`: the queries, and at the end their sums.
var<workgroup> tile: array<vec4<f32>, QUERIES * QUADS>;
var<workgroup> reaches: array<vec2<u32>, QUERIES>;
// `[key, query]`: scores, and then weights.
var<workgroup> scores: array<f32, THREADS * QUERIES>;
var<workgroup> parts: array<u32, THREADS>;
var<workgroup> exchange: array<f32, THREADS>;
var<workgroup> rescales: array<f32, QUERIES>;

var<private> sums: array<vec4<f32>, QUERIES>;
// Of query `thread % QUERIES`. The total covers only this thread's keys.
var<private> peak: f32;
var<private> total: f32;

// `at` is the token's first word of scales.
fn scale_of(at: u32, group: u32) -> f32 {
    let word = page_words[at + group * BITS / 8u * PAGE_TOKENS];
    return bitcast<f32>(select(word, (word >> (group % 2u * 16u)) << 16u, BITS == 4u));
}

// The four dimensions from `4 · quad`, out of the word that has their codes.
fn from_codes(word: u32, quad: u32, scale: f32) -> vec4<f32> {
    let codes = select(word, (word << (4u - (quad & 4u))) & 0xf0f0f0f0u, BITS == 4u);
    return fma(unpack4x8unorm(codes), vec4(255.0 * scale), vec4(-128.0 * scale));
}

fn score_key(part: u32, index: u32) {
    let token = index % PAGE_TOKENS;
    var dots: array<f32, QUERIES>;
    for (var quad = 0u; quad < HEAD_WORDS / 4u; quad++) {
        let words = page_quads[part / 4u + quad * PAGE_TOKENS + token];
        var scale = 1.0;
        if BITS <= 8u {
            scale = scale_of(part + SCALES + token, quad * 4u / BITS);
        }
        for (var i = 0u; i < 32u / BITS; i++) {
            var key = bitcast<vec4<f32>>(words);
            if BITS <= 8u {
                key = from_codes(words[i % 4u], i, scale);
            } else if BITS == 16u {
                key = from_bf16(select(words.xy, words.zw, i == 1u));
            }
            for (var query = 0u; query < QUERIES; query++) {
                dots[query] = add_dot(dots[query], key, tile[query * QUADS + quad * 32u / BITS + i]);
            }
        }
    }
    for (var query = 0u; query < QUERIES; query++) {
        let is_seen = index >= reaches[query].x && index < reaches[query].y;
        scores[thread * QUERIES + query] = select(LOWEST, dots[query], is_seen);
    }
}

fn weigh_scores() {
    var best = peak;
    for (var i = 0u; i < QUERIES; i++) {
        best = max(best, scores[i * THREADS + thread]);
    }
    exchange[thread] = best;
    workgroupBarrier();
    for (var other = thread % QUERIES; other < THREADS; other += QUERIES) {
        best = max(best, exchange[other]);
    }
    let rescale = relative(peak, best);
    peak = best;
    total *= rescale;
    for (var i = 0u; i < QUERIES; i++) {
        let weight = relative(scores[i * THREADS + thread], peak);
        scores[i * THREADS + thread] = weight;
        total += weight;
    }
    if thread < QUERIES {
        rescales[thread] = rescale;
    }
}

fn value_at(part: u32, token: u32, quad: u32) -> vec4<f32> {
    let word = select(quad * BITS / 8u, quad / 8u * 4u + quad % 4u, BITS == 4u);
    let at = part + VALUES + token * HEAD_WORDS + word;
    if BITS <= 8u {
        let scale = scale_of(part + SCALES + SCALE_WORDS * PAGE_TOKENS + token, quad / 8u);
        return from_codes(page_words[at], quad, scale);
    } else if BITS == 16u {
        return from_bf16(vec2(page_words[at], page_words[at + 1u]));
    }
    return bitcast<vec4<f32>>(page_quads[at / 4u]);
}

fn add_values(first_key: u32, keys: u32) {
    for (var query = 0u; query < QUERIES; query++) {
        sums[query] *= rescales[query];
    }
    for (var key = thread / QUADS; key < keys && thread < TEAMS * QUADS; key += TEAMS) {
        let value = value_at(parts[key], (first_key + key) % PAGE_TOKENS, thread % QUADS);
        for (var query = 0u; query < QUERIES; query++) {
            sums[query] = fma(vec4(scores[key * QUERIES + query]), value, sums[query]);
        }
    }
}

fn collect_sums() {
    for (var team = 0u; team < TEAMS; team++) {
        if thread / QUADS == team {
            for (var query = 0u; query < QUERIES; query++) {
                let at = query * QUADS + thread % QUADS;
                tile[at] = sums[query] + select(tile[at], vec4(0.0), team == 0u);
            }
        }
        workgroupBarrier();
    }
}

// As `row · HEADS + head`.
fn head_of(query: u32, kv_head: u32) -> u32 {
    return query / SHARING * HEADS + kv_head * SHARING + query % SHARING;
}

fn partial_of(query: u32, group: vec3<u32>) -> u32 {
    return ((head_of(query, group.y) - p.first_row * HEADS) * p.splits + group.x) * PARTIAL_QUADS;
}

fn run(group: vec3<u32>) {
    let first = table[p.tiles + 2u * group.z];
    let last = table[p.tiles + 2u * group.z + 1u];
    let first_row = find_row(p.rows, first / SHARING);
    let end_key = find_row(p.rows, last / SHARING).end_key;
    let share = ((end_key - first_row.first_key - 1u) / (p.splits * THREADS) + 1u) * THREADS;
    let start = first_row.first_key + group.x * share;
    let end = min(start + share, end_key);

    for (var i = thread; i < QUERIES * QUADS; i += THREADS) {
        tile[i] = prepared[head_of(min(first + i / QUADS, last), group.y) * QUADS + i % QUADS];
    }
    if thread < QUERIES {
        let row = find_row(p.rows, min(first + thread, last) / SHARING);
        reaches[thread] = vec2(row.first_key, row.end_key);
    }
    peak = LOWEST;
    workgroupBarrier();
    for (var key = start; key < end; key += THREADS) {
        parts[thread] = find_part(first_row, min(key + thread, end - 1u), group.y);
        score_key(parts[thread], key + thread);
        workgroupBarrier();
        weigh_scores();
        workgroupBarrier();
        add_values(key, min(THREADS, end - key));
        workgroupBarrier();
    }

    exchange[thread] = total;
    collect_sums();
    for (var i = thread; i < (last + 1u - first) * QUADS; i += THREADS) {
        let partial = partial_of(first + i / QUADS, group);
        partials[partial + i % QUADS] = tile[i];
    }
    if first + thread <= last {
        for (var other = thread + QUERIES; other < THREADS; other += QUERIES) {
            total += exchange[other];
        }
        let partial = partial_of(first + thread, group);
        partials[partial + QUADS] = vec4(peak, total, 0.0, 0.0);
    }
}
