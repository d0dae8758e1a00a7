//! Whether a GPU is fit to use: do its kernels agree with the host's, and are they faster?
//!
//! Drivers have bugs, and no test has run on most of them, so every start checks.

mod exercise;

use std::time::{Duration, Instant};

use riffle_formats::DType;
use riffle_ops::conformance::Random;
use riffle_ops::{Backend, Error, Result, Role};

use crate::{Adapter, Device, Extras, Gpu, Kind};
use exercise::exercise;

/// The most rows that a trial's steps have.
pub const ROWS: usize = 64;
/// One for each product kernel.
const ROW_COUNTS: [usize; 6] = [1, 2, 4, 8, 16, 40];
/// As a share of the largest value. The host rounds activations to 8 bits; a wrong kernel is far out.
const TOLERANCE: f32 = 0.03;
/// Prompt tokens for each generated one, in the work that back ends are compared on.
const PROMPT_SHARE: u32 = 8;

/// Opens an adapter with the most extras whose kernels agree with the host's, for matrices of these types.
/// Also gives the reason why each larger set of extras was passed over.
pub fn open(adapter: &Adapter, host: &mut impl Backend, types: &[DType]) -> Result<(Device, Vec<String>)> {
    // Software takes seconds to compile each kernel, and the tests have run them there.
    let row_counts: &[_] = if adapter.kind() == Kind::Software { &[1, 40] } else { &ROW_COUNTS };
    let expected = exercise(host, types, row_counts)?;
    with_fewer_extras(adapter.extras(), |extras| {
        let device = Device::open(adapter, extras)?;
        compare(&exercise(&mut Gpu::new(&device, ROWS)?, types, row_counts)?, &expected).map(|()| device)
    })
}

fn with_fewer_extras<T>(
    all: Extras,
    mut attempt: impl FnMut(Extras) -> Result<T>,
) -> Result<(T, Vec<String>)> {
    let mut ladder = vec![all, Extras { matrices: None, ..all }, Extras::default()];
    ladder.dedup();
    let mut refusals = Vec::new();
    for extras in ladder {
        match attempt(extras) {
            Ok(opened) => return Ok((opened, refusals)),
            Err(error) => refusals.push(format!("with {extras}, {error}")),
        }
    }
    Err(Error::Unavailable(refusals.pop().unwrap_or_default()))
}

fn compare(actual: &[(String, Vec<f32>)], expected: &[(String, Vec<f32>)]) -> Result<()> {
    for ((name, actual), (_, expected)) in actual.iter().zip(expected) {
        let limit = TOLERANCE * expected.iter().fold(0f32, |peak, x| peak.max(x.abs()));
        if actual.len() != expected.len() || !actual.iter().zip(expected).all(|(a, b)| (a - b).abs() <= limit)
        {
            return Err(Error::Unavailable(format!("its {name} differs from the CPU's")));
        }
    }
    Ok(())
}

/// What a token takes in some Q4_K matrices.
#[derive(Clone, Copy, Debug)]
pub struct Speed {
    pub decode: Duration,
    pub prefill: Duration,
}

impl Speed {
    /// Three matrices with this side are larger than any CPU's cache.
    pub const SIDE: usize = 8192;

    /// The best of a few rounds, since a GPU's clock starts low.
    pub fn of<B: Backend>(backend: &mut B, side: usize) -> Result<Self> {
        let mut random = Random::new(0);
        let weights = [random.matrix(DType::Q4_K, side, side)];
        let matrices = (0..3).map(|_| backend.matrix(&weights, Role::Product)).collect::<Result<Vec<_>>>()?;
        let (mut x, mut out) = (backend.buffer(ROWS, side)?, backend.buffer(ROWS, side)?);
        let nothing = backend.buffer(1, 1)?;
        // The time of one row in one matrix. There are enough products that the submission hardly counts.
        let mut time = |rows: usize, products: usize| {
            backend.write(&random.values(rows * side, 1.0), &mut x);
            (0..3).try_fold(Duration::MAX, |best, _| {
                let began = Instant::now();
                for matrix in matrices.iter().cycle().take(products) {
                    backend.matmul(&x, &mut [(matrix, &mut out)]);
                }
                backend.submit(&nothing, &[], &mut [])?;
                Ok(best.min(began.elapsed() / (rows * products) as u32))
            })
        };
        Ok(Self { decode: time(1, 12)?, prefill: time(ROWS, 1)? })
    }

    /// How many times as fast it would finish a prompt and its reply.
    pub fn over(self, other: Self) -> f64 {
        let turn = |speed: Self| speed.decode + PROMPT_SHARE * speed.prefill;
        turn(other).div_duration_f64(turn(self))
    }
}

#[cfg(test)]
mod tests {
    use riffle_cpu::{Cpu, Settings};
    use riffle_ops::Scalar;

    use super::*;
    use crate::Matrices;

    #[test]
    fn a_wrong_or_missing_value_fails_the_comparison() {
        let named = |values: &[f32]| [("norm".to_owned(), values.to_vec())];
        let expected = named(&[1.0, -10.0]);
        assert!(compare(&named(&[1.2, -10.1]), &expected).is_ok());
        for wrong in [&[1.4, -10.0][..], &[f32::NAN, -10.0], &[1.0]] {
            assert_eq!(
                compare(&named(wrong), &expected).unwrap_err().to_string(),
                "its norm differs from the CPU's"
            );
        }
    }

    /// Or a sound GPU would be refused for the CPU's own rounding.
    #[test]
    fn the_cpu_passes_for_every_type() {
        for &dtype in DType::ALL {
            let mut cpu = Cpu::new(Settings { threads: 1, max_rows: ROWS, isa: None }).unwrap();
            let exact = exercise(&mut Scalar, &[dtype], &ROW_COUNTS).unwrap();
            compare(&exact, &exercise(&mut cpu, &[dtype], &ROW_COUNTS).unwrap()).unwrap();
        }
    }

    #[test]
    fn extras_are_given_up_until_the_kernels_agree() {
        let all = Extras { subgroups: true, f16: true, matrices: Some(Matrices { edge: 8, subgroups: 4 }) };
        let open = |works: fn(Extras) -> bool| {
            with_fewer_extras(all, |extras| {
                works(extras).then_some(extras).ok_or(Error::Unavailable("no".into()))
            })
        };
        assert_eq!(open(|_| true).unwrap(), (all, Vec::new()));
        let refusals = vec!["with subgroups, f16, 8x8 matrices, no".to_owned()];
        assert_eq!(
            open(|extras| extras.matrices.is_none()).unwrap(),
            (Extras { matrices: None, ..all }, refusals)
        );
        assert_eq!(open(|extras| !extras.subgroups).unwrap().0, Extras::default());
        assert_eq!(open(|_| false).unwrap_err().to_string(), "with no extras, no");
    }

    #[test]
    fn faster_prompts_can_outweigh_slower_replies() {
        let speed = |decode, prefill| Speed {
            decode: Duration::from_millis(decode),
            prefill: Duration::from_millis(prefill),
        };
        assert_eq!(speed(42, 1).over(speed(36, 8)), 2.0);
    }
}
