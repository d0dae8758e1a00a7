// TURNS matrix multiply-adds in each of CHAINS independent sums of each subgroup. It reports the
// subgroups' width, which a driver may choose for each kernel.

struct Params { factor: f32 }

var<immediate> p: Params;
@group(0) @binding(0) var<storage, read_write> out: array<f32>;

var<workgroup> factors: array<f16, EDGE * EDGE>;
var<workgroup> strip: array<f32, CHAINS * EDGE * EDGE>;

fn run(group: vec3<u32>) {
    for (var i = thread; i < CHAINS * EDGE * EDGE; i += THREADS) {
        strip[i] = f32(i);
        if i < EDGE * EDGE {
            factors[i] = f16(p.factor / f32(1u + i));
        }
    }
    workgroupBarrier();
    let inputs = coopLoadT<Inputs>(&factors[0], EDGE);
    let weights = coopLoad<Weights>(&factors[0], EDGE);
    var sums: array<Sums, CHAINS>;
    for (var i = 0u; i < CHAINS; i++) {
        sums[i] = coopLoadT<Sums>(&strip[i * EDGE * EDGE], EDGE);
    }
    for (var turn = 0u; turn < TURNS; turn++) {
        for (var i = 0u; i < CHAINS; i++) {
            sums[i] = coopMultiplyAdd(inputs, weights, sums[i]);
        }
    }
    workgroupBarrier();
    // It never is, which the compiler cannot know.
    if p.factor < 0.0 {
        for (var i = 0u; i < CHAINS; i++) {
            coopStoreT(sums[i], &strip[i * EDGE * EDGE], EDGE);
        }
    }
    workgroupBarrier();
    if thread == 0u && group.x + group.y == 0u {
        out[0] = f32(lanes);
        out[1] = strip[lanes];
    }
}
