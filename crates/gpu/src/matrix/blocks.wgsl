// Finds the parts of a block in the panels that layout.rs describes. `p` has the matrix's shape.

@group(0) @binding(0) var<storage, read> first_matrix: array<vec4<u32>>;
@group(0) @binding(1) var<storage, read> second_matrix: array<vec4<u32>>;
@group(0) @binding(2) var<storage, read> codebook: array<u32>;

struct Block {
    is_second: bool,
    // In quads of 16 bytes, and in bytes.
    body: u32,
    head: u32,
}

// A chunk is 32 weights of a row.
fn load_chunk(is_second: bool, panel: u32, row: u32, chunk: u32) -> Chunk {
    let start = panel * p.panel_quads;
    let block = chunk / BLOCK_CHUNKS;
    let heads = 16u * (start + p.chunks / BLOCK_CHUNKS * BODY_QUADS * PANEL);
    let body = start + block * BODY_QUADS * PANEL + row;
    return decode(Block(is_second, body, heads + (block * PANEL + row) * HEAD_BYTES), chunk % BLOCK_CHUNKS);
}

fn quad(b: Block, i: u32) -> vec4<u32> {
    if b.is_second {
        return second_matrix[b.body + i * PANEL];
    }
    return first_matrix[b.body + i * PANEL];
}

fn word_at(b: Block, at: u32, lane: u32) -> u32 {
    if b.is_second {
        return second_matrix[at][lane];
    }
    return first_matrix[at][lane];
}

fn row_factor(is_second: bool, panel: u32, row: u32) -> f32 {
    return bitcast<f32>(word_at(Block(is_second, 0u, 0u), (panel + 1u) * p.panel_quads - 2u + row / 4u, row % 4u));
}

fn word(b: Block, i: u32) -> u32 {
    return word_at(b, b.body + i / 4u * PANEL, i % 4u);
}

fn short(b: Block, i: u32) -> u32 {
    return (word(b, i / 2u) >> (i % 2u * 16u)) & 0xffffu;
}

fn head_bits(b: Block, offset: u32) -> u32 {
    let at = b.head + offset;
    return word_at(b, at / 16u, at / 4u % 4u) >> (at % 4u * 8u);
}

fn head_byte(b: Block, i: u32) -> u32 {
    return head_bits(b, i) & 0xffu;
}

fn head_short(b: Block, i: u32) -> u32 {
    return head_bits(b, 2u * i) & 0xffffu;
}

const TWO_TO_MINUS_24 = 0x33800000u;

// Two F16 scales. Trained weights often have subnormal ones, which a driver's own conversion may flush.
fn scales_of(bits: u32) -> vec2<f32> {
    let pair = vec2(bits, bits >> 16u);
    let unit = bitcast<vec2<f32>>(((pair << vec2(16u)) & vec2(0x80000000u)) | vec2(TWO_TO_MINUS_24));
    let subnormal = vec2<f32>(pair & vec2(0x3ffu)) * unit;
    return select(unpack2x16float(bits), subnormal, (pair & vec2(0x7c00u)) == vec2(0u));
}

fn head_f16(b: Block, i: u32) -> f32 {
    return scales_of(head_bits(b, 2u * i)).x;
}

// 2^(exponent − 128)
fn halved_power(exponent: u32) -> f32 {
    return bitcast<f32>(select((exponent - 1u) << 23u, 0x200000u << (exponent & 1u), exponent < 2u));
}

// Four E4M3 floats, the lowest byte first.
fn from_e4m3(bytes: u32) -> vec4<f32> {
    let codes = vec4(bytes) >> vec4(0u, 8u, 16u, 24u);
    let size = codes & vec4(0x7fu);
    let normal = bitcast<vec4<f32>>((size << vec4(20u)) + vec4(120u << 23u));
    let value = select(normal, vec4<f32>(size) / 512.0, size < vec4(8u));
    return select(value, -value, (codes & vec4(0x80u)) != vec4(0u));
}
