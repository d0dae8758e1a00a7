// A workgroup for each head of a row: the keys, then the values, then the queries. Keys and values go to
// their page. Queries are left in the same basis as the keys, and scaled.

struct Params {
    rows: u32,
    queries_stride: u32,
    kv_stride: u32,
    rotations_stride: u32,
    has_norms: u32,
    norms_values: u32,
    epsilon: f32,
    first_head: u32,
}

var<immediate> p: Params;
@group(0) @binding(1) var<storage, read> queries: array<f32>;
@group(0) @binding(2) var<storage, read> keys: array<f32>;
@group(0) @binding(3) var<storage, read> values: array<f32>;
@group(0) @binding(4) var<storage, read> rotations: array<f32>;
@group(0) @binding(5) var<storage, read> query_norm: array<f32>;
@group(0) @binding(6) var<storage, read> key_norm: array<f32>;
@group(0) @binding(7) var<storage, read_write> pages: array<u32>;
@group(0) @binding(8) var<storage, read_write> prepared: array<f32>;

var<workgroup> head: array<f32, PADDED>;
var<workgroup> turned: array<f32, PADDED>;

fn input(row: u32, index: u32, dim: u32) -> f32 {
    if dim >= DIM {
        return 0.0;
    } else if index < KV_HEADS {
        return keys[row * p.kv_stride + index * DIM + dim];
    } else if index < 2u * KV_HEADS {
        return values[row * p.kv_stride + (index - KV_HEADS) * DIM + dim];
    }
    return queries[row * p.queries_stride + (index - 2u * KV_HEADS) * QUERY_STRIDE + dim];
}

fn normalize_head(is_key: bool, is_query: bool, squares: f32) {
    let scale = 1.0 / sqrt(workgroup_sum(squares) / f32(DIM) + p.epsilon);
    for (var dim = thread; dim < DIM; dim += THREADS) {
        head[dim] = head[dim] * scale * select(select(1.0, query_norm[dim], is_query), key_norm[dim], is_key);
    }
}

fn rotated(row: u32, dim: u32) -> f32 {
    if dim >= 2u * PAIRS {
        return head[dim];
    }
    let is_second = select(dim % 2u == 1u, dim >= PAIRS, PAIRS_HALVES == 1u);
    let pair = select(dim / 2u, dim - u32(is_second) * PAIRS, PAIRS_HALVES == 1u);
    let partner = select(dim ^ 1u, pair + u32(!is_second) * PAIRS, PAIRS_HALVES == 1u);
    let at = row * p.rotations_stride + pair;
    return head[dim] * rotations[at] + select(-1.0, 1.0, is_second) * head[partner] * rotations[at + PAIRS];
}

fn hadamard(dim: u32) -> f32 {
    var sum = 0.0;
    for (var other = 0u; other < 32u; other++) {
        sum += select(1.0, -1.0, countOneBits(dim & other) % 2u == 1u) * turned[dim / 32u * 32u + other];
    }
    return sum / sqrt(32.0);
}

fn turn_head(row: u32) {
    workgroupBarrier();
    for (var dim = thread; dim < PADDED; dim += THREADS) {
        turned[dim] = rotated(row, dim);
    }
    workgroupBarrier();
    for (var dim = thread; dim < PADDED; dim += THREADS) {
        head[dim] = turned[dim];
        if BITS <= 8u {
            head[dim] = hadamard(dim);
        }
    }
}

fn to_bf16(x: f32) -> u32 {
    let bits = bitcast<u32>(x);
    return (bits + 0x7fffu + ((bits >> 16u) & 1u)) >> 16u;
}

fn step_of(group: u32) -> f32 {
    var high = 1e-30;
    var low = 0.0;
    for (var i = 0u; i < 32u; i++) {
        high = max(high, head[32u * group + i]);
        low = min(low, head[32u * group + i]);
    }
    if BITS == 4u {
        return bitcast<f32>(to_bf16(select(low, high, high >= -low) * -0.125) << 16u);
    }
    return max(high, -low) / 127.0;
}

// A byte for each of the four dimensions from `dim`: its level plus `middle`.
fn codes_of(dim: u32, step: f32, middle: f32) -> u32 {
    let levels = round(vec4(head[dim], head[dim + 1u], head[dim + 2u], head[dim + 3u]) / step);
    let codes = vec4<u32>(clamp(levels + middle, vec4(0.0), vec4(2.0 * middle - 1.0))) << vec4(0u, 8u, 16u, 24u);
    return codes.x | codes.y | codes.z | codes.w;
}

fn encoded(word: u32) -> u32 {
    let dim = select(word * 32u / BITS, word / 4u * 32u + word % 4u * 4u, BITS == 4u);
    if BITS == 32u {
        return bitcast<u32>(head[dim]);
    } else if BITS == 16u {
        return to_bf16(head[dim]) | (to_bf16(head[dim + 1u]) << 16u);
    }
    let step = step_of(dim / 32u);
    if BITS == 8u {
        return codes_of(dim, step, 128.0);
    }
    return codes_of(dim, step, 8.0) | (codes_of(dim + 16u, step, 8.0) << 4u);
}

fn encoded_scales(word: u32) -> u32 {
    if BITS == 8u {
        return bitcast<u32>(step_of(word));
    }
    let second = min(2u * word + 1u, GROUPS - 1u);
    return to_bf16(step_of(2u * word) * 0.0625) | (to_bf16(step_of(second) * 0.0625) << 16u);
}

fn store_head(row: Row, kv_head: u32, is_key: bool) {
    let part = find_part(row, row.index, kv_head);
    let token = row.index % PAGE_TOKENS;
    for (var word = thread; word < HEAD_WORDS; word += THREADS) {
        let as_key = (word / 4u * PAGE_TOKENS + token) * 4u + word % 4u;
        pages[part + select(VALUES + token * HEAD_WORDS + word, as_key, is_key)] = encoded(word);
    }
    if BITS <= 8u && thread < SCALE_WORDS {
        let word = select(SCALE_WORDS, 0u, is_key) + thread;
        pages[part + SCALES + word * PAGE_TOKENS + token] = encoded_scales(thread);
    }
}

fn run(group: vec3<u32>) {
    let row = group.y;
    let index = p.first_head + group.x;
    let is_key = index < KV_HEADS;
    let is_query = index >= 2u * KV_HEADS;
    var squares = 0.0;
    for (var dim = thread; dim < PADDED; dim += THREADS) {
        let value = input(row, index, dim);
        head[dim] = value;
        squares += value * value;
    }
    if select(p.norms_values, p.has_norms, is_key || is_query) == 1u {
        normalize_head(is_key, is_query, squares);
    }
    if is_key || is_query {
        turn_head(row);
    }
    workgroupBarrier();
    if is_query {
        let start = (row * HEADS + index - 2u * KV_HEADS) * PADDED;
        for (var dim = thread; dim < PADDED; dim += THREADS) {
            prepared[start + dim] = head[dim] / sqrt(f32(DIM));
        }
    } else {
        store_head(find_row(p.rows, row), index % KV_HEADS, is_key);
    }
}
