//! What a spec says of its draft before anything is loaded.

use riffle_formats::Checkpoint;
use riffle_model::{Capacity, DraftShape, Geometry, ModelSpec, StateSize};
use riffle_ops::{KvFormat, PAGE_TOKENS, Scalar};

use super::{NAMES, drafted, edited_folder, target};
use crate::run::{CAPACITY, cpu};
use crate::{edit, fixture};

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
    assert_eq!(drafted("dflash2").weight_bytes(), rest + matrices / 32 * 18);
    assert_eq!(drafted("dflash2").exact_draft().weight_bytes(), rest + matrices * 2);
}

/// The layers of the draft that are in each page, and those that are in a snapshot.
fn paged_and_rings(target: &ModelSpec, drafted: &ModelSpec) -> [usize; 2] {
    let layer_page = PAGE_TOKENS * 2 * 32 * size_of::<f32>();
    let pages = |spec: &ModelSpec| spec.page_bytes(&Scalar, KvFormat::F32);
    let (own, targets) =
        (drafted.state_size(&Scalar, KvFormat::F32), target.state_size(&Scalar, KvFormat::F32));
    assert_eq!(own.floats, targets.floats);
    // A short window may lie in two pages.
    [(pages(drafted) - pages(target)) / layer_page, own.window_bytes / (2 * layer_page)]
}

#[test]
fn layers_with_a_window_are_in_rings_and_the_others_in_pages() {
    for (name, layers) in NAMES.into_iter().zip([[0, 2], [1, 1], [2, 0], [1, 1]]) {
        assert_eq!(paged_and_rings(&target(), &drafted(name)), layers, "{name}");
    }
    let wide = edited_folder("dflash2", |config, _| config["sliding_window"] = 8192.into());
    assert_eq!(paged_and_rings(&target(), wide.spec()), [2, 0]);
}

#[test]
fn a_draft_gives_no_snapshots_to_a_model_that_needs_none() {
    let attention_only = edit::folder("qwen35", |config, tensors| {
        config["layer_types"] = vec!["full_attention"; 4].into();
        tensors.retain(|name, _| !name.contains("linear_attn"));
        for (name, tensor) in tensors.clone().into_iter().filter(|(name, _)| name.contains(".1.self_attn")) {
            tensors.extend([".0.", ".2."].map(|layer| (name.replace(".1.", layer), tensor.clone())));
        }
    });
    let spec =
        attention_only.spec().with_draft(&Checkpoint::open(&fixture::gguf("dflash2")).unwrap()).unwrap();
    assert_eq!(paged_and_rings(attention_only.spec(), &spec), [2, 0]);
    assert_eq!(spec.state_size(&Scalar, KvFormat::F32), StateSize::default());
}

#[test]
fn the_draft_is_charged_to_the_plan() {
    let backend = cpu(2);
    let plain = target().estimate(&backend, CAPACITY, KvFormat::Int8).unwrap();
    for name in NAMES {
        let spec = drafted(name);
        let page = spec.page_bytes(&backend, KvFormat::Int8);
        assert_eq!(spec.load(cpu(1), CAPACITY, KvFormat::Int8).unwrap().page_bytes(), page);

        let estimate = |capacity| spec.estimate(&backend, capacity, KvFormat::Int8).unwrap();
        let base = estimate(CAPACITY);
        assert!(base.weights - plain.weights >= spec.weight_bytes() - target().weight_bytes(), "{name}");
        let larger = estimate(Capacity { pages: CAPACITY.pages + 100_000, ..CAPACITY });
        assert_eq!(larger.working - base.working, 100_000 * page);
    }
}
