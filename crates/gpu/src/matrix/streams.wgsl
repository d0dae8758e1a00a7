// Types whose codes are one stream of BITS each. What does not fill a quad comes first in the head.

const STREAM_HEAD_BYTES = 4u * BLOCK_CHUNKS * BITS - 16u * BODY_QUADS;

fn stream_word(b: Block, i: u32) -> u32 {
    if STREAM_HEAD_BYTES > 0u && i >= 4u * BODY_QUADS {
        return head_bits(b, 4u * i - 16u * BODY_QUADS);
    }
    return word(b, i);
}

// Each lane starts with four codes, which get a byte each.
fn widen(bits: vec4<u32>) -> vec4<u32> {
    let pair = vec4((1u << (2u * BITS)) - 1u);
    let pairs = (bits & pair) | (((bits >> vec4(2u * BITS)) & pair) << vec4(16u));
    let one = vec4(((1u << BITS) - 1u) * 0x10001u);
    return (pairs & one) | (((pairs >> vec4(BITS)) & one) << vec4(8u));
}

fn from_stream(b: Block, c: u32, scale: f32, added: f32) -> Chunk {
    if BITS == 8u {
        return Chunk(quad(b, 2u * c), quad(b, 2u * c + 1u), vec2(scale), vec2(-added));
    }
    var words: array<u32, BITS + 1u>;
    for (var i = 0u; i < BITS; i++) {
        if BITS == 4u {
            words[i] = quad(b, c)[i % 4u];
        } else {
            words[i] = stream_word(b, c * BITS + i);
        }
    }
    var fours: array<vec4<u32>, 2>;
    for (var i = 0u; i < 8u; i++) {
        let bit = 4u * BITS * i;
        let rest = (words[bit / 32u + 1u] << 1u) << (31u - bit % 32u);
        fours[i / 4u][i % 4u] = (words[bit / 32u] >> (bit % 32u)) | rest;
    }
    return Chunk(widen(fours[0]), widen(fours[1]), vec2(scale), vec2(-added));
}

fn after_scale(b: Block, c: u32) -> Chunk {
    return from_stream(b, c, head_f16(b, 0u), 0.0);
}

fn affine(b: Block, c: u32) -> Chunk {
    let first = head_bits(b, STREAM_HEAD_BYTES);
    var floats = scales_of(first);
    if HEAD_BYTES == STREAM_HEAD_BYTES + 8u {
        floats = bitcast<vec2<f32>>(vec2(first, head_bits(b, STREAM_HEAD_BYTES + 4u)));
    } else if IS_BF16 == 1u {
        floats = from_bf16(vec2(first)).xy;
    }
    return from_stream(b, c, floats.x, floats.y);
}
