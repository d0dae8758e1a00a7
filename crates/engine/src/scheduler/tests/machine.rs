//! What work takes on a few kinds of machine, in plain steps.

use std::time::Duration;

use crate::test_rng::TestRng;
use crate::testing::Work;

#[derive(Clone, Copy, Debug)]
pub struct Machine {
    /// Rows that share one unpacking of the weights, and what each further such tile costs.
    pub tile: (usize, f64),
    pub row: f64,
    pub commit: f64,
    pub draft_pass: f64,
}

/// 8 rows cost about 1.3 steps and 16 about 2.4.
pub const AVX512: Machine = Machine { tile: (8, 0.75), row: 0.043, commit: 0.04, draft_pass: 0.25 };
/// 8 rows cost about 3 steps.
pub const AVX2: Machine = Machine { tile: (4, 0.6), row: 0.2, ..AVX512 };
pub const GPU: Machine = Machine { tile: (64, 0.0), row: 0.003, commit: 0.02, ..AVX512 };

impl Machine {
    /// With jitter, a rare hiccup, and a slow drift as of a growing context.
    pub fn time(&self, work: Work, now: Duration, rng: &mut TestRng) -> Duration {
        let steps = match work {
            Work::Step { rows } => {
                1.0 + ((rows - 1) / self.tile.0) as f64 * self.tile.1 + (rows - 1) as f64 * self.row
            }
            Work::Encode { tokens } => self.row * tokens as f64,
            Work::DraftPass => self.draft_pass,
            Work::Commit => self.commit,
        };
        let noise = 0.95 + rng.below(100) as f64 / 1000.0 + if rng.below(50) == 0 { 0.5 } else { 0.0 };
        Duration::from_millis(10).mul_f64(steps * noise * (1.0 + now.as_secs_f64() / 200.0))
    }
}
