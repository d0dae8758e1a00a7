//! Whether a GPU that may be slower than the CPU beside it is worth using.

use std::time::Duration;

use riffle_formats::DType;
use riffle_ops::conformance::Random;
use riffle_ops::{Backend, Result, Role, peak_rate};

use super::ROWS;

/// Prompt tokens for each generated one, in the work that back ends are compared on.
const PROMPT_SHARE: u32 = 8;

/// What a token takes in some Q4_K matrices.
#[derive(Clone, Copy, Debug)]
pub struct Speed {
    pub decode: Duration,
    pub prefill: Duration,
}

impl Speed {
    /// Three matrices with this side are larger than any CPU's cache.
    pub const SIDE: usize = 8192;

    /// Takes about a second, since a GPU's clock starts low.
    pub fn of<B: Backend>(backend: &mut B, side: usize) -> Result<Self> {
        let mut random = Random::new(0);
        let weights = [random.matrix(DType::Q4_K, side, side)];
        let matrices = (0..3).map(|_| backend.matrix(&weights, Role::Product)).collect::<Result<Vec<_>>>()?;
        let (mut x, mut out) = (backend.buffer(ROWS, side)?, backend.buffer(ROWS, side)?);
        let (nothing, mut turns) = (backend.buffer(1, 1)?, matrices.iter().cycle());
        // The time of one row in one matrix.
        let mut time = |rows: usize| {
            backend.write(&random.values(rows * side, 1.0), &mut x);
            let rate = peak_rate(|repeats| {
                turns.by_ref().take(repeats).for_each(|matrix| backend.matmul(&x, &mut [(matrix, &mut out)]));
                backend.submit(&nothing, &[], &mut []).map(|()| repeats * rows)
            });
            rate.map(|rate| Duration::from_secs_f64(rate.recip()))
        };
        Ok(Self { prefill: time(ROWS)?, decode: time(1)? })
    }

    /// How many times as fast it would finish a prompt and its reply.
    pub fn over(self, other: Self) -> f64 {
        let turn = |speed: Self| speed.decode + PROMPT_SHARE * speed.prefill;
        turn(other).div_duration_f64(turn(self))
    }
}

#[test]
fn faster_prompts_can_outweigh_slower_replies() {
    let speed = |decode, prefill| Speed {
        decode: Duration::from_millis(decode),
        prefill: Duration::from_millis(prefill),
    };
    assert_eq!(speed(42, 1).over(speed(36, 8)), 2.0);
}
