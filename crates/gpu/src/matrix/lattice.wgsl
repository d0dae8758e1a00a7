// Types that store an index into a grid for every four or eight weights. A word of the codebook has four
// levels of a point: magnitudes, or for IQ1 the codes of a point that is shifted up.

fn odd_steps(scale: f32, stored: vec2<u32>) -> vec2<f32> {
    return scale * vec2<f32>(2u * stored + 1u);
}

fn octets(points: vec2<u32>) -> vec4<u32> {
    return look_up(2u * points.xxyy + vec4(0u, 1u, 0u, 1u));
}

// No magnitude is 0, so a negation never carries into the next byte.
fn with_signs(magnitudes: vec4<u32>, signs: u32) -> vec4<u32> {
    let negative = spread(signs);
    return ((magnitudes ^ (negative * 255u)) + negative) ^ SIGNS;
}

fn signed_chunk(low: vec4<u32>, high: vec4<u32>, signs: u32, steps: vec2<f32>) -> Chunk {
    return Chunk(with_signs(low, signs), with_signs(high, signs >> 16u), steps, vec2(0.0));
}

// The eighth sign of each seven makes the count of negatives even.
fn with_parity(sevens: vec4<u32>) -> u32 {
    let eights = (sevens | ((countOneBits(sevens) & vec4(1u)) << vec4(7u))) << vec4(0u, 8u, 16u, 24u);
    return eights.x | eights.y | eights.z | eights.w;
}

fn iq1_chunk(points: vec4<u32>, are_down: vec4<u32>, steps: vec2<f32>) -> Chunk {
    let drops = are_down * (2u * EACH_BYTE);
    return Chunk(octets(points.xy) - drops.xxyy, octets(points.zw) - drops.zzww, steps, vec2(0.0));
}

fn iq1_s(b: Block, c: u32) -> Chunk {
    let extra = short(b, 16u + c);
    let points = fields(word(b, c), 8u) | (fields(extra, 3u) << vec4(8u));
    return iq1_chunk(points, vec4(extra >> 15u), odd_steps(head_f16(b, 0u) / 8.0, vec2((extra >> 12u) & 7u)));
}

fn iq1_m(b: Block, c: u32) -> Chunk {
    let extra = fields(short(b, 16u + c), 4u);
    let points = fields(word(b, c), 8u) | ((extra & vec4(7u)) << vec4(8u));
    let scales = vec4(head_short(b, 0u), head_short(b, 1u), head_short(b, 2u), head_short(b, 3u));
    let quarters = (scales >> vec4(12u)) << vec4(0u, 4u, 8u, 12u);
    let scale = scales_of(quarters.x | quarters.y | quarters.z | quarters.w).x;
    let groups = fields(scales[c / 2u] >> (c % 2u * 6u), 3u).xy;
    return iq1_chunk(points, extra >> vec4(3u), odd_steps(scale / 8.0, groups));
}

fn iq2_xxs(b: Block, c: u32) -> Chunk {
    let points = fields(word(b, 2u * c), 8u);
    let extra = word(b, 2u * c + 1u);
    let steps = odd_steps(head_f16(b, 0u) / 8.0, vec2(extra >> 28u));
    return signed_chunk(octets(points.xy), octets(points.zw), with_parity(fields(extra, 7u)), steps);
}

fn iq2_xs(b: Block, c: u32) -> Chunk {
    let words = vec2(word(b, 2u * c), word(b, 2u * c + 1u));
    let shorts = (words.xxyy >> vec4(0u, 16u, 0u, 16u)) & vec4(0xffffu);
    let points = shorts & vec4(511u);
    let steps = odd_steps(head_f16(b, 0u) / 8.0, fields(head_byte(b, 2u + c), 4u).xy);
    return signed_chunk(octets(points.xy), octets(points.zw), with_parity(shorts >> vec4(9u)), steps);
}

fn iq2_s(b: Block, c: u32) -> Chunk {
    let points = fields(word(b, c), 8u) | (fields(head_byte(b, 2u + c), 2u) << vec4(8u));
    let steps = odd_steps(head_f16(b, 0u) / 8.0, fields(head_byte(b, 10u + c), 4u).xy);
    return signed_chunk(octets(points.xy), octets(points.zw), word(b, 8u + c), steps);
}

fn iq3_xxs(b: Block, c: u32) -> Chunk {
    let extra = word(b, 16u + c);
    let low = look_up(fields(word(b, 2u * c), 8u));
    let high = look_up(fields(word(b, 2u * c + 1u), 8u));
    let steps = odd_steps(head_f16(b, 0u) / 4.0, vec2(extra >> 28u));
    return signed_chunk(low, high, with_parity(fields(extra, 7u)), steps);
}

fn iq3_s(b: Block, c: u32) -> Chunk {
    let tops = head_byte(b, 2u + c);
    let low = look_up(fields(word(b, 2u * c), 8u) | (fields(tops, 1u) << vec4(8u)));
    let high = look_up(fields(word(b, 2u * c + 1u), 8u) | (fields(tops >> 4u, 1u) << vec4(8u)));
    let group = (head_byte(b, 10u + c / 2u) >> (c % 2u * 4u)) & 15u;
    return signed_chunk(low, high, word(b, 16u + c), odd_steps(head_f16(b, 0u), vec2(group)));
}
