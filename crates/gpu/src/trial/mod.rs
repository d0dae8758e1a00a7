//! The start-up check of a GPU: do the kernels that a model needs agree with the host's?
//!
//! Drivers have bugs, and no test has run on most of them. A kernel that disagrees is refused its extras one
//! at a time, and the others keep theirs.

mod autotune;
mod exercise;
mod speed;
mod verdicts;
mod workload;

use std::sync::Arc;

use riffle_ops::{Backend, Error, Result};

use crate::kernel::Pipeline;
use crate::{Device, Extra, Gpu};
pub use autotune::choose_fastest;
use exercise::exercise;
pub use speed::Speed;
pub use verdicts::{Refusal, Verdicts};
pub(crate) use workload::Case;
pub use workload::Workload;

/// The most rows that a trial's steps have.
pub const ROWS: usize = 64;
/// As a share of the largest value. A GPU rounds to F16 and has coarse functions; a wrong kernel is far out.
const TOLERANCE: f32 = 0.03;
/// A race need not show every time, so a refusal counts as a cure only after this many runs.
const CLEAN_RUNS: usize = 3;

/// A case's results on the host, each with its name.
type Expected = Vec<(String, Vec<f32>)>;

/// The first of a case's results that is wrong.
struct Mismatch {
    index: usize,
    cause: String,
    is_loss: bool,
    /// The kernels that made the wrong result. Those that no earlier result has cleared come first.
    suspects: Vec<Arc<Pipeline>>,
    uncleared: usize,
}

/// Tries each case that the device's [`Verdicts`] do not have yet, and adds to them. It fails if some kernel
/// is wrong in every form. The device is opened anew if a kernel loses it.
pub fn check(device: &mut Device, host: &mut impl Backend, workload: &Workload) -> Result<()> {
    let cases: Vec<_> = workload.cases().iter().map(|&case| (case, format!("{case:?}"))).collect();
    if let Some(cause) = cases.iter().find_map(|(_, name)| device.verdicts().failed.get(name).cloned()) {
        return Err(Error::Unavailable(format!("at an earlier start, {cause}")));
    }
    // A refusal changes a kernel, so the cases that had passed are run again.
    while cases.iter().any(|(_, name)| !device.verdicts().passed.contains(name)) {
        for (case, name) in &cases {
            if device.verdicts().passed.contains(name) {
                continue;
            }
            let expected = expected(host, *case)?;
            // The system may end a sound kernel too, so a loss counts only if it happens again.
            let mut may_retry = true;
            while let Some(mismatch) = attempt(device, *case, &expected)? {
                if mismatch.is_loss && std::mem::take(&mut may_retry) {
                    continue;
                }
                if !refuse_culprit(device, *case, &expected, &mismatch)? {
                    device.verdicts().failed.insert(name.clone(), mismatch.verdict());
                    return Err(Error::Unavailable(mismatch.verdict()));
                }
            }
            device.verdicts().passed.insert(name.clone());
        }
    }
    Ok(())
}

fn expected(host: &mut impl Backend, case: Case) -> Result<Expected> {
    let mut results = Vec::new();
    exercise(host, case, &mut |name, values| results.push((name, values))).map(|()| results)
}

fn attempt(device: &mut Device, case: Case, expected: &Expected) -> Result<Option<Mismatch>> {
    *device = device.recovered()?;
    let (mut index, mut cleared, mut wrong) = (0, Vec::new(), None);
    let mut observe = |name: String, values: Vec<f32>| {
        if wrong.is_none() && agree(&values, &expected[index].1) {
            cleared.extend(device.last_kernels());
            index += 1;
        } else if wrong.is_none() {
            wrong = Some((format!("its {name} differs from the CPU's"), device.last_run().clone()));
        }
    };
    let outcome = exercise(&mut Gpu::new(device, ROWS)?, case, &mut observe);
    let is_loss = outcome.is_err() && wrong.is_none();
    match outcome {
        Err(error @ Error::Lost(_)) => {
            _ = wrong.get_or_insert((error.to_string(), device.last_run().clone()))
        }
        outcome => outcome?,
    }
    Ok(wrong.map(|(cause, mut suspects)| {
        suspects.sort_by_key(|kernel| cleared.contains(&kernel.name));
        let uncleared = suspects.partition_point(|kernel| !cleared.contains(&kernel.name));
        Mismatch { index, cause, is_loss, suspects, uncleared }
    }))
}

/// Keeps the least refusal that puts the result right: of one kernel if that will do, else of all of them.
/// Says whether there was one.
fn refuse_culprit(device: &mut Device, case: Case, expected: &Expected, mismatch: &Mismatch) -> Result<bool> {
    let alone = mismatch.suspects.iter().flat_map(|kernel| {
        let below = |&extra: &Extra| kernel.extras.below(extra).highest();
        std::iter::successors(kernel.extras.highest(), below).map(move |extra| vec![(&kernel.name, extra)])
    });
    let with_extras = mismatch.suspects.iter().filter(|kernel| kernel.extras.highest().is_some());
    let together = Vec::from_iter(with_extras.map(|kernel| (&kernel.name, Extra::Subgroups)));
    let native = mismatch.suspects.iter().filter(|kernel| kernel.extras.native.is_some());
    let twins = Vec::from_iter(native.map(|kernel| (&kernel.name, Extra::Native)));
    let before = device.verdicts().clone();
    for refusals in alone.chain([twins, together].into_iter().filter(|refusals| refusals.len() > 1)) {
        for (kernel, extra) in refusals {
            device.verdicts().refuse(kernel, extra, mismatch.cause.clone());
        }
        let mut clean = 0;
        while clean < CLEAN_RUNS
            && attempt(device, case, expected)?.is_none_or(|next| next.index > mismatch.index)
        {
            clean += 1;
        }
        if clean == CLEAN_RUNS {
            return Ok(true);
        }
        *device.verdicts() = before.clone();
    }
    Ok(false)
}

impl Mismatch {
    fn verdict(&self) -> String {
        let named = if self.uncleared > 0 { &self.suspects[..self.uncleared] } else { &self.suspects };
        let names = Vec::from_iter(named.iter().map(|kernel| format!("`{}`", kernel.name)));
        format!("{}, in every form of {}", self.cause, names.join(", "))
    }
}

fn agree(actual: &[f32], expected: &[f32]) -> bool {
    let limit = TOLERANCE * expected.iter().fold(0f32, |peak, x| peak.max(x.abs()));
    actual.len() == expected.len() && actual.iter().zip(expected).all(|(a, b)| (a - b).abs() <= limit)
}

#[cfg(test)]
mod tests {
    use riffle_cpu::{Cpu, Settings};
    use riffle_formats::DType;
    use riffle_ops::{DeltaShape, HeadOrder, KvFormat, Scalar};

    use super::*;

    #[test]
    fn a_wrong_or_missing_value_fails_the_comparison() {
        assert!(agree(&[1.2, -10.1], &[1.0, -10.0]));
        for wrong in [&[1.4, -10.0][..], &[f32::NAN, -10.0], &[1.0]] {
            assert!(!agree(wrong, &[1.0, -10.0]));
        }
    }

    /// Or a sound GPU would be refused for the CPU's own rounding.
    #[test]
    fn the_cpu_passes_every_case() {
        let (attention, order) = (crate::catalogue::ATTENTION, HeadOrder::Tiled);
        let delta =
            DeltaShape { key_heads: 2, value_heads: 6, key_dim: 128, value_dim: 128, conv_taps: 4, order };
        let products = DType::ALL.iter().flat_map(|&dtype| {
            [false, true].map(|is_experts| Case::Product {
                dtype,
                has_factors: dtype == DType::NVFP4,
                is_experts,
            })
        });
        let others = [
            Case::RowOperations,
            Case::TopK,
            Case::Routing { experts: 256, used: 8 },
            Case::HadamardRotation { block: 1024 },
            Case::Attention(attention, KvFormat::Int8),
            Case::Attention(attention, KvFormat::Int4),
            Case::Delta(delta),
        ];
        for case in products.chain(others) {
            let mut cpu = Cpu::new(Settings { threads: 1, max_rows: ROWS, isa: None }).unwrap();
            let (exact, rounded) = (expected(&mut Scalar, case).unwrap(), expected(&mut cpu, case).unwrap());
            assert!(!exact.is_empty() && exact.len() == rounded.len());
            for ((name, exact), (_, rounded)) in exact.iter().zip(&rounded) {
                let peak = exact.iter().fold(0f32, |peak, x| peak.max(x.abs()));
                let error = exact.iter().zip(rounded).fold(0f32, |error, (a, b)| error.max((a - b).abs()));
                assert!(
                    agree(exact, rounded) && error < TOLERANCE / 10.0 * peak,
                    "{name}: {error} of {peak}"
                );
            }
        }
    }
}
