//! Predicts when a conversation will send its next request, from how long it stayed away the last time.
//!
//! Where conversations take turns, the least recently used is the next to come, so LRU eviction loses every
//! one of them just before it is needed. Time is counted in turns: one for each request that starts.

use std::collections::VecDeque;
use std::time::Duration;

use super::block_table::BlockTable;
use super::entry::{AGE_SCALE, CacheEntry, EntryRole};
use super::forecast::{Absence, ReuseForecast};
use super::limits::MAX_ENTRIES;
use crate::disk::Key;

/// More than there are entries, since a conversation that has lost its entries must be recognized too.
const MAX_CONVERSATIONS: usize = 2 * MAX_ENTRIES;

#[derive(Default)]
pub struct ReusePredictor {
    now: u64,
    /// The last request of each recent conversation, the oldest first.
    last_requests: VecDeque<LastRequest>,
}

/// Each prefix is a length and its key.
struct LastRequest {
    prompt: (usize, Key),
    with_reply: (usize, Key),
    turn: u64,
    ended: Duration,
}

impl ReusePredictor {
    /// Gives a request its forecast when it first starts. If it continues a conversation, returns the length
    /// of that conversation's last prompt.
    pub fn begin(&mut self, table: &mut BlockTable, now: Duration) -> Option<usize> {
        if table.forecast.turn > 0 {
            return None;
        }
        self.now += 1;
        table.forecast.turn = self.now;
        let has = |(len, key): (usize, Key)| len <= table.tokens().len() && table.hashes.key(len) == key;
        let continued = self.last_requests.iter().enumerate().filter(|(_, last)| has(last.prompt));
        let (index, _) = continued.max_by_key(|(_, last)| last.prompt.0)?;
        let last = self.last_requests.remove(index)?;
        let absence = Absence { turns: self.now - last.turn, time: now.saturating_sub(last.ended) };
        table.forecast =
            ReuseForecast { turn: self.now, absence: Some(absence), rewrites_replies: !has(last.with_reply) };
        Some(last.prompt.0)
    }

    /// Records a request that has ended or is preempted. Its full pages must have been hashed.
    pub fn end(&mut self, table: &BlockTable, now: Duration) {
        let prefix = |len| (len, table.hashes.key(len));
        let turn = table.forecast.turn;
        self.last_requests.retain(|last| last.turn != turn);
        if self.last_requests.len() == MAX_CONVERSATIONS {
            self.last_requests.pop_front();
        }
        let (prompt, with_reply) = (prefix(table.prompt_end()), prefix(table.computed));
        self.last_requests.push_back(LastRequest { prompt, with_reply, turn, ended: now });
    }

    /// The tokens that an entry saves for each turn that it must be kept, if its conversation is expected
    /// back and not long overdue. An entry without a snapshot is evicted a page at a time, so its benefit is
    /// per token.
    pub fn benefit(&self, entry: &CacheEntry, all: &[CacheEntry], now: Duration) -> Option<f64> {
        let ReuseForecast { turn, absence, .. } = entry.forecast;
        let Absence { turns, time } = absence.filter(|_| entry.role == EntryRole::Conversation)?;
        if self.now > turn + 2 * turns || now > entry.used + 2 * time + AGE_SCALE {
            return None;
        }
        let wait = (turn + turns).saturating_sub(self.now).max(1) as f64;
        // Of the entries that one request leaves, the next uses only the deepest that it reaches.
        let is_reached =
            |entry: &CacheEntry| !entry.forecast.will_diverge_before(entry.len(), entry.prompt_end);
        let is_better = |other: &CacheEntry| {
            other.forecast.turn == turn
                && other.role == EntryRole::Conversation
                && other.len() > entry.len()
                && is_reached(other)
        };
        Some(match entry.snapshot {
            Some(_) if !is_reached(entry) || all.iter().any(is_better) => 0.0,
            Some(_) => entry.value as f64 / wait,
            None => entry.value as f64 / entry.len() as f64 / wait,
        })
    }
}
