//! Takes a checkpoint as far as headers go: as a model, a draft and a tower, to the memory it would need.

use std::fmt::Display;
use std::path::Path;

use riffle_cpu::{Cpu, Settings};
use riffle_formats::{Checkpoint, DType};
use riffle_model::{Capacity, ModelSpec};
use riffle_ops::KvFormat;

use crate::fixtures;

const CAPACITY: Capacity = Capacity { rows: 32, outputs: 32, pages: 4, slots: 2, speculative_rows: 8 };
const MAX_PIXELS: usize = 1 << 12;

/// The model that a fixture in this folder is the draft or the tower of.
pub fn companion(folder: &Path) -> ModelSpec {
    let name = folder.file_name().unwrap().to_str().unwrap().trim_end_matches("-assistant");
    let read = |name: &str| {
        ModelSpec::read(&Checkpoint::open(&fixtures::of("model").join(name).join("model.gguf")).ok()?).ok()
    };
    read(name).or_else(|| read("qwen35")).unwrap()
}

/// True if the checkpoint got as far as a memory plan.
pub fn check(path: &Path, companion: &ModelSpec) -> bool {
    let Some(checkpoint) = accepted(Checkpoint::survey(path)) else { return false };
    for tensor in checkpoint.tensors().values() {
        // The last row is the one that would lie outside the file.
        tensor.read_row(tensor.rows() - 1, &mut vec![0.0; tensor.columns()]);
    }
    let mut specs = vec![
        accepted(companion.with_draft(&checkpoint)),
        accepted(companion.with_vision(&checkpoint, MAX_PIXELS)).flatten(),
    ];
    match ModelSpec::check(&checkpoint) {
        Ok(model) => specs.extend([
            accepted(model.with_mtp()).flatten(),
            accepted(model.with_vision(&checkpoint, MAX_PIXELS)).flatten(),
            accepted(model.quantize(DType::Q8_0)),
        ]),
        Err(faults) => {
            assert!(!faults.is_empty(), "refused without a reason");
            faults.iter().for_each(assert_one_line);
        }
    }
    specs.iter().flatten().filter(|spec| measure(spec)).count() > 0
}

fn measure(spec: &ModelSpec) -> bool {
    let cpu = Cpu::new(Settings { threads: 1, max_rows: CAPACITY.rows, isa: None }).unwrap();
    assert!(spec.traffic().weight_bytes <= spec.weight_bytes());
    for format in [KvFormat::Int8, KvFormat::F32] {
        let sizes = [spec.page_bytes(&cpu, format), spec.state_size(&cpu, format).bytes(Default::default())];
        assert_ne!(sizes, [0, 0], "a sequence would take no memory");
    }
    let estimate = accepted(spec.estimate(&cpu, CAPACITY, KvFormat::Int8));
    estimate.inspect(|estimate| assert!(estimate.mapped <= estimate.weights, "{estimate:?}")).is_some()
}

fn accepted<T>(outcome: Result<T, impl Display>) -> Option<T> {
    outcome.inspect_err(assert_one_line).ok()
}

fn assert_one_line(refusal: &impl Display) {
    let message = refusal.to_string();
    assert!(!message.contains(|c: char| c < ' '), "a refusal has a control character: {message:?}");
}
