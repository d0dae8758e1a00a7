// Types that store each weight's code by itself. `c` counts chunks in the block. The fields are those of
// the reference in riffle-formats, parted into body and head by layout.rs.

const NO_MINS = vec2(0.0);

fn plane(bytes: vec4<u32>, shift: u32, width: u32) -> vec4<u32> {
    return (bytes >> vec4(shift)) & vec4(((1u << width) - 1u) * EACH_BYTE);
}

// Codes from some bits of each of the 32 bytes that start at a quad.
fn planar(b: Block, at: u32, shift: u32, width: u32, steps: vec2<f32>, mins: vec2<f32>) -> Chunk {
    return Chunk(plane(quad(b, at), shift, width), plane(quad(b, at + 1u), shift, width), steps, mins);
}

fn with_top(chunk: Chunk, low: vec4<u32>, high: vec4<u32>, bit: u32) -> Chunk {
    return Chunk(chunk.low | (low << vec4(bit)), chunk.high | (high << vec4(bit)), chunk.steps, chunk.mins);
}

fn with_top_plane(chunk: Chunk, b: Block, at: u32, shift: u32, width: u32, bit: u32) -> Chunk {
    return with_top(chunk, plane(quad(b, at), shift, width), plane(quad(b, at + 1u), shift, width), bit);
}

fn nibbles(b: Block, added: f32) -> Chunk {
    let bytes = quad(b, 0u);
    return Chunk(plane(bytes, 0u, 4u), plane(bytes, 4u, 4u), vec2(head_f16(b, 0u)), vec2(-added));
}

fn q4_0(b: Block, c: u32) -> Chunk {
    return nibbles(b, 0.0);
}

fn q4_1(b: Block, c: u32) -> Chunk {
    return nibbles(b, head_f16(b, 1u));
}

fn q5_0(b: Block, c: u32) -> Chunk {
    return with_top(q4_0(b, c), spread(head_short(b, 1u)), spread(head_short(b, 2u)), 4u);
}

fn q5_1(b: Block, c: u32) -> Chunk {
    return with_top(q4_1(b, c), spread(head_short(b, 2u)), spread(head_short(b, 3u)), 4u);
}

fn q8_0(b: Block, c: u32) -> Chunk {
    return Chunk(quad(b, 0u) ^ SIGNS, quad(b, 1u) ^ SIGNS, vec2(head_f16(b, 0u)), NO_MINS);
}

// One look-up serves both nibbles of a byte: their codes come back 16 bits apart.
fn from_levels(bytes: vec4<u32>, scale: f32) -> Chunk {
    let byte = vec4(0xffu);
    let front = look_up(bytes & byte) | (look_up((bytes >> vec4(8u)) & byte) << vec4(8u));
    let back = look_up((bytes >> vec4(16u)) & byte) | (look_up(bytes >> vec4(24u)) << vec4(8u));
    let low = (front & vec4(0xffffu)) | (back << vec4(16u));
    return Chunk(low, (front >> vec4(16u)) | (back & vec4(0xffff0000u)), vec2(scale), NO_MINS);
}

fn iq4_nl(b: Block, c: u32) -> Chunk {
    return from_levels(quad(b, 0u), head_f16(b, 0u));
}

fn mxfp4(b: Block, c: u32) -> Chunk {
    return from_levels(quad(b, 0u), halved_power(head_byte(b, 0u)));
}

fn nvfp4(b: Block, c: u32) -> Chunk {
    let stored = fields(head_short(b, c), 8u).xy;
    let sizes = select(stored & vec2(0x7fu), vec2(0u), stored == vec2(0x7fu));
    let both = from_levels(quad(b, c), 0.0);
    let steps = 0.5 * from_e4m3(sizes.x | (sizes.y << 8u)).xy;
    return Chunk(vec4(both.low.xy, both.high.xy), vec4(both.low.zw, both.high.zw), steps, NO_MINS);
}

// For types that have neighbours in a byte.
fn from_pairs(bytes: vec4<u32>, steps: vec2<f32>) -> Chunk {
    let byte = vec4(0xffu);
    let first = look_up(bytes & byte) | (look_up((bytes >> vec4(8u)) & byte) << vec4(8u));
    let second = look_up((bytes >> vec4(16u)) & byte) | (look_up(bytes >> vec4(24u)) << vec4(8u));
    let front = swap_middle_bytes(first);
    let back = swap_middle_bytes(second);
    return Chunk(vec4(front.x, back.x, front.y, back.y), vec4(front.z, back.z, front.w, back.w), steps, NO_MINS);
}

fn swap_middle_bytes(words: vec4<u32>) -> vec4<u32> {
    let differing = (words ^ (words >> vec4(8u))) & vec4(0xff00u);
    return words ^ differing ^ (differing << vec4(8u));
}

fn mxfp4_pairs(b: Block, c: u32) -> Chunk {
    return from_pairs(quad(b, 0u), vec2(halved_power(head_byte(b, 0u))));
}

fn nvfp4_pairs(b: Block, c: u32) -> Chunk {
    return from_pairs(quad(b, 0u), 0.5 * from_e4m3(head_short(b, 0u)).xy);
}

fn q1_0(b: Block, c: u32) -> Chunk {
    let bits = word(b, c);
    let minus_one = vec4(127u * EACH_BYTE);
    return Chunk(minus_one + 2u * spread(bits), minus_one + 2u * spread(bits >> 16u), vec2(head_f16(b, 0u)), NO_MINS);
}

fn iq4_xs(b: Block, c: u32) -> Chunk {
    let front = head_bits(b, 0u);
    let scale = (((front >> (16u + 2u * c)) & 3u) << 4u) | ((head_bits(b, 4u) >> (4u * c)) & 15u);
    return from_levels(quad(b, c), scales_of(front).x * f32(i32(scale) - 32));
}

fn q2_k(b: Block, c: u32) -> Chunk {
    let groups = vec4<f32>(fields(short(b, c), 4u));
    let scales = scales_of(head_bits(b, 0u));
    return planar(b, 1u + c / 4u * 2u, c % 4u * 2u, 2u, scales.x * groups.xz, scales.y * groups.yw);
}

fn q3_k(b: Block, c: u32) -> Chunk {
    let bottoms = (head_short(b, c % 4u) >> (c / 4u * 4u)) & 0x0f0fu;
    let tops = (head_short(b, 4u + c % 2u) >> (c / 2u * 2u)) & 0x0303u;
    let steps = head_f16(b, 6u) * (vec2<f32>(fields(bottoms | (tops << 4u), 8u).xy) - 32.0);
    return with_top_plane(planar(b, 2u + c / 4u * 2u, c % 4u * 2u, 2u, steps, NO_MINS), b, 0u, c, 1u, 2u);
}

fn k_nibbles(b: Block, c: u32, first_quad: u32) -> Chunk {
    let header = quad(b, 0u);
    let bytes = (header.yzw >> vec3(c % 4u * 8u)) & vec3(0xffu);
    let later = ((bytes.xy >> vec2(6u)) << vec2(4u)) | vec2(bytes.z & 15u, bytes.z >> 4u);
    let scales = scales_of(header.x) * vec2<f32>(select(bytes.xy & vec2(63u), later, c >= 4u));
    return planar(b, first_quad + c / 2u * 2u, c % 2u * 4u, 4u, scales.xx, scales.yy);
}

fn q4_k(b: Block, c: u32) -> Chunk {
    return k_nibbles(b, c, 1u);
}

fn q5_k(b: Block, c: u32) -> Chunk {
    return with_top_plane(k_nibbles(b, c, 3u), b, 1u, c, 1u, 4u);
}

fn q6_k(b: Block, c: u32) -> Chunk {
    let steps = head_f16(b, 0u) * (vec2<f32>(fields(short(b, 96u + c) ^ 0x8080u, 8u).xy) - 128.0);
    let bottoms = planar(b, c / 4u * 4u + c % 2u * 2u, c / 2u % 2u * 4u, 4u, steps, NO_MINS);
    return with_top_plane(bottoms, b, 8u + c / 4u * 2u, c % 4u * 2u, 2u, 4u);
}

// One base-3 digit of each byte. Alternate bytes are done apart, to leave room for the products.
fn trits(bytes: vec4<u32>, powers: vec4<u32>) -> vec4<u32> {
    let alternate = vec4(0x00ff00ffu);
    let even = (((bytes & alternate) * powers) & alternate) * 3u;
    let odd = ((((bytes >> vec4(8u)) & alternate) * powers) & alternate) * 3u;
    return ((even >> vec4(8u)) & alternate) | (odd & ~alternate);
}

fn tq1_0(b: Block, c: u32) -> Chunk {
    let steps = vec2(head_f16(b, 2u));
    let powers = vec4(1u, 3u, 9u, 27u);
    if c < 5u {
        let power = vec4(select(powers[c % 4u], 81u, c == 4u));
        return Chunk(trits(quad(b, 0u), power), trits(quad(b, 1u), power), steps, NO_MINS);
    }
    let bytes = quad(b, 2u);
    if c < 7u {
        let power = vec4(select(1u, 9u, c == 6u));
        return Chunk(trits(bytes, power), trits(bytes, 3u * power), steps, NO_MINS);
    }
    let last = vec4(head_short(b, 0u) | (head_short(b, 1u) << 16u));
    return Chunk(trits(bytes, vec4(81u)), trits(last, powers), steps, NO_MINS);
}

fn tq2_0(b: Block, c: u32) -> Chunk {
    return planar(b, c / 4u * 2u, c % 4u * 2u, 2u, vec2(head_f16(b, 0u)), NO_MINS);
}

fn ptq1_0(b: Block, c: u32) -> Chunk {
    let steps = vec2(head_f16(b, 5u));
    if c < 2u {
        let power = vec4(select(1u, 9u, c == 1u));
        return Chunk(trits(quad(b, 0u), power), trits(quad(b, 0u), 3u * power), steps, NO_MINS);
    }
    let eight = vec2(head_bits(b, 0u), head_bits(b, 4u));
    if c == 2u {
        return Chunk(trits(quad(b, 0u), vec4(81u)), trits(eight.xyxy, vec4(1u, 1u, 3u, 3u)), steps, NO_MINS);
    }
    // The last two bytes, and the same a digit further on.
    let pair = head_short(b, 4u);
    let last = pair | ((((pair & 0xffu) * 3u) & 0xffu) << 16u) | (((pair >> 8u) * 3u) << 24u);
    let high = trits(vec4(eight, last, last), vec4(81u, 81u, 1u, 9u));
    return Chunk(trits(eight.xyxy, vec4(9u, 9u, 27u, 27u)), high, steps, NO_MINS);
}
