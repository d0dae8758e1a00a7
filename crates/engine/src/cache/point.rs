//! A prefix that a request can resume from, and what it is worth.

use std::time::Duration;

use super::chain::Chain;
use super::snapshots::Snapshot;
use super::turns::Forecast;

/// A point unused for this long is worth a quarter of its value; after nine times as long, a hundredth.
pub const AGE_SCALE: Duration = Duration::from_secs(60);

pub struct Point {
    pub chain: Chain,
    /// The last may be partly filled.
    pub pages: Vec<u32>,
    /// `None` if the model has no state. Then any prefix of the point is as good as a point.
    pub snapshot: Option<Snapshot>,
    pub role: Role,
    /// The tokens that it is expected to save, as a trunk or a branch.
    pub value: usize,
    /// The tokens between the previous point and this one.
    pub gain: usize,
    /// A later prompt that shares this many tokens with it is its conversation going on.
    pub anchor: usize,
    pub used: Duration,
    pub forecast: Forecast,
    /// How many of its blobs have been offered to the disk.
    pub spilled: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// A start that conversations share, such as the system and tool block.
    Trunk,
    /// Where a conversation's next request is likely to resume.
    Branch,
    /// Inside a long prompt, or left behind by its conversation. Useful only after an edit.
    Spare,
}

impl Point {
    pub fn len(&self) -> usize {
        self.chain.tokens.len()
    }

    pub fn tip(&self) -> u32 {
        self.pages[self.pages.len() - 1]
    }

    pub fn is_prefix_of(&self, chain: &Chain) -> bool {
        self.chain.shared(chain) == self.len()
    }

    pub fn renew(&mut self, role: Role, value: usize, forecast: Forecast, now: Duration) {
        if self.role != Role::Trunk {
            self.role = role;
        }
        self.value = self.value.max(value);
        (self.forecast, self.used) = (forecast, now);
    }

    pub fn worth(&self, now: Duration) -> f64 {
        let age = now.saturating_sub(self.used).div_duration_f64(AGE_SCALE);
        self.role.worth(self.value, self.gain) / (1.0 + age).powi(2)
    }
}

impl Role {
    /// Losing a spare point costs only the way from the previous one, and probably nothing.
    pub fn worth(self, value: usize, gain: usize) -> f64 {
        if self == Self::Spare { gain as f64 / 4.0 } else { value as f64 }
    }
}
