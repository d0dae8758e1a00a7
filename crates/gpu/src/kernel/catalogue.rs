//! Every kernel, for the checks that need no GPU and for the making of PTX.

use std::collections::BTreeMap;

use riffle_formats::DType;
use riffle_ops::{AttentionMask, AttentionShape, DeltaShape, ExpertShape, HeadOrder, KvFormat, Pairing};

use super::Source;
use crate::{Extras, Target, attention, ceilings, delta, executor, experts, matrix, product, rows, select};

/// The attention shape of Qwen's 27B.
pub const ATTENTION: AttentionShape = AttentionShape {
    heads: 24,
    kv_heads: 4,
    head_dim: 256,
    rotary_pairs: 32,
    pairing: Pairing::Halves,
    gated: true,
    mask: AttentionMask::CAUSAL,
};

/// At the geometry of the largest published models, and with every head size that has its own native kernel.
pub(crate) fn sources(extras: Extras) -> Vec<Source> {
    let mut all = Vec::from_iter(rows::sources());
    all.extend(select::sources());
    all.push(matrix::rotation::source(matrix::rotation::LONGEST_BLOCK));
    all.extend([
        executor::webgpu::completion_counter::source(),
        product::scales_source(),
        product::inputs_source(),
    ]);
    all.extend([
        ceilings::read_source(),
        ceilings::multiply_source(None),
        ceilings::multiply_source(extras.matrices),
    ]);
    all.extend(experts::sources(ExpertShape { experts: 256, used: 8, hidden: 2048, width: 512 }));
    let order = HeadOrder::Tiled;
    let shape =
        DeltaShape { key_heads: 16, value_heads: 48, key_dim: 128, value_dim: 128, conv_taps: 4, order };
    all.extend(delta::DeltaLayout { shape }.sources());
    for head_dim in attention::CAPACITIES {
        for format in [KvFormat::Int4, KvFormat::Int8, KvFormat::Bf16, KvFormat::F32] {
            all.extend(
                attention::PageLayout { shape: AttentionShape { head_dim, ..ATTENTION }, format }
                    .sources(extras),
            );
        }
    }
    let others = matrix::NATIVE_TYPES.iter().filter(|dtype| !DType::ALL.contains(dtype));
    for &dtype in DType::ALL.iter().chain(others) {
        all.push(matrix::embed_source(dtype));
        all.extend(product::Variant::ALL.map(|variant| variant.source(dtype, extras)));
    }
    all
}

/// Each native kernel's text, by its entry point.
pub fn native(target: Target) -> BTreeMap<String, String> {
    let with_tensors = [false, true].into_iter().filter(|&tensors| !tensors || target == Target::Metal);
    let sources = with_tensors
        .flat_map(|tensors| sources(Extras { native: Some(target), tensors, ..Extras::default() }));
    let mut texts = BTreeMap::new();
    for native in
        sources.filter_map(|source| source.native).chain((target == Target::Cuda).then(rows::move_words))
    {
        let earlier = texts.insert(native.entry().to_owned(), native.text(target));
        assert!(
            earlier.is_none_or(|text| text == native.text(target)),
            "two kernels are named {}",
            native.entry()
        );
    }
    texts
}

/// Each WGSL kernel's name, its text, and whether each binding is read-only.
pub fn wgsl(extras: Extras) -> Vec<(String, String, Vec<bool>)> {
    Vec::from_iter(in_wgsl(extras).map(|source| (source.name.clone(), source.wgsl(), source.bindings())))
}

pub(crate) fn in_wgsl(extras: Extras) -> impl Iterator<Item = Source> {
    sources(extras)
        .into_iter()
        .filter(|source| !source.files.is_empty())
        .map(move |source| source.in_wgsl(extras))
}

#[test]
fn twins_have_the_same_bindings_and_number_them_from_one() {
    for source in sources(Extras { native: Some(Target::Metal), tensors: true, ..Extras::default() }) {
        let Some(native) = source.native() else { continue };
        let (text, bindings) = (native.text(Target::Metal), native.bindings());
        assert!(text.is_ascii() && native.text(Target::Cuda).is_ascii(), "{}", source.name);
        for (index, &is_read) in (1..).zip(&bindings) {
            assert!(
                text.contains(&format!("{}({index}, ", if is_read { "READ" } else { "WRITE" })),
                "{}",
                source.name
            );
        }
        assert!(
            source.files.is_empty() || source.clone().in_wgsl(Extras::default()).bindings() == bindings,
            "{}",
            source.name
        );
    }
}
