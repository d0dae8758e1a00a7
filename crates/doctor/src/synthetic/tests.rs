//! Holds the synthetic models to figures of the published ones.

use riffle_ops::KvFormat;

use super::builder::Entry;
use super::{Geometry, Synthetic};

fn published(name: &str) -> Synthetic {
    Synthetic::new(Geometry::PUBLISHED.into_iter().find(|geometry| geometry.name == name).unwrap())
}

#[test]
fn the_drafts_have_the_published_tensors_and_parameters() {
    for (name, tensors, parameters) in [("27b", 81, 1_924_404_480), ("35b-a3b", 96, 526_251_520)] {
        let entries = published(name).draft.unwrap().entries;
        assert_eq!((entries.len(), entries.iter().map(Entry::values).sum::<usize>()), (tensors, parameters));
    }
}

/// A file also has its header, of about 11 MB, and the 27B's an MTP layer of 0.25 to 0.45 GB.
#[test]
fn the_models_are_the_size_of_unsloths_files() {
    for (name, file, more) in
        [("35b-a3b", 22_134_528_992, 10e6..12e6), ("27b", 16_464_440_224usize, 250e6..450e6)]
    {
        let rest = file as f64 - published(name).file_bytes() as f64;
        assert!(more.contains(&rest), "{name}: {rest}");
    }
}

#[test]
fn a_steps_cost_agrees_with_the_models_own_count() {
    for geometry in Geometry::SAMPLES {
        let synthetic = Synthetic::new(geometry);
        let (cost, traffic) = (synthetic.step(1, 1, 0, KvFormat::Int8), synthetic.spec().traffic());
        let state = 2 * 3 * geometry.delta_heads[1] * 128 * 128 * 4;
        let ratios = [
            cost.bytes / (traffic.weight_bytes + state) as f64,
            cost.macs / (traffic.layer_macs + traffic.output_macs) as f64,
        ];
        assert!(ratios.iter().all(|ratio| (ratio - 1.0).abs() < 2e-3), "{}: {ratios:?}", geometry.name);
    }
}

#[test]
fn depth_adds_the_keys_and_values_and_rows_add_experts() {
    let dense = published("27b");
    let [shallow, deep] = [0, 32 << 10].map(|past| dense.step(1, 1, past, KvFormat::Int8));
    assert_eq!([deep.bytes - shallow.bytes, deep.macs - shallow.macs], [1_207_959_552.0, 6_442_450_944.0]);

    let sparse = published("35b-a3b");
    let [one, eight, all] = [1, 8, 512].map(|rows| sparse.step(rows, 1, 0, KvFormat::Int8).bytes);
    // Of 256 experts, one row wakes 8 and eight rows wake 57.4.
    assert!(((eight - one) / (all - one) - (57.4 - 8.0) / (256.0 - 8.0)).abs() < 1e-3);
}
