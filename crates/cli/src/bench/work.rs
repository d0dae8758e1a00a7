//! What a line of the table times, and the rates that follow from its time.

use std::time::Duration;

use riffle::hardware::STEP_ROWS;
use riffle_model::Traffic;

/// One round of a line of the table.
#[derive(Clone, Copy)]
pub enum Work {
    /// A prompt in the largest steps, with logits for its last row.
    Prefill { tokens: usize },
    /// Steps with logits for every row.
    Decode { rows: usize, steps: usize },
}

impl Work {
    pub fn name(self) -> String {
        match self {
            Self::Prefill { tokens } => format!("prefill {tokens}"),
            Self::Decode { rows: 1, .. } => "decode".into(),
            Self::Decode { rows, .. } => format!("{rows} rows"),
        }
    }

    /// Each step's rows, and how many of them have logits.
    pub fn steps(self) -> Vec<(usize, usize)> {
        match self {
            Self::Prefill { tokens } => {
                let left = (0..tokens).step_by(STEP_ROWS).map(|done| tokens - done);
                left.map(|left| (left.min(STEP_ROWS), usize::from(left <= STEP_ROWS))).collect()
            }
            Self::Decode { rows, steps } => vec![(rows, rows); steps],
        }
    }

    /// Milliseconds a step; then tokens, gigabytes and billions of multiply-adds a second.
    pub fn rates(self, traffic: Traffic, time: Duration) -> [f64; 4] {
        let (steps, seconds) = (self.steps(), time.as_secs_f64());
        let (rows, outputs) = steps.iter().fold((0, 0), |sums, step| (sums.0 + step.0, sums.1 + step.1));
        let bytes = steps.len() * traffic.weight_bytes;
        let macs = rows * traffic.layer_macs + outputs * traffic.output_macs;
        let billions = |total: usize| total as f64 / 1e9 / seconds;
        [seconds * 1e3 / steps.len() as f64, rows as f64 / seconds, billions(bytes), billions(macs)]
    }
}

#[test]
fn rates_count_weights_once_a_step_and_the_output_matrix_once_a_row_of_logits() {
    let traffic =
        Traffic { weight_bytes: 3_000_000_000, layer_macs: 1_000_000_000, output_macs: 500_000_000 };
    let rates = |work: Work| work.rates(traffic, Duration::from_secs(2));
    assert_eq!(rates(Work::Prefill { tokens: 600 }), [1000.0, 300.0, 3.0, 300.25]);
    assert_eq!(rates(Work::Prefill { tokens: 512 }), [2000.0, 256.0, 1.5, 256.25]);
    assert_eq!(rates(Work::Decode { rows: 8, steps: 4 }), [500.0, 16.0, 6.0, 24.0]);
}
