//! Keeps the index in memory consistent with the files in the directory.

use std::sync::Arc;
use std::time::Instant;
use std::{io, mem};

use super::Writer;
use crate::disk::persistent::directory_lock::DirectoryLock;
use crate::disk::persistent::directory_scan::DirectoryScan;
use crate::disk::persistent::shared::UNREADABLE;

/// Scans that are not needed to make room take at most one part in this many of the time.
const SCAN_DUTY: u32 = 50;

impl Writer {
    /// Callers do not offer again what seems to be stored, so blobs that are lost or damaged must be
    /// found here. Otherwise a prefix would mend by one blob for each time that it was computed again.
    pub(super) fn maintain(&mut self) {
        let mut state = self.shared.lock();
        if let Some(key) = state.to_verify.pop() {
            drop(state);
            _ = self.shared.read(&key, &mut Vec::new());
            return;
        }
        let (is_outdated, is_suspicious) = (mem::take(&mut state.outdated), state.suspects_damage);
        drop(state);
        // If the directory is out of reach, the next write says so.
        drop(self.rescan_if_changed(is_outdated || is_suspicious));
        self.shared.lock().suspects_damage &= !is_suspicious;
    }

    fn rescan_if_changed(&mut self, is_urgent: bool) -> io::Result<()> {
        if is_urgent || Instant::now() >= self.next_scan && self.directory.exists() {
            let mut lock = DirectoryLock::lock(&self.directory)?;
            if is_urgent || lock.usage != self.known {
                self.scan(&mut lock, |cached| cached)?;
            }
        }
        Ok(())
    }

    /// Rebuilds the index from the directory, and evicts down to `keep(total size)`. Returns the size that is
    /// left.
    pub(super) fn scan(
        &mut self,
        lock: &mut DirectoryLock,
        keep: impl FnOnce(u64) -> u64,
    ) -> io::Result<u64> {
        let began = Instant::now();
        let mut scan = DirectoryScan::take(&self.directory, &self.shared.namespace)?;
        scan.shrink_to(keep(scan.bytes));
        scan.damage.iter().for_each(|error| self.shared.report(UNREADABLE, error));
        let stored = scan.own_blobs().map(|(key, segment)| (key, Arc::clone(segment))).collect();
        let segment_bytes = scan.own_segment_bytes().collect();
        self.shared.change(|state| {
            (state.stored, state.segment_bytes) = (stored, segment_bytes);
            state.revision += 1;
            let is_suspect = mem::take(&mut state.suspects_damage) || !scan.damage.is_empty();
            if is_suspect && state.to_verify.is_empty() {
                state.to_verify.extend(scan.own_blobs().rev().map(|(key, _)| key));
            }
        });
        self.next_scan = began + began.elapsed() * SCAN_DUTY;
        self.known = lock.usage;
        self.shared.lock().stats.bytes = scan.bytes;
        // Recording an unchanged size would make two processes trigger each other's scans for ever.
        if lock.usage.is_none_or(|usage| usage.bytes != scan.bytes) {
            self.record_usage(lock, scan.bytes)?;
        }
        Ok(scan.bytes)
    }
}
