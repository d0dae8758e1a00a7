//! What a spec says of its draft before anything is loaded.

use riffle_model::{Capacity, DraftShape, Geometry};
use riffle_ops::{KvFormat, PAGE_TOKENS, Scalar};

use super::{NAMES, drafted, target};
use crate::run::{CAPACITY, cpu};

#[test]
fn the_shape_is_known_from_the_header() {
    let geometry = Geometry { architecture: "qwen35", layers: 4, hidden: 32, vocabulary: 50, experts: 0 };
    assert_eq!((target().geometry(), target().draft()), (geometry, None));
    let shapes = [("dflash2", 7, 8), ("dflash", 5, 6), ("dspark", 5, 5), ("dspark", 3, 4)];
    for (name, (kind, depth, rows)) in NAMES.into_iter().zip(shapes) {
        let shape = Some(DraftShape { kind, depth, rows, is_sequential: false });
        assert_eq!(drafted(name).draft(), shape);
        assert_eq!(drafted(name).load(Scalar, CAPACITY, KvFormat::F32).unwrap().draft(), shape);
    }
}

#[test]
fn matrices_are_quantized_and_codebooks_are_not() {
    let matrices = 32 * 64 + 32 * 32 + 2 * (2 * 64 * 32 + 2 * 32 * 32 + 3 * 64 * 32 + 2 * 16 * 32);
    let vectors = 2 * 32 + 2 * (2 * 32 + 2 * 16 + 2 * 4 * 32);
    let rest = target().weight_bytes() + 2 * 50 * 32 * 2 + vectors * 4;
    assert_eq!(drafted("dflash2").weight_bytes(), rest + matrices / 32 * 34);
    assert_eq!(drafted("dflash2").exact_draft().weight_bytes(), rest + matrices * 2);
}

#[test]
fn the_draft_is_charged_to_the_plan() {
    let backend = cpu(2);
    let plain = target().estimate(&backend, CAPACITY, KvFormat::Int8).unwrap();
    for name in NAMES {
        let spec = drafted(name);
        let added = spec.page_bytes(&Scalar, KvFormat::F32) - target().page_bytes(&Scalar, KvFormat::F32);
        assert_eq!(added, 2 * PAGE_TOKENS * 2 * 32 * size_of::<f32>());
        assert_eq!(spec.state_size(&backend, KvFormat::F32), target().state_size(&backend, KvFormat::F32));
        let page = spec.page_bytes(&backend, KvFormat::Int8);
        assert_eq!(spec.load(cpu(1), CAPACITY, KvFormat::Int8).unwrap().page_bytes(), page);

        let estimate = |capacity| spec.estimate(&backend, capacity, KvFormat::Int8).unwrap();
        let base = estimate(CAPACITY);
        assert!(base.weights - plain.weights >= spec.weight_bytes() - target().weight_bytes(), "{name}");
        let larger = estimate(Capacity { pages: CAPACITY.pages + 100_000, ..CAPACITY });
        assert_eq!(larger.working - base.working, 100_000 * page);
    }
}
