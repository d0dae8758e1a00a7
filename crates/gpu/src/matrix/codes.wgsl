// Every quantized type decodes to a byte for each weight, and is `step · (code − OFFSET) − min`.
// The first 16 weights have the `low` codes, and the first step and min.
struct Chunk { low: vec4<u32>, high: vec4<u32>, steps: vec2<f32>, mins: vec2<f32> }

const EACH_BYTE = 0x01010101u;
const SIGNS = vec4(0x80808080u);

// Scattered reads are cheaper from here, if the codebook is small enough to copy.
var<workgroup> near_codebook: array<u32, max(NEAR_WORDS, 1u)>;

fn load_codebook() {
    if NEAR_WORDS > 0u {
        for (var i = thread; i < NEAR_WORDS; i += THREADS) {
            near_codebook[i] = codebook[i];
        }
        workgroupBarrier();
    }
}

fn look_up(i: vec4<u32>) -> vec4<u32> {
    if NEAR_WORDS > 0u {
        return vec4(near_codebook[i.x], near_codebook[i.y], near_codebook[i.z], near_codebook[i.w]);
    }
    return vec4(codebook[i.x], codebook[i.y], codebook[i.z], codebook[i.w]);
}

// Four fields of `width` bits, the lowest first.
fn fields(bits: u32, width: u32) -> vec4<u32> {
    return (vec4(bits) >> (vec4(0u, 1u, 2u, 3u) * width)) & vec4((1u << width) - 1u);
}

// Each of the lowest 16 bits becomes a byte.
fn spread(bits: u32) -> vec4<u32> {
    return (fields(bits, 4u) * 0x00204081u) & vec4(EACH_BYTE);
}

fn codes_of(chunk: Chunk, i: u32) -> u32 {
    return select(chunk.low, chunk.high, i >= 4u)[i % 4u];
}

// Weights 4i to 4i + 3, to within a rounding. Apple's GPUs convert bytes fastest as fractions of 255.
fn four(chunk: Chunk, i: u32) -> vec4<f32> {
    let scale = chunk.steps[i / 4u];
    let shift = fma(scale, f32(OFFSET), chunk.mins[i / 4u]);
    return fma(unpack4x8unorm(codes_of(chunk, i)), vec4(255.0 * scale), vec4(-shift));
}

fn exact_four(chunk: Chunk, i: u32) -> vec4<f32> {
    let levels = vec4<i32>(fields(codes_of(chunk, i), 8u)) - i32(OFFSET);
    return chunk.steps[i / 4u] * vec4<f32>(levels) - chunk.mins[i / 4u];
}
