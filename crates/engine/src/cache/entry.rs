//! A cache entry: a prefix that a request can resume from, and what keeping it is worth.

use std::time::Duration;

use super::block_hashes::BlockHashes;
use super::forecast::ReuseForecast;
use super::page_tree::{PageTree, Prefix};
use super::snapshots::Snapshot;

/// An entry unused for this long is worth a quarter of its value; after nine times as long, a hundredth.
pub const AGE_SCALE: Duration = Duration::from_secs(60);

pub struct CacheEntry {
    pub prefix: Prefix,
    /// `None` if the model has only a KV cache. A request can then resume at any prefix of the entry.
    pub snapshot: Option<Snapshot>,
    pub role: EntryRole,
    /// How many tokens of prefill the entry is expected to save, unless its role is `Fallback`.
    pub value: usize,
    /// The tokens between the previous entry and this one.
    pub gain: usize,
    /// A later prompt that shares this many tokens with the entry continues the same conversation.
    pub prompt_end: usize,
    pub used: Duration,
    pub forecast: ReuseForecast,
    /// How many of the entry's blobs have been offered to the disk.
    pub spilled: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EntryRole {
    /// A start that conversations share, such as the system and tool block.
    SharedPrefix,
    /// Where a conversation's next request is likely to resume.
    Conversation,
    /// Inside a long prompt, or left behind by its conversation. Useful only after an edit.
    Fallback,
}

impl CacheEntry {
    pub fn len(&self) -> usize {
        self.prefix.len
    }

    pub fn last_page(&self) -> u32 {
        self.prefix.last_page
    }

    pub fn is_prefix_of(&self, hashes: &BlockHashes, tree: &PageTree) -> bool {
        tree.common_len(self.prefix, hashes) == self.len()
    }

    pub fn renew(&mut self, role: EntryRole, value: usize, forecast: ReuseForecast, now: Duration) {
        if self.role != EntryRole::SharedPrefix {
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

impl EntryRole {
    /// Losing a fallback entry costs only the tokens since the previous entry, and probably nothing.
    pub fn worth(self, value: usize, gain: usize) -> f64 {
        if self == Self::Fallback { gain as f64 / 4.0 } else { value as f64 }
    }
}
