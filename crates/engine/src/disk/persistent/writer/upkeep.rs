//! Keeps what the cache believes in step with what the directory holds.

use std::time::Instant;
use std::{io, mem};

use super::Writer;
use crate::disk::persistent::ledger::Ledger;
use crate::disk::persistent::survey::Survey;

/// Surveys that are not needed to make room take at most one part in this many of the time.
const SURVEY_DUTY: u32 = 50;

impl Writer {
    /// Callers do not offer again what seems to be stored, so blobs that are lost or damaged must be
    /// found here. Otherwise a prefix would mend by one blob for each time that it was computed again.
    pub(super) fn do_chore(&mut self) {
        let mut state = self.shared.lock();
        if let Some(key) = state.suspects.pop() {
            drop(state);
            _ = self.shared.read(&key, &mut Vec::new());
            return;
        }
        let (is_outdated, is_suspicious) = (mem::take(&mut state.outdated), state.suspects_damage);
        drop(state);
        // If the directory is out of reach, the next write says so.
        drop(self.look_around(is_outdated || is_suspicious));
        self.shared.lock().suspects_damage &= !is_suspicious;
    }

    fn look_around(&mut self, is_urgent: bool) -> io::Result<()> {
        if is_urgent || Instant::now() >= self.next_survey && self.directory.exists() {
            let mut ledger = Ledger::lock(&self.directory)?;
            if is_urgent || ledger.tally != self.known {
                self.survey(&mut ledger, |cached| cached)?;
            }
        }
        Ok(())
    }

    /// Learns what is really there, evicts down to what `keep` makes of its size, and returns the total.
    pub(super) fn survey(&mut self, ledger: &mut Ledger, keep: impl FnOnce(u64) -> u64) -> io::Result<u64> {
        let began = Instant::now();
        let mut survey = Survey::take(&self.directory, &self.shared.folder)?;
        survey.shrink_to(keep(survey.bytes));
        let stored = survey.own_keys().collect();
        self.shared.change(|state| {
            state.stored = stored;
            if mem::take(&mut state.suspects_damage) && state.suspects.is_empty() {
                state.suspects.extend(survey.own_keys().rev());
            }
        });
        self.next_survey = began + began.elapsed() * SURVEY_DUTY;
        self.known = ledger.tally;
        self.shared.lock().stats.bytes = survey.bytes;
        // An entry that changed nothing would have two processes set each other off for ever.
        if ledger.tally.is_none_or(|tally| tally.bytes != survey.bytes) {
            self.enter(ledger, survey.bytes)?;
        }
        Ok(survey.bytes)
    }
}
